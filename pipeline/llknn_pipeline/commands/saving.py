"""`save_model` and `load_model`: one model for Python and for the command line."""

from functools import partial

import numpy as np

from llknn.errors import InputError
from llknn.estimators.classifier import LLKNNClassifier
from llknn.estimators.fitted import FittedClassifier
from llknn.estimators.frames import InputColumns
from llknn.preprocessing.table_cells import as_text
from llknn_cluster import package_versions
from llknn_pipeline.arguments import Location
from llknn_pipeline.commands.inspecting import model_info
from llknn_pipeline.commands.text_classifier import Provenance, TextClassifier
from llknn_pipeline.form import Form, positions_by_name
from llknn_pipeline.results import ModelInfo
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.claim import claim
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.model import ModelStore, Names
from llknn_pipeline.stores.request import Request
from llknn_pipeline.stores.store import read_manifest

_FLAGS = {"False": False, "True": True}


def save_model(estimator: LLKNNClassifier, location: Location) -> ModelInfo:
    """Write a fitted classifier as a model store, which every command takes.

    Parameters
    ----------
    estimator : LLKNNClassifier or LLKNNClassifierCV
        Its ids, column names, categories and labels are kept.

    location : str or path
        A new or empty folder, or an fsspec URL.

    Returns
    -------
    info : dict
        As `info` gives it.
    """
    if not isinstance(estimator, LLKNNClassifier):
        raise InputError(f"save_model takes an LLKNNClassifier, not a {type(estimator).__name__}")
    fitted, target = FittedClassifier.of(estimator), absolute(location)
    classes = as_text(fitted.classes.tolist())
    if len(set(classes) - {""}) < len(classes):
        raise InputError("a stored model's labels cannot be blank, or differ only in their padding")
    known = fitted.provenance if isinstance(fitted.provenance, Provenance) else None
    form = known.form if known else _form_of(fitted)
    # No command asks for a fit with no settings, so none takes this store for its own result.
    request = Request(task="fit")
    manifest = ModelManifest(
        request=request,
        identity=fingerprint(request),
        versions=package_versions(),
        notes=[f"{len(fitted.ids):,} rows x {form.width:,} features, saved from Python"],
        sources=known.sources if known else [],
    )
    taken = InputError(f"{target} holds a store already; remove it, or give another location")
    if read_manifest(target):
        raise taken
    with claim(target, ModelManifest) as store:
        if is_ours := store.manifest.request is None:  # Else another process came first.
            names = Names(classes, fitted.ids, form, known.texts if known else None)
            ModelStore.write(target, fitted.model, names, manifest)
    if not is_ours:
        raise taken
    return model_info(target)


def load_model(location: Location) -> LLKNNClassifier:
    """A model store as a fitted classifier, which holds the training rows in memory.

    Parameters
    ----------
    location : str or path
        What `fit`, `add` or `save_model` wrote.

    Returns
    -------
    estimator : LLKNNClassifier
        It predicts as the command `predict` does, and matches a DataFrame's columns by name.
        A model of texts also takes a list of texts as `X`.
    """
    stored = ModelStore.open(absolute(location))
    form, (model, input_rows) = stored.form, stored.load_whole()
    find = partial(positions_by_name, wanted=form.columns, source="X") if form.columns else None
    columns = InputColumns(
        categorical=form.categorical, in_float64=form.in_float64, is_rounded=True, find=find
    )
    # A store has text that spells numbers in their order, and scikit-learn expects it sorted.
    classes, places = np.unique(_as_labels(stored.classes, form.label_kind), return_inverse=True)
    estimator = FittedClassifier(
        model.with_classes_at(places),
        classes,
        stored.ids_of(input_rows),
        form.width,
        form.columns,
        columns,
        Provenance(form, stored.sources, stored.texts_if_held(input_rows)),
    ).estimator()
    return estimator if form.text_column is None else TextClassifier.of(estimator)


def _form_of(fitted: FittedClassifier) -> Form:
    columns, names = fitted.columns, fitted.column_names or ()
    used = tuple(name for at, name in enumerate(names) if at not in columns.left_out)
    return Form(
        fitted.n_columns - len(columns.left_out),
        columns=used or None,
        left_out=tuple(name for at, name in enumerate(names) if at in columns.left_out),
        in_float64=columns.in_float64,
        categorical=columns.categorical,
        takes_gaps=True,
        label_kind=np.array(fitted.classes.tolist()).dtype.kind,
    )


def _as_labels(classes: list[str], kind: str | None) -> np.ndarray:
    """Of the `kind` that they were saved from. A file's are integers if all are written as such."""
    if kind == "b" and set(classes) <= _FLAGS.keys():
        return np.array([_FLAGS[name] for name in classes])
    if kind != "U" and all(map(_is_plain_integer, classes)):
        return np.array(list(map(int, classes)), np.float64 if kind == "f" else np.int64)
    return np.array(classes)


def _is_plain_integer(name: str) -> bool:
    """`007` is not, as it would not come back the same."""
    return name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name
