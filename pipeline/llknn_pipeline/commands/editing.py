"""`edit`: a new model, with training rows removed or relabelled."""

import os
from functools import partial
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn_cluster import ClusterOptions, Step
from llknn_pipeline.arguments import Location, Progress
from llknn_pipeline.commands.inspecting import model_info
from llknn_pipeline.commands.keywords import reading_and_cluster
from llknn_pipeline.commands.workspace import workspace
from llknn_pipeline.readers.edit_files import RowsById, new_labels, rows_to_remove, unguarded
from llknn_pipeline.readers.source import Source
from llknn_pipeline.results import ModelInfo
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.edit import Edits, edit_rows
from llknn_pipeline.storage.location import absolute, lies_in
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.request import Request


def edit(
    model: Location,
    *,
    out: Location,
    remove: Location | None = None,
    relabel: Location | None = None,
    on_progress: Progress | None = None,
    **options: Any,
) -> ModelInfo:
    """Write a new model at `out`, with some training rows removed or relabelled.

    `remove` is a file of ids, and `relabel` one of ids and labels. An audit's export serves as
    either: its `flagged` rows are removed, or take their `suggested` labels. `options` say where
    to run. Returns the new model's `info`.
    """
    _, cluster = reading_and_cluster(options, ClusterOptions)
    if remove is None and relabel is None:
        raise InputError("there is nothing to edit: give --remove FILE, --relabel FILE, or both")
    old = ModelStore.open(absolute(model))
    if lies_in(absolute(out), old.location):
        raise InputError("edit leaves the old model untouched: give an --out outside it")
    edits = _read_edits(old, remove, relabel)
    request = Request(task="edit", model=old.digest, edits=fingerprint(edits))
    with workspace(out, ModelManifest, cluster, on_progress) as space:
        space.require_same(request)
        if space.store.complete:
            space.store.require_whole()
        else:
            files = [absolute(file) for file in (remove, relabel) if file is not None]
            space.manifest.sources = old.sources + files
            space.check_cluster([old.location], memory.changed_model_bytes(old, n_added=0), 0)
            space.begin(request)
            locations = space.store.location, old.location, old.digest
            task = partial(edit_rows, *locations, edits, space.manifest)
            with space.stage("fit"):
                space.runner.run({"edit": Step(task)}, "edit")
    return model_info(absolute(out))


def _read_edits(old: ModelStore, remove: Location | None, relabel: Location | None) -> Edits:
    ids = old.ids_of(np.arange(old.n_rows))
    rows_by_id, removed, labels = RowsById(ids), list[int](), dict[int, str]()
    if remove is not None:
        removed = rows_to_remove(Source.at(os.fspath(remove)), rows_by_id).tolist()
    if relabel is not None:
        labels = new_labels(Source.at(os.fspath(relabel)), rows_by_id)
    if both := sorted(labels.keys() & set(removed)):
        raise InputError(f"{str(ids[both[0]])!r} is to be removed and relabelled; choose one")
    if len(removed) == old.n_rows:
        raise InputError(f"{remove} names every training row; a column `flagged` would pick some")
    relabelled, classes = sorted(labels), set(old.classes)
    return Edits(removed, relabelled, [unguarded(labels[row], classes) for row in relabelled])
