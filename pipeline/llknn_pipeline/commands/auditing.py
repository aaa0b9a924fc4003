"""`audit`: the training rows that look mislabelled."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from llknn.audit import VOTERS, Audit
from llknn.audit import audit as audit_model
from llknn.definitions import Allowed
from llknn.model import Model
from llknn.partitioned.layout import DIGEST, GROUP, INPUT_ROW, LABEL
from llknn_cluster import ClusterOptions, Runner
from llknn_cluster.memory import workers_that_fit
from llknn_pipeline.arguments import Location, Progress, no_progress
from llknn_pipeline.class_names import sort_classes
from llknn_pipeline.commands.destinations import checked_export
from llknn_pipeline.commands.holding import need_of
from llknn_pipeline.commands.keywords import reading_and_cluster
from llknn_pipeline.commands.lazy_cluster import lazy_cluster, worker_fault
from llknn_pipeline.results import AuditResult
from llknn_pipeline.stages import memory
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.storage.tables import id_column, write_table
from llknn_pipeline.stores.model import ModelStore, load_model
from llknn_pipeline.stores.parts import Cache

# A voter stands in several arrays while the votes are counted.
_BYTES_A_VOTER = 64


def audit(
    model: Location,
    *,
    export: Location | None = None,
    top: int | None = None,
    device: str = "cpu",
    on_progress: Progress | None = None,
    **options: Any,
) -> AuditResult:
    """Rank a model's training rows by how strongly the others contradict their labels.

    The result lists the `top` most suspect rows, or by default all that are contradicted. The
    `export` has every row. `options` say where to run; `cluster` may be a `distributed.Client`.
    """
    _, cluster = reading_and_cluster(options, ClusterOptions)
    top = Allowed(int, 1, words=(None,)).check("top", top)
    stored = ModelStore.open(absolute(model))
    export = checked_export(export, stored.sources, may_be_folder=False)
    report = partial(on_progress or no_progress, "audit")
    report(0, 1)
    with lazy_cluster(cluster, device) as runner:
        cache = _check_cluster(runner, stored, device)
        with_facts, places = _with_row_facts(stored)
        found = audit_model(
            with_facts,
            np.array(stored.classes, object),
            places,  # Unlike ids, which may repeat, they also find the rows' texts.
            load=partial(load_model, stored.location, stored.digest, cache),
            spread=partial(runner.map, on_progress=report),
            device=device,
        )
    ids = stored.ids_of(np.arange(stored.n_rows))
    table = _as_table(found, ids)
    if export:
        write_table(export, [_with_texts(table, np.arange(len(table)), found, stored)])
    contradicted = int((found.suspicion > 0).sum())
    listed = np.flatnonzero(~found.too_rare)[: top or contradicted]
    return {
        "n_rows": stored.n_rows,
        "contradicted": contradicted,
        "flagged": int(found.flagged.sum()),
        "too_rare": int(found.too_rare.sum()),
        "rare_classes": sort_classes(set(found.label[found.too_rare])),
        "suspects": _with_texts(table, listed, found, stored).to_pylist(),
        "conflicts": [ids[rows].tolist() for rows in found.conflicts],
        "max_gap": float(found.gap.max()),
        "unconverged": int((found.gap > stored.points[0].settings.tol).sum()),
        "export": export,
    }


def _with_row_facts(stored: ModelStore) -> tuple[Model, np.ndarray]:
    """The model with every row's label and digests, and the rows' places in the training data."""
    if stored.partition is None:
        return stored.load(), np.arange(stored.n_rows)
    keys = stored.parts.all_keys
    digests, groups = keys.view(np.uint64).T[[DIGEST, GROUP]]
    model = replace(stored.load(), labels=keys[:, LABEL], digests=digests, groups=groups)
    return model, keys[:, INPUT_ROW]


def _check_cluster(runner: Runner, stored: ModelStore, device: str) -> Cache | None:
    """Returns the cache through which tasks read a partitioned model."""
    point, shape = stored.points[0], memory.Shape.of_model(stored)
    votes_bytes = stored.n_rows * VOTERS * _BYTES_A_VOTER
    if stored.partition:
        workers_that_fit(1, once_bytes=memory.PROCESS_BYTES + votes_bytes)  # The driver counts.
        need = need_of(stored, runner, stored.n_rows, 1, is_alone=False)
    else:
        plan = None if stored.has_audit_space else point.plan  # There the audit makes its own.
        model_bytes = memory.model_bytes(shape, [point.settings], plan)
        # A task that holds out whole families makes a model of the other rows.
        own_model_bytes = model_bytes if stored.has_families() else 0
        solve_bytes = memory.solve_bytes(shape, [point.settings], None, plan)
        need = memory.Need(None, model_bytes + votes_bytes, solve_bytes + own_model_bytes)
    runner.check(
        probe=partial(worker_fault, device, stored.location),
        shared_bytes=memory.PROCESS_BYTES + need.shared_bytes,
        task_bytes=need.task_bytes,
    )
    return need.cache


def _as_table(found: Audit, ids: np.ndarray) -> pa.Table:
    """`found` names rows by their places among the `ids`."""
    conflict_of = {name: number for number, names in enumerate(found.conflicts) for name in names}
    return pa.table(
        {
            "id": id_column(ids[found.id]),
            "label": pa.array(found.label, pa.string()),
            "suggested": pa.array(found.suggested, pa.string()),
            "suspicion": found.suspicion,
            "evidence": [" | ".join(map(str, ids[rows].tolist())) for rows in found.evidence],
            "conflict": pa.array([conflict_of.get(name) for name in found.id.tolist()], pa.int64()),
            "gap": found.gap,
            "flagged": found.flagged,
            "too_rare": found.too_rare,
        }
    )


def _with_texts(table: pa.Table, lines: np.ndarray, found: Audit, stored: ModelStore) -> pa.Table:
    """These lines, with their own texts and their best evidence's, if the model holds any."""
    table = table.take(lines)
    if not stored.holds_texts:
        return table
    best = np.array([(found.evidence[line] or [-1])[0] for line in lines], np.int64)
    for name, places in (("text", found.id[lines]), ("evidence_text", best)):
        # One line a row, so that the export can be edited, and read by `edit`, in any tool.
        texts = [" ".join(text.split()) for text in stored.texts_of(places.clip(0)).tolist()]
        table = table.append_column(name, pa.array(texts, pa.string(), mask=places < 0))
    return table
