"""The fit task, which owns its model store."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from llknn.fitting import fit_model
from llknn.settings import Settings
from llknn.training_set import TrainingSet, text_digests
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.form import Form
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.model import KIND, ModelStore
from llknn_pipeline.stores.run import Run, Unit
from llknn_pipeline.stores.store import Store, read_manifest


def training_set(
    dataset: Dataset, rows: np.ndarray, like: Form | None = None
) -> tuple[TrainingSet, list[str]]:
    """These rows, streamed from the store, and the names of the classes among them.

    Their columns come in the order of `like`, if that is given.
    """
    form = like or dataset.form
    present, labels = np.unique(dataset.labels()[rows], return_inverse=True)
    read = partial(_read_blocks, dataset.location, form)
    groups = text_digests(dataset.groups(rows).tolist()) if dataset.has_groups else None
    training = TrainingSet(read, rows, labels.astype(np.int32), form.width, len(present), groups)
    return training, [dataset.classes[index] for index in present]


def _read_blocks(location: str, form: Form, rows: np.ndarray) -> Iterator[np.ndarray]:
    return Dataset.open(location).blocks_like(form, rows)


def fit_into(
    location: str,
    dataset: Dataset,
    rows: np.ndarray,
    variants: list[dict[str, Any]],
    device: str,
    *,
    is_kept: bool,
    **fields: Any,
) -> None:
    """Fit on `rows`, and write the model. Its manifest comes last, so it never looks done early."""
    began = time.perf_counter()
    training, classes = training_set(dataset, rows)
    settings = [Settings.of(variant) for variant in variants]
    model = fit_model(training, settings, device, is_kept=is_kept)
    seconds = time.perf_counter() - began
    ids = dataset.ids()[rows]
    store = Store.new(location, KIND)
    form = dataset.form
    if is_kept and form.columns:
        total = sum(block.sum(axis=0, dtype=np.float64) for block in training.blocks())
        form = replace(form, column_means=tuple(np.divide(total, len(rows)).tolist()))
    ModelStore.write(store, model, classes, ids, form, seconds=seconds, **fields)


def fit_unit(location: str, identity: str, number: int, device: str) -> None:
    """Fit one unit of an evaluation, unless its model is there already, and whole."""
    run = Run.for_task(location, identity)
    unit = run.units[number]
    if not is_fitted(run, unit):
        dataset, rows = Dataset.open(run.input("train")), run.rows(unit.split, "train")
        owner = [identity, unit.variants]
        model = run.locate(unit.model)
        fit_into(model, dataset, rows, unit.variants, device, is_kept=False, owner=owner)


def is_fitted(run: Run, unit: Unit) -> bool:
    location = run.locate(unit.model)
    try:
        manifest = read_manifest(location)
    except DamagedStoreError:
        return False
    if manifest is None or manifest.get("owner") != [run.identity, unit.variants]:
        return False
    return not Store(location, manifest).damaged(manifest["digests"].items())
