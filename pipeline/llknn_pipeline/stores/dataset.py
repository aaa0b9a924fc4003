"""The dataset store: float32 features chunked by whole rows, with labels, ids and groups."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from llknn_pipeline.stores.form import Form, column_order
from llknn_pipeline.stores.store import Rows, Store, rows_per_chunk

KIND = "dataset"


class Dataset:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.location = store.location
        self.n_rows: int = store.manifest["n_rows"]
        self.n_train: int | None = store.manifest["n_train"]
        self.notes: list[str] = store.manifest["notes"]
        self.digest: str = store.manifest["digest"]
        self.form = Form.from_json(store.manifest["form"])
        self.image_folder: str | None = store.manifest.get("image_folder")
        self.has_labels = store.has("labels")
        self.has_ids = store.has("ids")
        self.has_groups = store.has("groups")

    @classmethod
    def open(cls, location: str) -> "Dataset":
        return cls(Store.open(location, KIND))

    @cached_property
    def classes(self) -> list[str]:
        """Class names as the user spelled them; in numeric order if all are numbers."""
        return self.store.read("classes").tolist()

    def features(self, rows: Rows = slice(None)) -> np.ndarray:
        return self.store.read("features", rows)

    def feature_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The features of `rows` (ascending), one stored chunk at a time."""
        chunk = rows // rows_per_chunk(4 * self.form.width)
        for part in np.split(rows, np.flatnonzero(np.diff(chunk)) + 1):
            yield self.features(slice(part[0], part[-1] + 1))[part - part[0]]

    def blocks_like(self, form: Form, rows: np.ndarray) -> Iterator[np.ndarray]:
        """`feature_blocks`, with the columns in the order of the training data's `form`."""
        order = column_order(self.form, form, self.location)
        return (block if order is None else block[:, order] for block in self.feature_blocks(rows))

    def labels(self, rows: Rows = slice(None)) -> np.ndarray:
        """Indices into `classes`."""
        return self.store.read("labels", rows)

    def ids(self, rows: Rows = slice(None)) -> np.ndarray:
        """Text ids, or integer row numbers where the data has none."""
        if self.has_ids:
            return self.store.read("ids", rows)
        return np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows

    def groups(self) -> np.ndarray:
        return self.store.read("groups")


class DatasetWriter:
    """Fills a claimed, empty store from blocks of any length."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending: list[np.ndarray] = []
        self._n_written = 0
        self._text: dict[str, list[str]] = {"labels": [], "ids": [], "groups": []}

    def append(
        self,
        features: np.ndarray,
        labels: Sequence[str] = (),
        ids: Sequence[str] = (),
        groups: Sequence[str] = (),
    ) -> None:
        self._pending.append(_by_rows(features))
        for name, values in (("labels", labels), ("ids", ids), ("groups", groups)):
            self._text[name].extend(values)
        self._flush(last=False)

    def finish(
        self, form: Form, notes: list[str], n_train: int | None = None, **fields: Any
    ) -> Dataset:
        self._flush(last=True)
        if labels := self._text.pop("labels"):
            if n_train:
                labels[n_train:] = _respelled(labels[n_train:], sorted(set(labels[:n_train])))
            classes = sort_classes(set(labels))
            index = {name: number for number, name in enumerate(classes)}
            self._store.put("labels", np.array([index[name] for name in labels], "i4"), ("row",))
            self._store.put("classes", np.array(classes, object), ("class",))
        for name, values in self._text.items():
            if values:
                self._store.put(name, np.array(values, object), ("row",))
        self._store.finish(
            n_rows=self._n_written, n_train=n_train, form=form.to_json(), notes=notes, **fields
        )
        return Dataset(self._store)

    def _flush(self, *, last: bool) -> None:
        n_pending, width = sum(map(len, self._pending)), self._pending[0].shape[1]
        chunk_rows = rows_per_chunk(4 * width)
        n_ready = n_pending if last else n_pending - n_pending % chunk_rows
        if n_ready:
            filled = [part for part in self._pending if len(part)]
            rows = filled[0] if len(filled) == 1 else np.concatenate(filled)
            total = self._n_written + n_ready
            self._store.declare(
                "features", (total, width), "f4", ("row", "column"), min(chunk_rows, total)
            )
            self._store.write("features", self._n_written, rows[:n_ready])
            self._pending, self._n_written = [rows[n_ready:]], total


def _by_rows(features: np.ndarray) -> np.ndarray:
    """In row-major order. Columns a power of two apart evict each other as they are transposed."""
    if features.strides[0] >= features.strides[1]:
        return features
    n_rows, width = features.shape
    spaced = np.empty((width, n_rows | 16), features.dtype)[:, :n_rows].T
    spaced[:] = features
    return np.ascontiguousarray(spaced)


def sort_classes(names: set[str]) -> list[str]:
    """The order that `numpy.unique` gives the same labels in Python, so that ties fall alike."""
    try:
        return sorted(names, key=lambda name: (float(name), name))
    except ValueError:
        return sorted(names)


def match_classes(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """For each name its index in `known`, or -1.

    A number also matches its one other spelling there: `1` matches `1.0` or `+1`, and `7`
    matches `007`, whose zeros a spreadsheet drops.
    """
    index = {name: number for number, name in enumerate(known)}
    by_value: dict[object, int] = {}
    for number, name in enumerate(known):
        by_value[class_value(name)] = -1 if class_value(name) in by_value else number
    used = {index[name] for name in names if name in index}
    matched = [by_value.get(class_value(name), -1) for name in names]
    found = [
        index.get(name, -1 if number in used else number)
        for name, number in zip(names, matched, strict=True)
    ]
    return np.array(found, np.int32)


def _respelled(labels: list[str], known: list[str]) -> list[str]:
    names = sorted(set(labels))
    found = zip(names, match_classes(names, known), strict=True)
    spelling = {name: known[at] if at >= 0 else name for name, at in found}
    return [spelling[name] for name in labels]


def class_value(name: str) -> object:
    """What two spellings of one label share."""
    if re.fullmatch(r"[+-]?\d+(\.\d*)?([eE][+-]?\d{1,3})?", name):
        return Decimal(name)
    return unicodedata.normalize("NFC", name)
