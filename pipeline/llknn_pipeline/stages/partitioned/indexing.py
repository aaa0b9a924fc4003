"""The last steps: the layout of the parts, then the probes and the calibration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from llknn.model import FittedPoint, Origin
from llknn.partitioned.cached_rows import LEAST_CACHE_BYTES, CachedRows
from llknn.partitioned.dividing import NEW_CELL
from llknn.partitioned.model import PartitionedModel, plan_points, with_calibration
from llknn.search.recall import TrueNeighbors
from llknn.settings import Settings
from llknn_pipeline.form import Form
from llknn_pipeline.stages.partitioned.cells import Destinations
from llknn_pipeline.stages.partitioned.sorting import PartFacts
from llknn_pipeline.stores.manifests import Manifest, ModelManifest
from llknn_pipeline.stores.model import ModelStore, Partition, partitioned_model
from llknn_pipeline.stores.parts import CELL, PART, SIZE, Cache, Parts
from llknn_pipeline.stores.shuffle import Piece, Shuffle, Written
from llknn_pipeline.stores.store import Store

_MEASURED_ROWS = 128  # Each costs the reading of all the cells that it probes.


class Classes(NamedTuple):
    names: list[str]
    sizes: np.ndarray
    of_labels: np.ndarray  # For each stored label, its class, or -1 if no row has it.


class _Measured(NamedTuple):
    samples: np.ndarray
    part_sizes: np.ndarray


@dataclass(frozen=True)
class Draft:
    """A model's store before its description."""

    shuffle: Shuffle
    manifest: ModelManifest  # With the digests of all that is written so far.
    destinations: Callable[[], Destinations]
    points: list[Settings]
    origin: Origin
    form: Form
    partition: Partition


def write_layout(
    shuffle: Shuffle,
    destinations: Callable[[], Destinations],
    classes: Classes,
    parts: list[Piece],
    old: tuple[str, str] | None,
) -> Written:
    """Its one piece holds the rows on which the recall is measured."""

    def work(store: Store) -> Iterator[_Measured]:
        (extents, new_centres), given = (
            shuffle.read_joined(parts, PartFacts),
            destinations().centres,
        )
        extents[extents[:, CELL] == NEW_CELL, CELL] = len(given) + np.arange(len(new_centres))
        if old:
            extents = np.r_[ModelStore.open_unchanged(*old).parts.extents, extents]
        with_rows, extents[:, CELL] = np.unique(extents[:, CELL], return_inverse=True)
        centres = np.r_[given, new_centres][with_rows]
        store.put("extents", extents, ("extent", "fact"))
        store.put("centres", centres, ("cell", "dimension"))
        store.put("classes", np.array(classes.names, object), ("class",))
        store.put("class_sizes", classes.sizes, ("class",))
        store.put("label_classes", classes.of_labels, ("label",))
        rows = Parts(store).through(Cache(LEAST_CACHE_BYTES, threads=1))
        numbers = np.random.default_rng(1).integers(len(rows), size=_MEASURED_ROWS)
        yield _Measured(rows.gather(numbers), np.bincount(extents[:, PART], extents[:, SIZE]))

    return shuffle.once("layout", work)


def nearest_in_part(
    shuffle: Shuffle, measured: Piece, count: int, part: int, digests: dict[str, str]
) -> TrueNeighbors:
    ((samples, part_sizes),) = shuffle.read([measured], _Measured)
    rows = Store(shuffle.location, Manifest(digests=digests)).read(f"parts/{part}/rows")
    return TrueNeighbors.among(rows, samples, count, first_number=int(part_sizes[:part].sum()))


def complete_measured(draft: Draft, cache: Cache, measured: Piece, truth: TrueNeighbors) -> None:
    ((samples, _),), (store, parts) = draft.shuffle.read([measured], _Measured), _opened(draft)
    model = _model(draft, parts, cache)
    assert isinstance(model.rows, CachedRows)
    planned = replace(model, points=plan_points(model.rows, draft.points, samples, truth))
    ModelStore.write_partitioned(store, with_calibration(planned), draft.form, draft.partition)


def complete_as_before(draft: Draft, points: list[FittedPoint]) -> None:
    store, parts = _opened(draft)
    model = replace(_model(draft, parts, Cache(LEAST_CACHE_BYTES, threads=1)), points=points)
    ModelStore.write_partitioned(store, model, draft.form, draft.partition)


def _opened(draft: Draft) -> tuple[Store, Parts]:
    store = Store(draft.shuffle.location, msgspec.structs.replace(draft.manifest))
    return store, Parts(store)


def _model(draft: Draft, parts: Parts, cache: Cache) -> PartitionedModel:
    model = partitioned_model(parts, cache, draft.destinations().preprocessor, draft.partition)
    return replace(model, origin=draft.origin)
