"""`explain` and `audit`: the training rows behind a decision, and those that look mislabelled."""

import os
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from llknn.audit import audit as audit_model
from llknn.errors import InputError
from llknn.explanation import explain as explain_samples
from llknn.settings import Allowed
from llknn_cluster import private_folder
from llknn_pipeline.commands.destinations import checked_file
from llknn_pipeline.commands.lazy_cluster import lazy_cluster, worker_fault
from llknn_pipeline.form import column_order
from llknn_pipeline.request import Location, Progress, sort_options
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.export import FORMATS, id_column, write_table
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.model import ModelStore, load_model

# A row's 128 voters, in the several arrays that counting their votes takes.
_VOTES_BYTES = 128 * 64


def explain(
    model: Location, data: Location, *, id: str | int, top: int = 3, **options: Any
) -> dict[str, Any]:
    """The `top` classes for the row of `data` with this id, and the training rows behind each."""
    read, _, _ = sort_options(options, runs_tasks=False)
    top = Allowed(int, 1).check("top", top)
    stored = ModelStore.open(absolute(model))
    with private_folder() as scratch:
        dataset = ingest(os.fspath(data), scratch, read, labelled=False, like=stored.form)
        rows = _row_with_id(dataset, str(id), os.fspath(data))
        column_order(dataset.form, stored.form, os.fspath(data))
        features = next(dataset.blocks_like(stored.form, rows))
        facts = {"id": dataset.ids(rows).tolist()[0]}
        if dataset.has_labels:
            facts["true_label"] = dataset.classes[dataset.labels(rows)[0]]
    fitted = stored.load()
    sample = fitted.preprocessor.transform(features)
    ids = stored.ids.tolist()
    return facts | asdict(
        explain_samples(fitted, fitted.heads[0], sample, stored.classes, ids, top)[0]
    )


def _row_with_id(dataset: Dataset, wanted: str, source: str) -> np.ndarray:
    ids = dataset.ids().astype(np.dtypes.StringDType())
    rows = np.flatnonzero(ids == wanted)
    if not len(ids):
        raise InputError(f"{source} has no rows")
    if len(rows) != 1:
        raise InputError(
            f"{source} has {len(rows) or 'no'} rows with the id {wanted!r}; its ids run from "
            f"{ids[0]!r} to {ids[-1]!r}"
        )
    return rows


def audit(
    model: Location,
    *,
    export: Location | None = None,
    top: int | None = None,
    device: str = "cpu",
    on_progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Rank a model's training rows by how strongly the others contradict their labels.

    The result lists the `top` most suspect rows, or by default all that are contradicted. The
    export has every row. `cluster` may be a `distributed.Client`.
    """
    _, cluster, _ = sort_options(options, reads=False)
    top = Allowed(int, 1, words=(None,)).check("top", top)
    stored = ModelStore.open(absolute(model))
    target = None if export is None else checked_file(export, FORMATS, stored.sources)
    head, shape = stored.heads[0], memory.Shape(stored.n_rows, stored.form.width, stored.width)
    plan = None if head.settings.reduce == "mfa" else head.plan  # The audit then makes its own.
    model_bytes = memory.model_bytes(shape, [head.settings], plan)
    task_bytes = memory.solve_bytes(shape, [head.settings], 4096, plan)
    with lazy_cluster(cluster, device) as runner:
        runner.check(
            probe=partial(worker_fault, device, stored.location),
            shared_bytes=memory.PROCESS_BYTES + model_bytes + _VOTES_BYTES * stored.n_rows,
            # A task that holds out whole families makes a model of the other rows.
            task_bytes=task_bytes + model_bytes * stored.has_families(),
        )
        load = partial(load_model, stored.location, stored.digest)
        classes = np.array(stored.classes, object)
        report = on_progress or (lambda *_: None)
        report("audit", 0, 1)
        found = audit_model(stored.load(), classes, stored.ids, load, runner.map, device)
        report("audit", 1, 1)
    conflict_of = {name: number for number, names in enumerate(found.conflicts) for name in names}
    table = pa.table(
        {
            "id": id_column(found.id),
            "label": pa.array(found.label, pa.string()),
            "suggested": pa.array(found.suggested, pa.string()),
            "suspicion": found.suspicion,
            "evidence": [" | ".join(map(str, ids)) for ids in found.evidence],
            "conflict": pa.array([conflict_of.get(name) for name in found.id.tolist()], pa.int64()),
            "gap": found.gap,
        }
    )
    if target:
        write_table(target, [table])
    contradicted = int((found.suspicion > 0).sum())
    return {
        "n_rows": stored.n_rows,
        "contradicted": contradicted,
        "suspects": table.slice(0, top or contradicted).to_pylist(),
        "conflicts": found.conflicts,
        "max_gap": float(found.gap.max()),
        "unconverged": int((found.gap > head.settings.tol).sum()),
        "export": target,
    }
