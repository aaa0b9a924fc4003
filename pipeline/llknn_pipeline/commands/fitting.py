"""`fit` and `add`: the commands that make a model store."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn.fitting import require_classes
from llknn.growing import grow_model
from llknn.settings import Settings, fixed_for_tuning
from llknn_cluster import Step, private_folder
from llknn_pipeline.class_names import match_classes, sort_classes
from llknn_pipeline.commands.inspecting import info
from llknn_pipeline.commands.workspace import Workspace, workspace
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.request import Location, Point, Progress, sort_options
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.fit import fit_into, training_set
from llknn_pipeline.stages.ingest import Intake, ingest
from llknn_pipeline.stages.splitting import training_rows
from llknn_pipeline.stages.tuning import tuned_settings
from llknn_pipeline.storage.location import absolute, lies_in
from llknn_pipeline.stores.claim import discard
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.model import KIND, ModelStore, load_model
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
    least_bytes = partial(memory.least_fit_bytes, settings=point.settings)
    with (
        workspace(out, KIND, cluster, on_progress, device) as space,
        _training_data(space, request, data, read, least_bytes) as dataset,
    ):
        if not space.store.complete:
            rows = training_rows(dataset)
            require_classes(dataset.labels()[rows])
            _check_memory(space, dataset, len(rows), point.settings, tune=tune)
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


def _check_memory(
    space: Workspace, dataset: Dataset, n_rows: int, settings: Settings, *, tune: bool
) -> None:
    shape = memory.Shape.before_fit(n_rows, dataset.form.width, settings)
    shape = memory.tuned_shape(shape, settings) if tune else shape
    fitting = memory.model_bytes(shape, [settings]) + memory.fit_bytes(shape, [settings])
    trial = memory.tuning_bytes(n_rows, shape.columns) if tune else 0
    # Trials run side by side, and then one task fits, in the memory that the last one has left.
    space.check_cluster([dataset.location], max(0, fitting - trial), trial)


def _fit_task(
    location: str, data: str, variant: dict[str, Any], device: str, fields: dict[str, Any]
) -> None:
    dataset = Dataset.open(data)
    fit_into(location, dataset, training_rows(dataset), [variant], device, is_kept=True, **fields)


def add(
    model: Location,
    data: Location,
    *,
    out: Location,
    on_progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write a new model with the rows of `data` added, and calibrated again.

    A model that was fitted on few rows is fitted again; a larger one keeps its preprocessing.
    """
    read, cluster, _ = sort_options(options)
    old = ModelStore.open(absolute(model))
    if lies_in(absolute(out), old.location):
        raise InputError("add leaves the old model untouched: give an --out outside it")
    request = {"task": "add", "model": old.digest}

    def least_bytes(n_rows: int, _columns: int) -> int:
        return 4 * (2 * old.n_rows + n_rows) * old.width

    with (
        workspace(out, KIND, cluster, on_progress) as space,
        _training_data(space, request, data, read, least_bytes, old.form) as dataset,
    ):
        if not space.store.complete:
            column_order(dataset.form, old.form, os.fspath(data))
            needed = _adding_bytes(old, len(training_rows(dataset)))
            space.check_cluster([old.location, dataset.location], needed, 0)
            space.begin(request)
            fields = {"request": request, "versions": space.store.manifest["versions"]}
            fields["sources"] = old.sources + _sources(data, read)
            task = partial(
                _add_task, space.store.location, old.location, old.digest, dataset.location, fields
            )
            space.on_progress("fit", 0, 1)
            space.runner.run({"add": Step(task)}, "add")
            space.on_progress("fit", 1, 1)
    return info(out)


def _adding_bytes(old: ModelStore, n_added: int) -> int:
    n_rows, columns, settings = old.n_rows + n_added, old.form.width, old.heads[0].settings
    old_rows = 4 * old.n_rows * old.width
    if old.store.has("raw_rows") and old.asked:  # It may be fitted again.
        shape, settings = memory.Shape.before_fit(n_rows, columns, old.asked), old.asked
        old_rows += 4 * old.n_rows * columns
        work = memory.fit_bytes(shape, [settings])
    else:
        shape = memory.Shape(n_rows, columns, old.width)
        work = memory.calibration_bytes(shape, [settings])
    return old_rows + memory.model_bytes(shape, [settings]) + work


def _add_task(
    location: str, old_location: str, old_digest: str, data: str, fields: dict[str, Any]
) -> None:
    model, old = load_model(old_location, old_digest), ModelStore.open(old_location)
    dataset = Dataset.open(data)
    rows = training_rows(dataset)
    added, names = training_set(dataset, rows, old.form)
    matched = zip(names, match_classes(names, old.classes), strict=True)
    names = [old.classes[at] if at >= 0 else name for name, at in matched]
    classes = sort_classes({*old.classes, *names})
    added = replace(
        added, labels=match_classes(names, classes)[added.labels], n_classes=len(classes)
    )
    grown = grow_model(model, match_classes(old.classes, classes)[model.labels], added)
    ids, notes = _extended_ids(old.ids, dataset, rows), list(dataset.notes)
    if repeated := len(ids) - len(set(ids.tolist())):
        notes.append(f"{repeated:,} ids now name more than one training row")
    notes.append(f"preprocessing: fitted on the first {grown.origin.n_fitted:,} rows")
    ModelStore.write(
        Store.new(location, KIND), grown, classes, ids, old.form, notes=notes, **fields
    )


def _extended_ids(old: np.ndarray, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Rows without ids are numbered after every number among the old ones."""
    if dataset.has_own_ids:
        new = dataset.ids(rows)
    else:
        numbers = (int(name) for name in map(str, old.tolist()) if re.fullmatch(r"\d{1,18}", name))
        new = dataset.ids(rows) + max(len(old), 1 + max(numbers, default=0))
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
    least_bytes: Callable[[int, int], int],
    like: Form | None = None,
) -> Iterator[Dataset]:
    """The data, named in `request`. A file is kept within the model only until that is made."""
    space.require_same(request)
    copy = f"{space.store.location}/data"
    is_copied = not space.store.complete and not lies_in(absolute(data), copy)
    with private_folder() as scratch:
        if space.store.complete:
            space.store.require_whole()
            intake = Intake(is_for_training=True)
            dataset = ingest(
                os.fspath(data), scratch, read, labelled=True, like=like, intake=intake
            )
        else:
            dataset = space.read(
                data, "data", read, labelled=True, like=like, least_bytes=least_bytes
            )
        request["train"] = dataset.identity()
        space.require_same(request)
        yield dataset
    if is_copied and read_manifest(copy):
        discard(copy)
