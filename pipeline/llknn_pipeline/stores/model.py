"""The model store: all that `predict` needs."""

import threading
import weakref
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from llknn.model import FittedPoint, Model, Origin, Space
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.search.cells import Cells
from llknn.settings import AskedSettings
from llknn.training_rows import TrainingRows
from llknn_pipeline.errors import RunError
from llknn_pipeline.form import Form
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.store import Store, open_store, write_group

_AUDIT_SPACE = "before_mfa"
_STEP_ARRAYS = {"offset": ("column",), "spread": ("column",), "matrix": ("column", "component")}

# A process loads each model once. It keeps those that tasks are using, and the last two.
_loaded: "weakref.WeakValueDictionary[str, Model]" = weakref.WeakValueDictionary()
_recent: deque[Model] = deque(maxlen=2)
_loading = threading.Lock()


class _Steps(msgspec.Struct):
    """The fields of a `Preprocessor` that are no arrays."""

    shift: float
    power: float
    unit_rows: bool
    lift: float | None
    in_float64: bool = False


class _Description(msgspec.Struct):
    """All of a model that is no array. Format 1 had only the fields without a default."""

    form: dict[str, Any]  # `Form.to_json`
    steps: _Steps
    points: list[FittedPoint] = msgspec.field(name="heads")
    n_fitted: int | None = None
    n_calibrated: int | None = None
    asked: AskedSettings | None = None
    audit_steps: _Steps | None = None


@dataclass(frozen=True)
class Names:
    """What ties a model, which knows only numbers, to the user's data."""

    classes: list[str]
    ids: np.ndarray
    form: Form


class ModelStore:
    def __init__(self, store: Store[ModelManifest]) -> None:
        self.store, self.location = store, store.location
        self.digest, self.sources = store.manifest.digest, store.manifest.sources
        self.n_rows, self.width = store.manifest.shape

    @classmethod
    def open(cls, location: str) -> "ModelStore":
        return cls(open_store(location, ModelManifest))

    @classmethod
    def write(cls, location: str, model: Model, names: Names, manifest: ModelManifest) -> None:
        """The `manifest`, completed here, comes last, so that the store never looks done early."""
        store = Store(location, msgspec.structs.replace(manifest))
        description = _Description(
            form=names.form.to_json(),
            steps=_write_space(store, "", Space(model.preprocessor, model.rows)),
            points=list(model.points),
            n_fitted=model.origin.n_fitted,
            n_calibrated=model.origin.n_calibrated,
            asked=model.origin.asked,
        )
        if model.audit_space:
            write_group(f"{location}/{_AUDIT_SPACE}")
            description.audit_steps = _write_space(store, f"{_AUDIT_SPACE}/", model.audit_space)
        if model.origin.raw_rows is not None:
            store.put("raw_rows", model.origin.raw_rows, ("row", "column"))
        if model.groups is not None:
            store.put("group_digests", model.groups, ("row",))
        store.put("labels", model.labels.astype(np.int32), ("row",))
        store.put("row_digests", model.digests, ("row",))
        store.put("ids", names.ids, ("row",))
        store.put("classes", np.array(names.classes, object), ("class",))
        store.put_json("description", description)
        store.manifest.shape = len(model.rows), model.rows.width
        store.finish()
        with _loading:
            _remember(store.manifest.digest, model.on("cpu"))

    @cached_property
    def _description(self) -> _Description:
        return msgspec.convert(self.store.read_json("description"), _Description)

    @cached_property
    def form(self) -> Form:
        return Form.from_json(self._description.form)

    @property
    def points(self) -> list[FittedPoint]:
        return self._description.points

    @property
    def asked(self) -> AskedSettings | None:
        return self._description.asked

    @cached_property
    def classes(self) -> list[str]:
        return self.store.read("classes").tolist()

    @cached_property
    def ids(self) -> np.ndarray:
        return self.store.read("ids")

    def has_families(self) -> bool:
        """Whether it has groups, or identical rows."""
        digests = self.store.read("row_digests")
        return self.store.has("group_digests") or len(np.unique(digests)) < len(digests)

    def load(self) -> Model:
        with _loading:
            return _remember(self.digest, _loaded.get(self.digest) or self._read())

    def _read(self) -> Model:
        store, described = self.store, self._description
        space, audit_space = _read_space(store, "", described.steps), None
        if described.audit_steps:
            audit_space = _read_space(store, f"{_AUDIT_SPACE}/", described.audit_steps)
        origin = Origin(
            n_fitted=described.n_fitted or self.n_rows,
            n_calibrated=described.n_calibrated or self.n_rows,
            asked=described.asked,
            raw_rows=_read_if_there(store, "raw_rows"),
        )
        return Model(
            space.preprocessor,
            space.rows,
            labels=store.read("labels"),
            n_classes=len(self.classes),
            points=described.points,
            digests=store.read("row_digests"),
            groups=_read_if_there(store, "group_digests"),
            origin=origin,
            audit_space=audit_space,
        )


def _read_if_there(store: Store, name: str) -> np.ndarray | None:
    return store.read(name) if store.has(name) else None


def _write_space(store: Store, prefix: str, space: Space) -> _Steps:
    """Store its arrays, and return the rest of its preprocessing."""
    for name, dimensions in _STEP_ARRAYS.items():
        if (values := getattr(space.preprocessor, name)) is not None:
            store.put(prefix + name, values, dimensions)
    rows, shape = space.rows, (len(space.rows), space.rows.width)
    store.put_in_parts(f"{prefix}rows", rows.scan, shape, np.dtype("f4"), ("row", "dimension"))
    if rows.cells:
        store.put(f"{prefix}centres", rows.cells.centres, ("cell", "dimension"))
        store.put(f"{prefix}row_cells", rows.cells.of_row, ("row",))
    return msgspec.convert(space.preprocessor, _Steps, from_attributes=True)


def _read_space(store: Store, prefix: str, steps: _Steps) -> Space:
    arrays: dict = {name: _read_if_there(store, prefix + name) for name in _STEP_ARRAYS}
    preprocessor = Preprocessor(**msgspec.structs.asdict(steps), **arrays)
    cells = None
    if store.has(f"{prefix}centres"):
        cells = Cells(store.read(f"{prefix}centres"), store.read(f"{prefix}row_cells"))
    return Space(preprocessor, TrainingRows(store.read(f"{prefix}rows"), cells))


def _remember(digest: str, model: Model) -> Model:
    _loaded[digest] = model
    if model not in _recent:
        _recent.append(model)
    return model


def load_model(location: str, digest: str) -> Model:
    """For tasks, which must not go on with a model that was replaced under them."""
    stored = ModelStore.open(location)
    if stored.digest != digest:
        raise RunError(f"the model at {location} was replaced while it was in use")
    return stored.load()
