"""The task that makes a new model of an old one and more rows."""

from dataclasses import replace

import msgspec
import numpy as np

from llknn.estimators.ids import first_free_id, joined_ids
from llknn.growing import grow_model
from llknn_pipeline.class_names import match_classes, respelled, sort_classes
from llknn_pipeline.stages.fit import training_set
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.model import ModelStore, Names, load_model
from llknn_pipeline.stores.shown_texts import shown_texts


def add_rows(
    location: str, old_location: str, old_digest: str, data: str, manifest: ModelManifest
) -> None:
    model, old = load_model(old_location, old_digest), ModelStore.open(old_location)
    dataset = Dataset.open(data)
    row_numbers = dataset.training_row_numbers()
    added, added_classes = training_set(dataset, row_numbers, old.form)
    classes, of_old, of_added = joined_classes(old.classes, added_classes)
    added = replace(added, labels=of_added[added.labels], n_classes=len(classes))
    grown = grow_model(model, of_old[model.labels], added)

    old_ids, added_ids = old.ids_of(np.arange(old.n_rows)), dataset.ids(row_numbers)
    free_id = free_id_of(old, old_ids)
    if not dataset.has_own_ids:
        added_ids = added_ids + free_id
    ids, notes = joined_ids([old_ids, added_ids]), list(dataset.notes)
    if repeated := len(ids) - len(set(ids.tolist())):
        notes.append(f"{repeated:,} ids now name more than one training row")
    notes.append(f"preprocessing: fitted on the first {grown.origin.n_fitted:,} rows")
    manifest = msgspec.structs.replace(manifest, notes=notes, first_free_id=free_id)
    texts = None
    if old.holds_texts and manifest.may_hold_texts:
        old_texts = old.texts_of(np.arange(old.n_rows))
        texts = np.concatenate([old_texts, shown_texts(dataset, row_numbers)])
    ModelStore.write(location, grown, Names(classes, ids, old.form, texts), manifest)


def free_id_of(model: ModelStore, ids: np.ndarray) -> int:
    """The number that the next row without an id gets. A removed row's is not used again."""
    return max(model.n_rows, first_free_id(ids), model.store.manifest.first_free_id)


def joined_classes(old: list[str], added: list[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """All classes, and the places there of the `old` and the `added`. Old spellings are kept."""
    added = respelled(added, old)
    classes = sort_classes({*old, *added})
    return classes, match_classes(old, classes), match_classes(added, classes)
