"""`explain`: the training rows behind some rows' labels."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from typing import Any, cast

import numpy as np

from llknn.definitions import Allowed
from llknn.errors import InputError
from llknn.explanation import explain as explain_samples
from llknn.raw_rows import joined
from llknn_cluster import private_folder
from llknn_pipeline.arguments import Location, Progress, no_progress, report_reading
from llknn_pipeline.commands.keywords import reading_and_cluster
from llknn_pipeline.form import column_order
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.results import ExplanationResult, Explanations
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stages.named_rows import OnlyIds, rows_with_ids
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.shown_texts import shown_texts


def explain(
    model: Location,
    data: Location,
    *,
    id: str | int | Iterable[str | int],
    top: int = 3,
    on_progress: Progress | None = None,
    **options: Any,
) -> ExplanationResult | Explanations:
    """The `top` classes for the row of `data` with this id, and the training rows behind each.

    For a list of ids, the result's `explanations` holds one of those for each. Only their rows
    are stored or decoded. `options` say how to read `data`.
    """
    read, _ = reading_and_cluster(options, ReadOptions)
    top, source = Allowed(int, 1).check("top", top), os.fspath(data)
    is_one = isinstance(id, str) or not isinstance(id, Iterable)
    ids = [str(id)] if is_one else [str(each) for each in cast(Iterable, id)]
    if not ids:
        raise InputError("explain needs at least one id")
    stored, on_progress = ModelStore.open(absolute(model)), on_progress or no_progress
    with private_folder() as scratch:
        intake = Intake(
            on_progress=partial(report_reading, on_progress), history=OnlyIds(ids, stored.form)
        )
        dataset = ingest(source, scratch, read, labelled=False, like=stored.form, intake=intake)
        rows, place_of_id = np.unique(rows_with_ids(dataset, ids, source), return_inverse=True)
        column_order(dataset.form, stored.form, source)
        features = joined(list(dataset.blocks_like(stored.form, rows)))
        facts = [{"id": name} for name in dataset.ids(rows).tolist()]
        if dataset.has_texts:
            for own, text in zip(facts, shown_texts(dataset, rows).tolist(), strict=True):
                own["text"] = text
        if dataset.has_labels:
            for own, label in zip(facts, dataset.labels(rows), strict=True):
                own["true_label"] = dataset.classes[label]
    on_progress("solve", 0, 1)
    fitted = stored.load()
    found = explain_samples(fitted, fitted.preprocess(features), stored.classes, top)
    on_progress("solve", 1, 1)
    results = [cast(ExplanationResult, facts[at] | asdict(found[at])) for at in place_of_id]
    _name_neighbors(results, stored)
    return results[0] if is_one else {"explanations": results}


def _name_neighbors(results: list[ExplanationResult], stored: ModelStore) -> None:
    """Give them their ids and texts, for their places in the training data."""
    classes = (evidence for result in results for evidence in result["classes"])
    neighbors = [neighbor for evidence in classes for neighbor in evidence["neighbors"]]
    places = np.array([neighbor["id"] for neighbor in neighbors], np.int64)
    for neighbor, name in zip(neighbors, stored.ids_of(places).tolist(), strict=True):
        neighbor["id"] = name
    if stored.holds_texts:
        for neighbor, text in zip(neighbors, stored.texts_of(places).tolist(), strict=True):
            neighbor["text"] = text
