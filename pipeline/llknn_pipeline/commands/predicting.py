"""`predict`: label new rows with a stored model."""

import os
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from llknn.errors import InputError
from llknn_pipeline.commands.workspace import identify, workspace
from llknn_pipeline.request import (
    Location,
    Progress,
    checked_block_rows,
    repeating_command,
    sort_options,
)
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.execute import choose_block_rows
from llknn_pipeline.stages.export import FORMATS, checked_file, result_tables, write_table
from llknn_pipeline.stages.finishing import finish, is_whole
from llknn_pipeline.stages.unlabelled import unlabelled_rows
from llknn_pipeline.stores.form import column_order
from llknn_pipeline.stores.location import absolute
from llknn_pipeline.stores.model import ModelStore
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
    on_progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Label `data`, and return a summary, with metrics where `data` has labels.

    `skip_done` names earlier runs, or folders of them, whose ids are left out. `options` say how
    to read and where to run; `cluster` may be a `distributed.Client`.
    """
    began = time.perf_counter()
    read, cluster, _ = sort_options(options)
    earlier = [skip_done] if isinstance(skip_done, str | os.PathLike) else list(skip_done)
    if out is None and (export is None or keep_codes or earlier):
        raise InputError(
            "the results would be lost: give --out" + " or --export" * (export is None)
        )
    if export is not None:
        export = checked_file(export, FORMATS, [data, read.labels, read.ids, read.groups])
    stored = ModelStore.open(absolute(model))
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
    with workspace(out, KIND, cluster, on_progress) as space:
        space.require_same(request)
        dataset = space.read(data, "data", read, labelled=False, like=stored.form)
        column_order(dataset.form, stored.form, os.fspath(data))
        request |= {"test": identify(dataset)}
        space.require_same(request)
        run = Run(space.store)
        if not is_whole(run):
            seconds = {"import": time.perf_counter() - began}
            if not earlier:
                rows = np.arange(dataset.n_rows)
            elif run.units:  # Runs that have finished since must not change this one's rows.
                rows = run.rows(0, "test")
            else:
                rows = unlabelled_rows(dataset, request["skip_done"])
            step = block_rows or choose_block_rows(stored.n_rows, stored.width, len(rows))
            unit = Unit(
                0,
                0,
                [0],
                [{}],
                stored.location,
                stored.n_rows,
                len(rows),
                min(step, len(rows) or 1),
            )
            if len(rows):
                head = stored.heads[0]
                shape = memory.Shape(stored.n_rows, stored.form.width, stored.width)
                space.check_cluster(
                    [stored.location, dataset.location],
                    memory.model_bytes(shape, head.settings, head.plan),
                    memory.solve_bytes(shape, head.settings, unit.block_rows, head.plan),
                )
            space.begin(
                request,
                inputs={"test": space.refer_to(dataset.location)},
                sources={"model": stored.location, "test": absolute(data)},
                command=command,
                points=[{"varies": {}, "paper": {}, "protocol": "a stored model"}],
            )
            run.write_plan(stored.classes, dataset, [{"test": rows}], [unit])
            facts = {"notes": dataset.notes, "skipped": dataset.n_rows - len(rows)}
            finish(run, space.runner, space.on_progress, began, seconds=seconds, **facts)
        result = run.metrics() | ({} if out is None else {"run": run.location})
        if export is not None:
            write_table(export, result_tables(run))
            result["export"] = export
        return result


def load_codes(run: Location) -> scipy.sparse.csr_matrix:
    """The codes that `predict` kept: one row a labelled sample, one column a training row."""
    opened = Run.open(absolute(run))
    return opened.codes(opened.units[0])
