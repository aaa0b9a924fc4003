"""The fit task, which owns its model store."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from llknn.fitting import fit_model
from llknn.settings import Settings
from llknn.training_set import TrainingSet
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.model import KIND, ModelStore
from llknn_pipeline.stores.run import Run, Unit
from llknn_pipeline.stores.store import Store, read_manifest


def training_set(dataset: Dataset, rows: np.ndarray) -> tuple[TrainingSet, list[str]]:
    """These rows, streamed from the store, and the names of the classes among them."""
    present, labels = np.unique(dataset.labels()[rows], return_inverse=True)
    read = partial(_read_blocks, dataset.location)
    training = TrainingSet(read, rows, labels.astype(np.int32), dataset.form.width, len(present))
    return training, [dataset.classes[index] for index in present]


def _read_blocks(location: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    return Dataset.open(location).feature_blocks(rows)


def fit_into(
    location: str,
    dataset: Dataset,
    rows: np.ndarray,
    variants: list[dict[str, Any]],
    device: str,
    **fields: Any,
) -> None:
    """Fit on `rows`, and write the model. Its manifest comes last, so it never looks done early."""
    began = time.perf_counter()
    training, classes = training_set(dataset, rows)
    model = fit_model(training, [Settings.of(variant) for variant in variants], device)
    seconds = time.perf_counter() - began
    ids = dataset.ids()[rows]
    store = Store.new(location, KIND)
    ModelStore.write(store, model, classes, ids, dataset.form, seconds=seconds, **fields)


def fit_unit(location: str, identity: str, number: int, device: str) -> None:
    """Fit one unit of an evaluation, unless its model is there already, and whole."""
    run = Run.for_task(location, identity)
    unit = run.units[number]
    if not is_fitted(run, unit):
        dataset, rows = Dataset.open(run.input("train")), run.rows(unit.split, "train")
        owner = [identity, unit.variants]
        fit_into(run.locate(unit.model), dataset, rows, unit.variants, device, owner=owner)


def is_fitted(run: Run, unit: Unit) -> bool:
    location = run.locate(unit.model)
    try:
        manifest = read_manifest(location)
    except DamagedStoreError:
        return False
    if manifest is None or manifest.get("owner") != [run.identity, unit.variants]:
        return False
    return not Store(location, manifest).damaged(manifest["digests"].items())
