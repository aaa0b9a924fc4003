"""The task that makes a new model of an old one, less some rows and with other labels."""

from dataclasses import dataclass

import msgspec
import numpy as np

from llknn.editing import edit_model
from llknn_pipeline.class_names import match_classes, respelled
from llknn_pipeline.readers.names import listed
from llknn_pipeline.stages.add import free_id_of, joined_classes
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.model import ModelStore, Names


@dataclass(frozen=True)
class Edits:
    """Rows are known by their places in the training data."""

    removed: list[int]
    relabelled: list[int]
    labels: list[str]  # The new label of each of the `relabelled`.


def edit_rows(
    location: str, old_location: str, old_digest: str, edits: Edits, manifest: ModelManifest
) -> None:
    old = ModelStore.open_unchanged(old_location, old_digest)
    model, input_rows = old.load_whole()
    number_of = np.argsort(input_rows)
    given = list(dict.fromkeys(edits.labels))
    classes, of_old, _ = joined_classes(old.classes, given)
    index_of = dict(zip(given, match_classes(respelled(given, old.classes), classes), strict=True))
    old_labels, labels = of_old[model.labels], of_old[model.labels]
    labels[number_of[edits.relabelled]] = [index_of[name] for name in edits.labels]
    edited = edit_model(model, number_of[edits.removed], labels)

    kept_classes = [classes[index] for index in edited.kept_classes]
    n_relabelled = np.count_nonzero(labels != old_labels)
    notes = [f"{len(edits.removed):,} rows removed, and {n_relabelled:,} relabelled"]
    if new := [name for name in kept_classes if name not in old.classes]:
        notes.append(f"new classes: {listed(new)}")
    if n_gone := len(set(old.classes) - set(kept_classes)):  # Their names would tell of the rows.
        notes.append(f"classes left with no row: {n_gone:,}")
    if old.partition:
        notes.append("it is no longer partitioned, so each worker must hold it whole")
    kept = input_rows[edited.kept_rows]
    ids = old.ids_of(np.arange(old.n_rows))
    names = Names(kept_classes, ids[kept], old.form, old.texts_if_held(kept))
    manifest = msgspec.structs.replace(manifest, notes=notes, first_free_id=free_id_of(old, ids))
    ModelStore.write(location, edited.model, names, manifest)
