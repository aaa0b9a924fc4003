"""The order of a partitioned fit's steps. This runs on the driver, which holds no training row."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from llknn.fitting import require_classes
from llknn.growing import RECALIBRATION_GROWTH, promises_precision
from llknn.model import Origin
from llknn.partitioned.dividing import (
    SAMPLED_ROWS_A_CELL,
    SAMPLED_ROWS_A_REGION,
    part_rows,
    region_count,
    usual_cell_rows,
)
from llknn.preprocessing.moments import Moments
from llknn.search.recall import TrueNeighbors
from llknn.settings import Settings
from llknn_cluster import Graph, Runner, Step, add_tree_reduction
from llknn_pipeline.arguments import Progress
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.form import Form
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.add import joined_classes
from llknn_pipeline.stages.partitioned import indexing, preprocessing, sorting
from llknn_pipeline.stages.partitioned.cells import cells_of_model, find_cells
from llknn_pipeline.stages.partitioned.indexing import Classes, Draft
from llknn_pipeline.stages.partitioned.sorting import Held, SliceFacts, Sorting
from llknn_pipeline.stages.partitioned.source import RunSplit, TrainingSource
from llknn_pipeline.stages.partitioned.survey import survey
from llknn_pipeline.stages.tuning import AskedPoints
from llknn_pipeline.storage import files
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.model import ModelStore, Partition
from llknn_pipeline.stores.parts import Cache
from llknn_pipeline.stores.shuffle import Shuffle, Written, plan_buckets
from llknn_pipeline.stores.store import write_group
from llknn_pipeline.stores.texts import TEXTS

# Enough for a race, unless the rows are very wide.
_SAMPLED_ROWS, _SAMPLE_BYTES = 20_000, 96 << 20


@dataclass(frozen=True)
class PartitionedFit:
    shuffle: Shuffle  # In the model's store.
    manifest: ModelManifest
    runner: Runner
    on_progress: Progress

    def fit(
        self,
        dataset: Dataset,
        n_rows: int,
        asked: AskedPoints,
        split: RunSplit | None = None,
    ) -> None:
        """On the first `n_rows` of `dataset`, or on the training rows of a run's `split`."""
        began, shuffle, form = time.perf_counter(), self.shuffle, dataset.form
        first = asked.settings[0]
        shape = memory.Shape.before_fit(n_rows, memory.columns_of(form), first)
        width = memory.raced_shape(shape, first, tune=asked.fixed is not None).dimensions
        source = self._source(dataset, form, n_rows, width, split)
        n_sampled = max(
            min(_SAMPLED_ROWS, _SAMPLE_BYTES // (4 * form.width)),
            SAMPLED_ROWS_A_REGION * region_count(n_rows, width),
        )
        shares = n_sampled / n_rows, SAMPLED_ROWS_A_CELL / usual_cell_rows(n_rows, width)
        found = survey(shuffle, source, len(dataset.classes), shares, self._map("survey"))
        present = np.flatnonzero(found.class_sizes)
        require_classes(present)

        resolved = self._run(partial(preprocessing.resolve_on_sample, shuffle, found.sample, asked))
        self.manifest.tuned = resolved.tunings
        fitted = self._reduce(
            "preprocess",
            [
                partial(preprocessing.slice_moments, shuffle, source, resolved, n)
                for n in source.slices
            ],
            Moments.merge,
            partial(preprocessing.fit_steps, shuffle, found.sample, resolved),
        )
        steps = partial(preprocessing.read_steps, shuffle, resolved, fitted)
        destinations = find_cells(shuffle, source, found, steps, self._map("cells"))
        names = [dataset.classes[index] for index in present]
        keeps_texts = dataset.has_texts and self.manifest.may_hold_texts
        draft, measured = self._sort(
            Sorting(shuffle, source, destinations, Held(), keeps_texts),
            Classes(names, found.class_sizes[present], match_classes(dataset.classes, names)),
            resolved.points,
            Origin(n_fitted=n_rows, n_calibrated=n_rows, asked=first),
        )
        draft.manifest.seconds = time.perf_counter() - began
        self._measure(draft, measured)

    def add(self, old: ModelStore, dataset: Dataset, n_rows: int) -> None:
        """The old parts are taken over as they are, and the added rows make new ones."""
        assert old.partition
        source = self._source(dataset, old.form, n_rows, old.width, split=None)
        found = survey(self.shuffle, source, len(dataset.classes), (0, 0), self._map("survey"))
        parts = old.parts
        held = Held(
            n_rows=old.n_rows,
            n_labels=len(parts.label_classes),
            n_parts=len(parts.layout.part_starts) - 1,
            n_id_arrays=len(old.partition.id_starts),
            first_free_id=max(old.n_rows, old.partition.first_free_id),
        )
        origin, n_all = old.origin, old.n_rows + n_rows
        is_stale = n_all >= RECALIBRATION_GROWTH * origin.n_calibrated
        is_stale |= dataset.has_groups and not old.form.group_column
        is_stale |= promises_precision(old.points)
        self.manifest.notes = [
            *dataset.notes,
            f"preprocessing: fitted on the first {origin.n_fitted:,} rows",
        ]
        destinations = partial(cells_of_model, old.location, old.digest)
        keeps_texts = old.holds_texts and self.manifest.may_hold_texts
        draft, measured = self._sort(
            Sorting(self.shuffle, source, destinations, held, keeps_texts),
            _classes_after_adding(old, dataset.classes, found.class_sizes),
            [point.settings for point in old.points],
            replace(origin, n_calibrated=n_all) if is_stale else origin,
            old,
        )
        if is_stale:
            self._measure(draft, measured)
        else:
            self._run(partial(indexing.complete_as_before, draft, old.points))

    def _source(
        self, dataset: Dataset, form: Form, n_rows: int, width: int, split: RunSplit | None
    ) -> TrainingSource:
        return TrainingSource(
            dataset.location, dataset.digest, form, n_rows, part_rows(width), split
        )

    def _sort(
        self,
        job: Sorting,
        classes: Classes,
        points: list[Settings],
        origin: Origin,
        old: ModelStore | None = None,
    ) -> tuple[Draft, Written]:
        shuffle, source, before = self.shuffle, job.source, (old and old.partition) or Partition()
        groups = ("parts", "ids", TEXTS) if job.keeps_texts else ("parts", "ids")
        for group in groups:
            write_group(f"{shuffle.location}/{group}")
        digests = self._take_over(old, groups) if old else {}
        slices = self._map("assign")(partial(sorting.send_slice, job), source.slices)
        facts = shuffle.read_joined([each.pieces.pop(0) for each in slices], SliceFacts)
        buckets = plan_buckets(slices, source.slice_rows)
        parts = self._map("sort")(partial(sorting.make_part, job), enumerate(buckets))
        named = (old.location, old.digest) if old else None
        pieces = [each.pieces[0] for each in parts]
        layout = self._run(
            partial(indexing.write_layout, shuffle, job.destinations, classes, pieces, named)
        )

        for written in (*slices, *parts, layout):
            digests |= written.digests
        id_starts = [job.held.n_rows + source.positions(number).start for number in source.slices]
        partition = Partition(
            id_starts=[*before.id_starts, *id_starts],
            first_free_id=max(before.first_free_id, int(facts.first_free_id.max())),
            has_zero_row=before.has_zero_row or bool(facts.has_zero_row.any()),
        )
        manifest = msgspec.structs.replace(self.manifest, digests=digests)
        draft = Draft(shuffle, manifest, job.destinations, points, origin, source.form, partition)
        return draft, layout

    def _take_over(self, old: ModelStore, nodes: tuple[str, ...]) -> dict[str, str]:
        kept = {k: v for k, v in old.store.digests.items() if k.partition("/")[0] in nodes}
        groups = {
            f"parts/{key.split('/')[1]}/zarr.json" for key in kept if key.startswith("parts/")
        }
        self._map("copy")(
            partial(_copy, old.location, self.shuffle.location), [*kept, *sorted(groups)]
        )
        return kept

    def _measure(self, draft: Draft, layout: Written) -> None:
        shuffle, (measured,) = self.shuffle, layout.pieces
        count, by_part = max(int(point.neighbors) for point in draft.points), dict[int, dict]()
        for key, value in draft.manifest.digests.items():
            if key.startswith("parts/"):
                by_part.setdefault(int(key.split("/")[1]), {})[key] = value
        cache = Cache(memory.MEASURING_CACHE_BYTES, threads=1)
        self._reduce(
            "calibrate",
            [
                partial(indexing.nearest_in_part, shuffle, measured, count, part, by_part[part])
                for part in sorted(by_part)
            ],
            TrueNeighbors.merge,
            partial(indexing.complete_measured, draft, cache, measured),
        )

    def _map(self, stage: str) -> Callable[[Callable, Iterable], list]:
        return partial(self.runner.map, on_progress=partial(self.on_progress, stage))

    def _run(self, task: Callable[[], Any]) -> Any:
        return self.runner.run({"task": Step(task)}, "task")

    def _reduce(self, stage: str, tasks: list[Any], combine: Callable, finish: Callable) -> Any:
        """`finish` of the tasks' results, which a tree combines."""
        graph: Graph = {f"leaf-{number}": Step(task) for number, task in enumerate(tasks)}
        graph["finish"] = Step(finish, (add_tree_reduction(graph, "reduce", list(graph), combine),))
        done: list[str] = []

        def on_done(key: str) -> None:
            done.append(key)
            self.on_progress(stage, len(done), len(graph))

        self.on_progress(stage, 0, len(graph))
        return self.runner.run(graph, "finish", on_done=on_done)


def _classes_after_adding(old: ModelStore, names: list[str], sizes: np.ndarray) -> Classes:
    """`names` are the added dataset's classes, and `sizes` their added rows, which may be none."""
    present = np.flatnonzero(sizes)
    joined, of_old, of_present = joined_classes(old.classes, [names[index] for index in present])
    of_added = np.full(len(names), -1)
    of_added[present] = of_present
    totals = np.bincount(np.r_[of_old, of_present], np.r_[old.parts.class_sizes, sizes[present]])
    of_old_labels = np.append(of_old, -1)[old.parts.label_classes]  # -1 stays as it is.
    return Classes(joined, totals.astype(np.int64), np.r_[of_old_labels, of_added])


def _copy(source: str, target: str, key: str) -> None:
    files.copy(f"{source}/{key}", f"{target}/{key}")
