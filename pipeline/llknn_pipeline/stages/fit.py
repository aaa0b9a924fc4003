"""The fit task, which owns its model store."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from llknn.fitting import fit_model, require_classes
from llknn.settings import ALL, AskedSettings
from llknn.training_set import TrainingSet
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.form import Form
from llknn_pipeline.stages.tuning import AskedPoints
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import ModelManifest, Unit
from llknn_pipeline.stores.model import ModelStore, Names
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.shown_texts import digests_of_texts, shown_texts
from llknn_pipeline.stores.store import Store, read_manifest


def training_set(
    dataset: Dataset, row_numbers: np.ndarray, like: Form | None = None
) -> tuple[TrainingSet, list[str]]:
    """These rows, streamed from the store, and the names of the classes among them.

    Their columns come in the order of `like`, if that is given.
    """
    form = like or dataset.form
    present, labels = np.unique(dataset.labels()[row_numbers], return_inverse=True)
    training = TrainingSet(
        read=partial(_read_blocks, dataset.location, form),
        row_numbers=row_numbers,
        labels=labels.astype(np.int32),
        width=form.width,
        n_classes=len(present),
        groups=dataset.group_digests(row_numbers),
        digests=digests_of_texts(dataset, row_numbers),
        categorical=form.categorical,
    )
    return training, [dataset.classes[index] for index in present]


def _read_blocks(location: str, form: Form, row_numbers: np.ndarray) -> Iterator[np.ndarray]:
    return Dataset.open(location).blocks_like(form, row_numbers)


def fit_kept_model(
    location: str, data: str, asked: AskedPoints, device: str, manifest: ModelManifest
) -> None:
    """The task of the command `fit`."""
    dataset = Dataset.open(data)
    _fit_into(location, dataset, dataset.training_row_numbers(), asked, device, manifest)


def fit_unit(location: str, identity: str, unit_number: int, device: str) -> None:
    """Fit one unit of an evaluation, unless its model is there already, and whole."""
    run = Run.for_task(location, identity)
    unit = run.units[unit_number]
    if not is_fitted(run, unit):
        dataset = run.open_features(unit, "train")
        row_numbers = run.row_numbers(unit.split, "train")
        manifest = ModelManifest(owner=(identity, unit.settings))
        asked = AskedPoints.of(run.request, unit.points, _open_to_the_race(run, unit))
        _fit_into(run.locate(unit.model), dataset, row_numbers, asked, device, manifest)


def _open_to_the_race(run: Run, unit: Unit) -> list[AskedSettings]:
    """Its settings. Where `auto` planned for all rows as they are few, `alpha` has a say too."""
    if run.manifest.device != "cpu":
        return unit.settings
    requested = (run.request.points[point].settings for point in unit.points)
    return [
        replace(planned, neighbors=asked.neighbors) if planned.neighbors == ALL else planned
        for planned, asked in zip(unit.settings, requested, strict=True)
    ]


def is_fitted(run: Run, unit: Unit) -> bool:
    location = run.locate(unit.model)
    try:
        manifest = read_manifest(location)
    except DamagedStoreError:
        return False
    if not isinstance(manifest, ModelManifest):
        return False
    is_ours = fingerprint(manifest.owner) == fingerprint((run.identity, unit.settings))
    return is_ours and not Store(location, manifest).damaged()


def _fit_into(
    location: str,
    dataset: Dataset,
    row_numbers: np.ndarray,
    asked: AskedPoints,
    device: str,
    manifest: ModelManifest,
) -> None:
    training, classes = training_set(dataset, row_numbers)
    require_classes(training.labels)
    training = training.with_digests()
    settings, tunings = asked.tuned(training, device)
    began, is_kept = time.perf_counter(), manifest.owner is None  # Else it is only tested.
    model = fit_model(training, settings, device, is_kept=is_kept)
    seconds = time.perf_counter() - began
    manifest = msgspec.structs.replace(manifest, seconds=seconds, tuned=tunings)
    keeps_texts = dataset.has_texts and manifest.may_hold_texts
    texts = shown_texts(dataset, row_numbers) if keeps_texts else None
    names = Names(classes, dataset.ids()[row_numbers], dataset.form, texts)
    ModelStore.write(location, model, names, manifest)
