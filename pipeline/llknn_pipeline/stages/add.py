"""The task that makes a new model of an old one and more rows."""

import re
from dataclasses import replace

import msgspec
import numpy as np

from llknn.growing import grow_model
from llknn_pipeline.class_names import match_classes, sort_classes
from llknn_pipeline.stages.fit import training_set
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.model import ModelStore, Names, load_model


def add_rows(
    location: str, old_location: str, old_digest: str, data: str, manifest: ModelManifest
) -> None:
    model, old = load_model(old_location, old_digest), ModelStore.open(old_location)
    dataset = Dataset.open(data)
    row_numbers = dataset.training_row_numbers()
    added, added_classes = training_set(dataset, row_numbers, old.form)
    # A class that the model has keeps the model's spelling.
    matched = zip(added_classes, match_classes(added_classes, old.classes), strict=True)
    added_classes = [old.classes[at] if at >= 0 else name for name, at in matched]
    classes = sort_classes({*old.classes, *added_classes})
    labels = match_classes(added_classes, classes)[added.labels]
    added = replace(added, labels=labels, n_classes=len(classes))
    grown = grow_model(model, match_classes(old.classes, classes)[model.labels], added)

    ids, notes = _extended_ids(old.ids, dataset, row_numbers), list(dataset.notes)
    if repeated := len(ids) - len(set(ids.tolist())):
        notes.append(f"{repeated:,} ids now name more than one training row")
    notes.append(f"preprocessing: fitted on the first {grown.origin.n_fitted:,} rows")
    manifest = msgspec.structs.replace(manifest, notes=notes)
    ModelStore.write(location, grown, Names(classes, ids, old.form), manifest)


def _extended_ids(old: np.ndarray, dataset: Dataset, row_numbers: np.ndarray) -> np.ndarray:
    """Rows without ids are numbered after every number among the old ones."""
    if dataset.has_own_ids:
        new = dataset.ids(row_numbers)
    else:
        numbers = (int(name) for name in map(str, old.tolist()) if re.fullmatch(r"\d{1,18}", name))
        new = dataset.ids(row_numbers) + max(len(old), 1 + max(numbers, default=0))
    is_text = "T" in (old.dtype.kind, new.dtype.kind)
    return np.concatenate([part.astype("T") if is_text else part for part in (old, new)])
