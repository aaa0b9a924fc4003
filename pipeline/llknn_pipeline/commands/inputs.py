"""Reading a command's data into a dataset store within the command's own store."""

import os
from collections.abc import Callable
from functools import partial

from llknn_pipeline.arguments import Location, report_reading
from llknn_pipeline.commands.workspace import Workspace
from llknn_pipeline.form import Form
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.stages.history import History
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.storage.location import absolute, lies_in
from llknn_pipeline.stores.claim import discard_if_damaged
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import ModelManifest

# A smaller need is left to the full check after the import, so that no cluster opens early.
_WORTH_AN_EARLY_CHECK_BYTES = 1 << 30
_GROWTH_BETWEEN_CHECKS = 1.25

# The memory that a job needs at the least, if its data has this many rows and columns, and what
# to do if that is too much.
LeastBytes = Callable[[int, int], tuple[int, str]]


def read_input(
    space: Workspace,
    source: Location,
    name: str,
    options: ReadOptions,
    *,
    labelled: bool,
    like: Form | None = None,
    history: History | None = None,
    least_bytes: LeastBytes | None = None,
    defers_codebook: bool = False,
) -> Dataset:
    """A dataset store as it is, or any other data as a store `name` within the workspace's."""
    target, checked_bytes = f"{space.store.location}/{name}", _WORTH_AN_EARLY_CHECK_BYTES

    def require_memory(n_rows: int, width: int) -> None:
        nonlocal checked_bytes
        needed, advice = least_bytes(n_rows, width) if least_bytes else (0, "")
        if needed > checked_bytes:
            space.check_cluster([], needed, 0, advice)
            checked_bytes = int(_GROWTH_BETWEEN_CHECKS * needed)

    if not lies_in(absolute(source), target) and discard_if_damaged(target):
        space.imported.append(target)
    intake = Intake(
        runner=space.runner,
        on_progress=partial(report_reading, space.on_progress),
        history=history,
        require_memory=require_memory,
        is_for_training=isinstance(space.manifest, ModelManifest),
        defers_codebook=defers_codebook,
    )
    return ingest(os.fspath(source), target, options, labelled=labelled, like=like, intake=intake)
