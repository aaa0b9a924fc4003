"""Sorting rows into parts: each slice is cut up by destination, and each bucket becomes a part."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llknn.partitioned.dividing import divide, usual_cell_rows
from llknn.partitioned.layout import DIGEST, make_keys
from llknn.preprocessing.pca import gather
from llknn.search.probing import CellFinder
from llknn.training_set import row_digests
from llknn_pipeline.stages.add import first_free_id
from llknn_pipeline.stages.partitioned.cells import Destinations
from llknn_pipeline.stages.partitioned.source import TrainingSource
from llknn_pipeline.stores.parts import write_part
from llknn_pipeline.stores.shown_texts import digests_of_texts, shown_texts
from llknn_pipeline.stores.shuffle import Piece, Shuffle, Written, in_groups
from llknn_pipeline.stores.store import Store
from llknn_pipeline.stores.texts import TEXTS, put_held_texts

# A part takes whole groups of cells where it can, and this many on average.
_GROUPS_A_PART = 3


@dataclass(frozen=True)
class Held:
    """How much of each thing a model holds before these rows. A new one holds nothing."""

    n_rows: int = 0
    n_labels: int = 0
    n_parts: int = 0
    n_id_arrays: int = 0
    first_free_id: int = 0


@dataclass(frozen=True)
class Sorting:
    shuffle: Shuffle
    source: TrainingSource
    destinations: Callable[[], Destinations]
    held: Held
    keeps_texts: bool


class _Sent(NamedTuple):
    rows: np.ndarray
    keys: np.ndarray
    nearest: np.ndarray  # Cell.


class SliceFacts(NamedTuple):
    first_free_id: np.ndarray
    has_zero_row: np.ndarray


class PartFacts(NamedTuple):
    extents: np.ndarray  # Those of new cells have `NEW_CELL`.
    new_centres: np.ndarray


def send_slice(sorting: Sorting, number: int) -> Written:
    """Its pieces are its `SliceFacts`, and then its rows for each group of cells."""
    source, held = sorting.source, sorting.held

    def work(store: Store) -> Iterator[tuple]:
        (preprocessor, centres, _), digests = sorting.destinations(), []
        dataset, row_numbers = source.open(number)

        def preprocess(block: np.ndarray) -> np.ndarray:
            digests.append(row_digests(block))
            return preprocessor.transform_alike(block)

        blocks = map(preprocess, dataset.blocks_like(source.form, row_numbers))
        rows = gather(blocks, len(row_numbers))
        of_texts = digests_of_texts(dataset, row_numbers)
        keys = make_keys(
            labels=held.n_labels + dataset.labels(row_numbers),
            input_rows=held.n_rows + source.positions(number).start + np.arange(len(rows)),
            digests=np.concatenate(digests) if of_texts is None else of_texts,
            groups=dataset.group_digests(row_numbers),
        )
        ids = dataset.ids(row_numbers)
        ids = ids if dataset.has_own_ids else ids + held.first_free_id
        array = held.n_id_arrays + number
        store.put(f"ids/{array}", ids, (f"row_{array}",))
        if sorting.keeps_texts:
            texts = shown_texts(dataset, row_numbers)
            put_held_texts(store, texts, f"{TEXTS}/{array}", f"row_{array}")
        blank = row_digests(np.zeros((1, source.form.width))).view(np.int64)
        yield SliceFacts(np.array([first_free_id(ids)]), np.isin(blank, keys[:, DIGEST]))

        nearest = CellFinder(centres).nearest(rows, 1)[:, 0]
        n_groups = _GROUPS_A_PART * len(source.slices)
        for own in in_groups(nearest, len(centres), n_groups):
            yield _Sent(rows[own], keys[own], nearest[own])

    return sorting.shuffle.once(f"slice-{number}", work)


def make_part(sorting: Sorting, bucket: tuple[int, list[Piece]]) -> Written:
    """Its one piece is its `PartFacts`."""
    (number, pieces), held = bucket, sorting.held

    def work(store: Store) -> Iterator[PartFacts]:
        rows, keys, nearest = sorting.shuffle.read_joined(pieces, _Sent)
        cell_rows = usual_cell_rows(held.n_rows + sorting.source.n_rows, rows.shape[1])
        part = divide(rows, nearest, sorting.destinations().cell_sizes, cell_rows)
        rows, keys = rows[part.order], keys[part.order]
        extents = write_part(store, held.n_parts + number, rows, keys, part.cells, part.sizes)
        yield PartFacts(extents, part.new_centres)

    return sorting.shuffle.once(f"part-{number}", work)
