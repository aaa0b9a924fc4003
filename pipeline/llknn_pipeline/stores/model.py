"""The model store: all that `predict` needs."""

import threading
import weakref
from collections import deque
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from llknn.calibration import Calibration
from llknn.model import Head, Model, Origin, Space
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.settings import Settings
from llknn.solvers.plan import Plan
from llknn_pipeline.errors import RunError
from llknn_pipeline.form import Form
from llknn_pipeline.stores.store import Store, write_group

KIND = "model"
_AUDIT_SPACE = "before_mfa"
_STEP_ARRAYS = {"offset": ("column",), "spread": ("column",), "matrix": ("column", "component")}

# A process loads each model once. It keeps those that tasks are using, and the last two.
_loaded: "weakref.WeakValueDictionary[str, Model]" = weakref.WeakValueDictionary()
_recent: deque[Model] = deque(maxlen=2)
_loading = threading.Lock()


class ModelStore:
    def __init__(self, store: Store) -> None:
        self.store, self.location = store, store.location
        self.digest: str = store.manifest["digest"]
        self.n_rows, self.width = store.manifest["shape"]
        self.sources: list[str] = store.manifest.get("sources", [])

    @classmethod
    def open(cls, location: str) -> "ModelStore":
        return cls(Store.open(location, KIND))

    @classmethod
    def write(
        cls,
        store: Store,
        model: Model,
        classes: list[str],
        ids: np.ndarray,
        form: Form,
        **fields: Any,
    ) -> "ModelStore":
        description: dict[str, Any] = {
            "form": form.to_json(),
            "steps": _write_space(store, "", Space(model.preprocessor, model.rows)),
            "heads": [asdict(head) for head in model.heads],
            "n_fitted": model.origin.n_fitted,
            "n_calibrated": model.origin.n_calibrated,
            "asked": model.origin.asked and model.origin.asked.as_dict(),
        }
        if model.audit_space:
            write_group(f"{store.location}/{_AUDIT_SPACE}")
            description["audit_steps"] = _write_space(store, f"{_AUDIT_SPACE}/", model.audit_space)
        if model.origin.raw_rows is not None:
            store.put("raw_rows", model.origin.raw_rows, ("row", "column"))
        if model.groups is not None:
            store.put("group_digests", model.groups, ("row",))
        store.put("labels", model.labels.astype(np.int32), ("row",))
        store.put("row_digests", model.digests, ("row",))
        store.put("ids", ids, ("row",))
        store.put("classes", np.array(classes, object), ("class",))
        store.put_json("description", description)
        store.finish(shape=model.rows.shape, **fields)
        written = cls(store)
        with _loading:
            _remember(written.digest, model.on("cpu"))
        return written

    @cached_property
    def _description(self) -> dict[str, Any]:
        return self.store.read_json("description")

    @cached_property
    def form(self) -> Form:
        return Form.from_json(self._description["form"])

    @cached_property
    def heads(self) -> list[Head]:
        return [
            Head(
                Settings.of(head["settings"]),
                Plan(**head["plan"]),
                {rule: Calibration(**fitted) for rule, fitted in head["calibrations"].items()},
            )
            for head in self._description["heads"]
        ]

    @cached_property
    def classes(self) -> list[str]:
        return self.store.read("classes").tolist()

    @cached_property
    def ids(self) -> np.ndarray:
        return self.store.read("ids")

    def load(self) -> Model:
        with _loading:
            return _remember(self.digest, _loaded.get(self.digest) or self._read())

    def has_families(self) -> bool:
        """Whether it has groups, or identical rows."""
        digests = self.store.read("row_digests")
        return self.store.has("group_digests") or len(np.unique(digests)) < len(digests)

    @cached_property
    def asked(self) -> Settings | None:
        """Its settings before `auto` was resolved, which format 1 did not keep."""
        asked = self._description.get("asked")
        return Settings.of(asked) if asked else None

    def _read(self) -> Model:
        store, described = self.store, self._description
        space = _read_space(store, "", described["steps"])
        origin = Origin(
            described.get("n_fitted", self.n_rows),
            described.get("n_calibrated", self.n_rows),
            self.asked,
            store.read("raw_rows") if store.has("raw_rows") else None,
        )
        audit_steps = described.get("audit_steps")
        return Model(
            space.preprocessor,
            space.rows,
            store.read("labels"),
            len(self.classes),
            self.heads,
            store.read("row_digests"),
            store.read("group_digests") if store.has("group_digests") else None,
            origin,
            _read_space(store, f"{_AUDIT_SPACE}/", audit_steps) if audit_steps else None,
        )


def _write_space(store: Store, prefix: str, space: Space) -> dict[str, Any]:
    """Store its arrays, and return the rest of its preprocessing."""
    steps = dict(vars(space.preprocessor))
    for name, dimensions in _STEP_ARRAYS.items():
        if (values := steps.pop(name)) is not None:
            store.put(prefix + name, values, dimensions)
    store.put(f"{prefix}rows", space.rows, ("row", "dimension"))
    return steps


def _read_space(store: Store, prefix: str, steps: dict[str, Any]) -> Space:
    arrays: dict[str, Any] = {
        name: store.read(prefix + name) for name in _STEP_ARRAYS if store.has(prefix + name)
    }
    return Space(Preprocessor(**steps, **arrays), store.read(f"{prefix}rows"))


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
