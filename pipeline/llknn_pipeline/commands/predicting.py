"""`predict`: label new rows with a stored model."""

import os
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from llknn.errors import InputError
from llknn_pipeline.commands.destinations import checked_file
from llknn_pipeline.commands.workspace import Workspace, workspace
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.readers import second_files
from llknn_pipeline.request import (
    Location,
    Progress,
    checked_block_rows,
    repeating_command,
    sort_options,
)
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.execute import choose_block_rows
from llknn_pipeline.stages.export import FORMATS, export_run
from llknn_pipeline.stages.finishing import finish, is_whole
from llknn_pipeline.stages.history import History, id_source_of
from llknn_pipeline.stages.selection import LeftOut
from llknn_pipeline.storage import files
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.row_keys import keys_of_rows
from llknn_pipeline.stores.run import KIND, Run, Unit


def predict(
    model: Location,
    data: Location,
    *,
    out: Location | None = None,
    export: Location | None = None,
    keep_codes: bool = False,
    skip_done: Location | Iterable[Location] = (),
    block_rows: int | None = None,
    device: str = "cpu",
    on_progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Label `data`, and return a summary, with metrics where `data` has labels.

    `skip_done` names earlier runs, or folders of them, whose rows are left out. `options` say
    how to read and where to run; `cluster` may be a `distributed.Client`.
    """
    began = time.perf_counter()
    read, cluster, _ = sort_options(options)
    earlier = [skip_done] if isinstance(skip_done, str | os.PathLike) else list(skip_done)
    if out is None and (export is None or keep_codes or earlier):
        raise InputError(
            "the results would be lost: give --out" + " or --export" * (export is None)
        )
    stored = ModelStore.open(absolute(model))
    if export is not None:
        inputs = [data, *second_files.find(read).values(), *stored.sources]
        export = checked_file(export, FORMATS, inputs)
    request: dict[str, Any] = {
        "task": "predict",
        "model": stored.digest,
        "keep_codes": bool(keep_codes),
        "skip_done": [absolute(location) for location in earlier],
        "block_rows": checked_block_rows(block_rows),
        "compare": [],
    }
    command = repeating_command(
        "predict",
        [model, data],
        keep_codes=keep_codes,
        skip_done=earlier,
        block_rows=block_rows,
        **options,
    )
    with workspace(out, KIND, cluster, on_progress, device) as space:
        space.require_same(request)
        history = None
        if earlier:
            _require_own_export(space, export)
            history = _read_history(space, request["skip_done"], stored)
        dataset = space.read(data, "data", read, labelled=False, like=stored.form, history=history)
        column_order(dataset.form, stored.form, os.fspath(data))
        request |= {"test": dataset.identity()}
        space.require_same(request)
        run = Run(space.store)
        if not is_whole(run):
            seconds = {"import": time.perf_counter() - began}
            rows, facts = np.arange(dataset.n_rows), {"notes": dataset.notes, "skipped": 0}
            if history:
                history.require_same_ids(dataset, data)
                rows, left_out = _rows_to_label(dataset, stored.form, history)
                facts["notes"] = [*dataset.notes, *history.notes]
                facts["skipped"] = left_out.n_rows
                facts["skipped_by_another_model"] = left_out.n_by_another_model
            unit = _plan_unit(space, stored, dataset, len(rows), request["block_rows"])
            space.begin(
                request,
                inputs={"test": space.refer_to(dataset.location)},
                sources={"model": stored.location, "test": absolute(data)},
                command=command,
                export=export,
                export_pending=export is not None,
                id_source=id_source_of(dataset),
                points=[{"varies": {}, "paper": {}, "protocol": "a stored model"}],
            )
            run.write_plan(stored.classes, dataset, [{"test": rows}], [unit])
            finish(run, space.runner, device, space.on_progress, began, seconds=seconds, **facts)
        result = run.metrics() | ({} if out is None else {"run": run.location})
        if export is not None:
            export_run(run, export)
            result["export"] = export
        return result


def _require_own_export(space: Workspace, export: str | None) -> None:
    if export and space.store.manifest.get("export") != export and files.kind_of(export):
        raise InputError(
            f"{export} exists, and this run leaves out the rows that it may hold; give each "
            "run its own export"
        )


def _read_history(space: Workspace, earlier: list[str], stored: ModelStore) -> History:
    """The runs that had finished when this one first chose its rows."""
    manifest = space.store.manifest
    others = [location for location in earlier if location != space.store.location]
    history = History(others, stored.form, stored.digest, manifest.get("history_until"))
    if "history_until" not in manifest and not space.store.complete:
        space.store.update(history_until=history.until)
    return history


def _rows_to_label(dataset: Dataset, form: Form, history: History) -> tuple[np.ndarray, LeftOut]:
    rows = np.arange(dataset.n_rows)
    if left_out := dataset.store.manifest.get("left_out"):  # Its import kept only the new rows.
        return rows, LeftOut(**left_out)
    keys = keys_of_rows(dataset, form, rows)
    is_wanted = history.to_label(keys)
    return rows[is_wanted], LeftOut.of(keys[~is_wanted], history)


def _plan_unit(
    space: Workspace, stored: ModelStore, dataset: Dataset, n_test: int, block_rows: int | None
) -> Unit:
    usual = choose_block_rows(stored.n_rows, stored.width, n_test, space.first_device)
    block_rows = min(block_rows or usual, n_test)
    if n_test:
        head, shape = stored.heads[0], memory.Shape(stored.n_rows, stored.form.width, stored.width)
        space.check_cluster(
            [stored.location, dataset.location],
            memory.model_bytes(shape, [head.settings], head.plan),
            memory.solve_bytes(shape, [head.settings], block_rows, head.plan),
        )
    return Unit(0, 0, [0], [{}], stored.location, stored.n_rows, n_test, block_rows or 1)


def load_codes(run: Location) -> scipy.sparse.csr_matrix:
    """The codes that `predict` kept: one row a labelled sample, one column a training row."""
    opened = Run.open(absolute(run))
    return opened.codes(opened.units[0])
