"""The model store: all that `predict` needs."""

import threading
import weakref
from collections import deque
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from llknn.calibration import Calibration
from llknn.model import Head, Model
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.settings import Settings
from llknn.solvers.plan import Plan
from llknn_pipeline.errors import RunError
from llknn_pipeline.stores.form import Form
from llknn_pipeline.stores.store import Store

KIND = "model"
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
        steps = dict(vars(model.preprocessor))
        for name, dimensions in _STEP_ARRAYS.items():
            if (values := steps.pop(name)) is not None:
                store.put(name, values, dimensions)
        store.put("rows", model.rows, ("row", "dimension"))
        store.put("labels", model.labels.astype(np.int32), ("row",))
        store.put("row_digests", model.digests, ("row",))
        store.put("ids", ids, ("row",))
        store.put("classes", np.array(classes, object), ("class",))
        heads = [asdict(head) for head in model.heads]
        store.put_json("description", {"form": form.to_json(), "steps": steps, "heads": heads})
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

    def _read(self) -> Model:
        read = self.store.read
        arrays: dict[str, Any] = {name: read(name) for name in _STEP_ARRAYS if self.store.has(name)}
        steps = Preprocessor(**self._description["steps"], **arrays)
        n_classes = len(self.classes)
        return Model(
            steps, read("rows"), read("labels"), n_classes, self.heads, read("row_digests")
        )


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
