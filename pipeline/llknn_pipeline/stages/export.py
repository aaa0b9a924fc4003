"""A run's results as one table, with a row for each test row."""

from functools import partial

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
from llknn_pipeline.stores.result_arrays import RESULT_ARRAYS
from llknn_pipeline.stores.run import Run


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
        write_table(location, (_table(run, *block) for block in blocks))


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
    name, block = part
    write_table(f"{folder}/{name}", [_table(Run.for_task(location, identity), *block)])


def _table(run: Run, split: int, block: int) -> pa.Table:
    units = run.units_of_first_point
    table = _block_table(run, units[split], block)
    if len(units) > 1:
        table = table.append_column("split", pa.array(np.full(len(table), split)))
    for array in RESULT_ARRAYS:
        if array.is_exported and run.has_results(units[split], array.name):
            values = _of_first_point(run, units[split], block, array.name)
            table = table.append_column(array.name, pa.array(values))
    return table


def _of_first_point(run: Run, unit: Unit, block: int, name: str) -> np.ndarray:
    values = run.results(unit, name, block)
    return values if values.ndim == 1 else values[:, 0]


def _block_table(run: Run, unit: Unit, block: int) -> pa.Table:
    read, classes = partial(_of_first_point, run, unit, block), pa.array(run.classes, pa.string())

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
