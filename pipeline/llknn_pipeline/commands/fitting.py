"""`fit` and `add`: the commands that make a model store."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn.fitting import extend_model, require_classes
from llknn.settings import Settings, fixed_for_tuning
from llknn_cluster import Step
from llknn_pipeline.commands.inspecting import info
from llknn_pipeline.commands.workspace import Workspace, identify, remove_store, workspace
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.request import Location, Point, Progress, sort_options
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.fit import fit_into
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.splitting import training_rows
from llknn_pipeline.stages.tuning import tuned_settings
from llknn_pipeline.stores.dataset import Dataset, match_classes, sort_classes
from llknn_pipeline.stores.form import Form, column_order
from llknn_pipeline.stores.location import absolute
from llknn_pipeline.stores.model import KIND, ModelStore
from llknn_pipeline.stores.store import Store, read_manifest


def fit(
    data: Location,
    *,
    out: Location,
    tune: bool = False,
    device: str = "cpu",
    on_progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Fit a model on `data` (its training rows, if it holds both splits), and describe it.

    `options` are settings, and how to read and where to run; `cluster` may be a
    `distributed.Client`. With `tune`, settings that are not given are tuned.
    """
    read, cluster, values = sort_options(options, Settings)
    point = Point.of(values)
    fixed = {"fixed": sorted(fixed_for_tuning(point.given)) if tune else None}
    request = {"task": "fit", "points": [point.settings.as_dict() | fixed], "tune": bool(tune)}
    with (
        workspace(out, KIND, cluster, on_progress, device) as space,
        _training_data(space, request, data, read) as dataset,
    ):
        if not space.store.complete:
            rows = training_rows(dataset)
            require_classes(dataset.labels()[rows])
            shape = memory.Shape.before_fit(len(rows), dataset.form.width, point.settings)
            space.check_cluster(
                [dataset.location],
                memory.model_bytes(shape, point.settings) + memory.fit_bytes(shape, point.settings),
                memory.tuning_bytes(len(rows), dataset.form.width) if tune else 0,
            )
            space.begin(request)
            fields = {"request": request, "versions": space.store.manifest["versions"]}
            fields["sources"] = _sources(data, read)
            fields["notes"], variant = dataset.notes, point.given
            if tune:
                space.on_progress("tune", 0, 1)
                tuned = tuned_settings(
                    space.store, "tune", dataset, rows, variant, space.runner, device
                )
                fields["tuned"], variant = [tuned], variant | tuned["chosen"]
                space.on_progress("tune", 1, 1)
            space.on_progress("fit", 0, 1)
            task = partial(
                _fit_task, space.store.location, dataset.location, variant, device, fields
            )
            space.runner.run({"fit": Step(task)}, "fit")
            space.on_progress("fit", 1, 1)
    return info(out)


def _fit_task(
    location: str, data: str, variant: dict[str, Any], device: str, fields: dict[str, Any]
) -> None:
    dataset = Dataset.open(data)
    fit_into(location, dataset, training_rows(dataset), [variant], device, **fields)


def add(
    model: Location,
    data: Location,
    *,
    out: Location,
    on_progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write a new model with the rows of `data` added under the fitted preprocessing."""
    read, cluster, _ = sort_options(options)
    old = ModelStore.open(absolute(model))
    if f"{absolute(out)}/".startswith(f"{old.location}/"):
        raise InputError("add leaves the old model untouched: give an --out outside it")
    request = {"task": "add", "model": old.digest}
    with (
        workspace(out, KIND, cluster, on_progress) as space,
        _training_data(space, request, data, read, old.form) as dataset,
    ):
        if not space.store.complete:
            column_order(dataset.form, old.form, os.fspath(data))
            space.begin(request)
            _write_extended(space.store, old, dataset, _sources(data, read))
    return info(out)


def _write_extended(store: Store, old: ModelStore, dataset: Dataset, sources: list[str]) -> None:
    model, rows = old.load(), training_rows(dataset)
    present, new_labels = np.unique(dataset.labels()[rows], return_inverse=True)
    names = [dataset.classes[index] for index in present]
    matched = zip(names, match_classes(names, old.classes), strict=True)
    names = [old.classes[at] if at >= 0 else name for name, at in matched]
    classes = sort_classes({*old.classes, *names})
    labels = np.r_[
        match_classes(old.classes, classes)[model.labels], match_classes(names, classes)[new_labels]
    ]
    blocks = dataset.blocks_like(old.form, rows)
    ids, notes = _extended_ids(old.ids, dataset, rows), dataset.notes
    if repeated := len(ids) - len(set(ids.tolist())):
        notes = [*notes, f"{repeated:,} ids now name more than one training row"]
    extended = extend_model(model, blocks, labels, len(classes))
    fields = {"notes": notes, "sources": old.sources + sources}
    ModelStore.write(store, extended, classes, ids, old.form, **fields)


def _extended_ids(old: np.ndarray, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Rows without ids are numbered after every number among the old ones."""
    if dataset.has_ids:
        new = dataset.ids(rows)
    else:
        numbers = (int(name) for name in map(str, old.tolist()) if re.fullmatch(r"\d{1,18}", name))
        new = rows + max(len(old), 1 + max(numbers, default=0))
    is_text = "T" in (old.dtype.kind, new.dtype.kind)
    return np.concatenate([part.astype("T") if is_text else part for part in (old, new)])


def _sources(data: Location, read: ReadOptions) -> list[str]:
    """The files that a model was made from, which no export may overwrite."""
    return [absolute(data), *(file.location for file in second_files.find(read).values())]


@contextmanager
def _training_data(
    space: Workspace,
    request: dict[str, Any],
    data: Location,
    read: ReadOptions,
    like: Form | None = None,
) -> Iterator[Dataset]:
    """The data, named in `request`. A file is kept within the model only until that is made."""
    space.require_same(request)
    copy = f"{space.store.location}/data"
    is_copied = not space.store.complete and not f"{absolute(data)}/".startswith(f"{copy}/")
    with tempfile.TemporaryDirectory(prefix="llknn-") as scratch:
        if space.store.complete:
            space.store.require_whole()
            dataset = ingest(os.fspath(data), scratch, read, labelled=True, like=like)
        else:
            dataset = space.read(data, "data", read, labelled=True, like=like)
        request["train"] = identify(dataset)
        space.require_same(request)
        yield dataset
    if is_copied and read_manifest(copy):
        remove_store(copy)
