"""A run's results as one table, with a row for each test row."""

from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from llknn.metrics import TOP
from llknn.settings import RULES
from llknn_cluster import Runner
from llknn_pipeline.errors import RunError
from llknn_pipeline.storage import files
from llknn_pipeline.storage.export_parts import SUCCESS, is_export_part, part_name
from llknn_pipeline.storage.tables import id_column, write_table
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.result_arrays import RESULT_ARRAYS
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.shown_texts import shown_texts

Columns = dict[str, pa.Array]


def write_export(run: Run, location: str, runner: Runner) -> None:
    """The first point's results, in input order within each split."""
    blocks = [
        (split, block)
        for split, unit in enumerate(run.units_of_first_point)
        for block in range(max(1, unit.n_blocks))  # Without rows there is still a header.
    ]
    if location.endswith("/"):
        _write_parts(run, location.rstrip("/"), blocks, runner)
    else:
        lookup = _Lookup(run)
        write_table(location, (_table(run, lookup, *block) for block in blocks))


def _write_parts(run: Run, folder: str, blocks: list[tuple[int, int]], runner: Runner) -> None:
    def remove_all_but(kept: set[str]) -> set[str]:
        """Returns the names that were there. `SUCCESS` sorts first, and so goes first."""
        found = files.names_in(folder)
        for name in found:
            if is_export_part(name) and name not in kept:
                files.remove(f"{folder}/{name}")
        return set(found)

    remove_all_but(set())
    names = list(map(part_name, range(len(blocks))))
    runner.map(
        partial(_write_part, run.location, run.identity, folder), zip(names, blocks, strict=True)
    )
    if set(names) - remove_all_but(set(names)):
        raise RunError(f"the workers' parts are not at {folder}; give a folder that all share")
    files.write(f"{folder}/{SUCCESS}", b"")


def _write_part(
    location: str, identity: str, folder: str, part: tuple[str, tuple[int, int]]
) -> None:
    (name, block), run = part, Run.for_task(location, identity)
    write_table(f"{folder}/{name}", [_table(run, _Lookup(run), *block)])


class _Lookup:
    """The columns that need another store: the test data's own, and the model's ids and texts."""

    def __init__(self, run: Run) -> None:
        self._run, self._data = run, run.open_test_data()

    def kept_columns(self, unit: Unit, block: int) -> Columns:
        if not self._data.form.kept_columns:
            return {}
        rows = self._run.row_numbers(unit.split, "test", unit.block(block))
        kept = self._data.kept_columns(rows).items()
        return {name: pa.array(cells.tolist(), pa.string()) for name, cells in kept}

    @cached_property
    def _model(self) -> ModelStore:
        return ModelStore.open_unchanged(self._run.units[0].model, str(self._run.request.model))

    @cached_property
    def _id_type(self) -> np.dtype:
        """One for all blocks, though a model that was added to may have ids of both kinds."""
        partition = self._model.partition
        return self._model.ids_of(np.array(partition.id_starts if partition else [0])).dtype

    def evidence(self, block: int) -> Columns:
        rows = self._run.results(self._run.units[0], "evidence", block)
        distinct, places = np.unique(rows.clip(0), return_inverse=True)
        ids = id_column(self._model.ids_of(distinct).astype(self._id_type))
        places = places.reshape(rows.shape)
        ranks = [pa.array(places[:, at], mask=rows[:, at] < 0) for at in range(rows.shape[1])]
        columns = {f"evidence_{n}": ids.take(rank) for n, rank in enumerate(ranks, 1)}
        if self._data.has_texts:
            unit = self._run.units[0]
            own = self._run.row_numbers(unit.split, "test", unit.block(block))
            columns["text"] = pa.array(shown_texts(self._data, own).tolist(), pa.string())
        if self._model.holds_texts:
            texts = pa.array(self._model.texts_of(distinct).tolist(), pa.string())
            columns |= {f"evidence_text_{n}": texts.take(rank) for n, rank in enumerate(ranks, 1)}
        return columns


def _table(run: Run, lookup: _Lookup, split: int, block: int) -> pa.Table:
    units = run.units_of_first_point
    unit = units[split]
    columns = _label_columns(run, unit, block)
    if len(units) > 1:
        columns["split"] = pa.array(np.full(len(columns["id"]), split))
    for array in RESULT_ARRAYS:
        if array.is_exported and run.has_results(unit, array.name):
            values = _of_first_point(run, unit, block, array.name)
            columns[array.name] = pa.array(values, mask=np.isnan(values))
    if run.request.evidence:
        columns |= lookup.evidence(block)
    if run.request.probabilities:
        # The run's classes begin with the model's.
        by_class = zip(run.classes, run.results(unit, "probabilities", block).T, strict=False)
        columns |= {f"p_{name}": pa.array(chances) for name, chances in by_class}
    for name, cells in lookup.kept_columns(unit, block).items():
        while name in columns:
            name = f"input_{name}"
        columns[name] = cells
    return pa.table(columns)


def _of_first_point(run: Run, unit: Unit, block: int, name: str) -> np.ndarray:
    values = run.results(unit, name, block)
    return values if values.ndim == 1 else values[:, 0]


def _label_columns(run: Run, unit: Unit, block: int) -> Columns:
    read, classes = partial(_of_first_point, run, unit, block), pa.array(run.classes, pa.string())

    def names(indices: np.ndarray) -> pa.Array:
        return classes.take(pa.array(indices, mask=indices < 0))

    top_class, top_probability, rule_labels = map(read, ("top_class", "top_probability", "label"))

    def class_at(place: int) -> Columns:
        suffix, chance = f"_{place + 1}" if place else "", top_probability[:, place]
        is_absent = np.isnan(chance) | (top_class[:, place] < 0)
        return {
            f"label{suffix}": names(top_class[:, place]),
            f"confidence{suffix}": pa.array(chance.astype(np.float64).round(6), mask=is_absent),
        }

    has_ids = run.has_results(unit, "id")
    ids = read("id") if has_ids else run.row_numbers(unit.split, "test", unit.block(block))
    columns = {"id": id_column(ids)} | class_at(0) | {"gap": pa.array(read("gap"))}
    if run.has_results(unit, "truth"):
        columns["true_label"] = names(read("truth"))
    columns |= {f"{rule}_label": names(rule_labels[:, at]) for at, rule in enumerate(RULES)}
    for place in range(1, min(TOP, len(classes))):
        columns |= class_at(place)
    return columns
