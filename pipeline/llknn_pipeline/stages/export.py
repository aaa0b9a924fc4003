"""A run's results as one table, with a row for each test row."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from llknn.metrics import TOP
from llknn.settings import RULES
from llknn_pipeline.storage.tables import id_column, write_table
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.result_arrays import RESULT_ARRAYS
from llknn_pipeline.stores.run import Run


def write_export(run: Run, location: str) -> None:
    """The first point's results, in input order within each split."""
    write_table(location, _tables(run))


def _tables(run: Run) -> Iterator[pa.Table]:
    units, classes = run.units_of_first_point, pa.array(run.classes, pa.string())
    for number, unit in enumerate(units):
        for block in range(max(1, unit.n_blocks)):  # Without rows there is still a header.
            table = _block_table(run, unit, block, classes)
            if len(units) > 1:
                table = table.append_column("split", pa.array(np.full(len(table), number)))
            for array in RESULT_ARRAYS:
                if array.is_exported and run.has_results(unit, array.name):
                    values = _of_first_point(run, unit, block, array.name)
                    table = table.append_column(array.name, pa.array(values))
            yield table


def _of_first_point(run: Run, unit: Unit, block: int, name: str) -> np.ndarray:
    values = run.results(unit, name, block)
    return values if values.ndim == 1 else values[:, 0]


def _block_table(run: Run, unit: Unit, block: int, classes: pa.Array) -> pa.Table:
    read = partial(_of_first_point, run, unit, block)

    def names(indices: np.ndarray) -> pa.Array:
        return classes.take(pa.array(indices, mask=indices < 0))

    top_class, top_probability, rule_labels = map(read, ("top_class", "top_probability", "label"))

    def class_at(place: int) -> dict[str, pa.Array]:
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
    return pa.table(columns)
