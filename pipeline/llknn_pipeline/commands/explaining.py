"""`explain`: the training rows behind one decision."""

import os
from dataclasses import asdict
from functools import partial
from typing import Any, cast

import numpy as np

from llknn.definitions import Allowed
from llknn.errors import InputError
from llknn.explanation import explain as explain_samples
from llknn_cluster import private_folder
from llknn_pipeline.arguments import Location, Progress, no_progress, report_reading
from llknn_pipeline.commands.keywords import reading_and_cluster
from llknn_pipeline.form import column_order
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.results import ExplanationResult
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.model import ModelStore


def explain(
    model: Location,
    data: Location,
    *,
    id: str | int,
    top: int = 3,
    on_progress: Progress | None = None,
    **options: Any,
) -> ExplanationResult:
    """The `top` classes for the row of `data` with this id, and the training rows behind each.

    `options` say how to read `data`.
    """
    read, _ = reading_and_cluster(options, ReadOptions)
    top, source = Allowed(int, 1).check("top", top), os.fspath(data)
    stored, on_progress = ModelStore.open(absolute(model)), on_progress or no_progress
    with private_folder() as scratch:
        intake = Intake(on_progress=partial(report_reading, on_progress))
        dataset = ingest(source, scratch, read, labelled=False, like=stored.form, intake=intake)
        row = _row_with_id(dataset, str(id), source)
        column_order(dataset.form, stored.form, source)
        features = next(dataset.blocks_like(stored.form, row))
        facts = {"id": dataset.ids(row).tolist()[0]}
        if dataset.has_labels:
            facts["true_label"] = dataset.classes[dataset.labels(row)[0]]
    on_progress("solve", 0, 1)
    fitted = stored.load()
    sample = fitted.preprocess(features)
    (explanation,) = explain_samples(fitted, sample, stored.classes, top, stored.ids_of)
    on_progress("solve", 1, 1)
    return cast(ExplanationResult, facts | asdict(explanation))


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
