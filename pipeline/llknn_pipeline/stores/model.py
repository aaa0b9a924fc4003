"""The model store: all that `predict` needs."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np

from llknn.estimators.ids import joined_ids
from llknn.held_out import NO_GROUP
from llknn.model import FittedPoint, Model, Origin, Space
from llknn.partitioned.cached_rows import LEAST_CACHE_BYTES
from llknn.partitioned.layout import DIGEST, GROUP, INPUT_ROW, LABEL
from llknn.partitioned.model import PartitionedModel
from llknn.preprocessing.columns import ColumnEncoding
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.preprocessing.sparse_scaling import SparseScaling
from llknn.preprocessing.warp import Warp
from llknn.search.cells import Cells
from llknn.settings import AskedSettings
from llknn.training_rows import SearchableRows, TrainingRows
from llknn_pipeline.errors import RunError
from llknn_pipeline.form import Form
from llknn_pipeline.stores.codebooks import put_codebook, read_form
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.parts import Cache, Parts
from llknn_pipeline.stores.sparse_matrix import put_rows, read_rows
from llknn_pipeline.stores.store import Store, open_store, write_group
from llknn_pipeline.stores.texts import TEXTS, put_held_texts

_AUDIT_SPACE = "for_audit"
_Arrays = Mapping[str, tuple[str, ...]]  # Their names, and those of their dimensions.
_STEP_ARRAYS: _Arrays = {
    **dict.fromkeys(("lower", "upper", "offset", "spread"), ("column",)),
    "matrix": ("column", "component"),
}
_WARP_ARRAYS: _Arrays = dict.fromkeys(("knots", "heights"), ("column", "knot"))
_ENCODING_ARRAYS: _Arrays = {
    "fills": ("raw_column",),
    "indicator_columns": ("indicator",),
    "indicator_codes": ("indicator",),
}
_SPARSE_ARRAYS: _Arrays = dict.fromkeys(("slots", "weights", "shares", "means"), ("raw_column",))
_SMALL_CACHE = Cache(LEAST_CACHE_BYTES, threads=1)
_ID_ARRAYS_KEPT = 16

# A process loads each model once. It keeps those that tasks are using, and the last two.
_loaded: "weakref.WeakValueDictionary[object, Model]" = weakref.WeakValueDictionary()
_recent: deque[Model] = deque(maxlen=2)
_loading = threading.Lock()


class _Steps(msgspec.Struct):
    """The fields of a `Preprocessor` that are no arrays."""

    shift: float
    power: float
    unit_rows: bool
    lift: float | None
    in_float64: bool = False
    sparse_scale: str | None = None


class Partition(msgspec.Struct):
    """What a partitioned model's description has besides."""

    id_starts: list[int] = []  # The first row of each array of ids, and of texts.
    first_free_id: int = 0  # Above every id that is a number.
    has_zero_row: bool = False


class _Description(msgspec.Struct):
    """All of a model that is no array. Format 1 had only the fields without a default."""

    form: dict[str, Any]  # `Form.to_json`
    steps: _Steps
    points: list[FittedPoint] = msgspec.field(name="heads")
    n_fitted: int | None = None
    n_calibrated: int | None = None
    asked: AskedSettings | None = None
    audit_steps: _Steps | None = None
    partition: Partition | None = None

    @classmethod
    def of(cls, model: Model, form: Form, steps: _Steps) -> "_Description":
        origin = model.origin
        facts = origin.n_fitted, origin.n_calibrated, origin.asked
        return cls(form.to_json(), steps, list(model.points), *facts)


@dataclass(frozen=True)
class Names:
    """What ties a model, which knows only numbers, to the user's data."""

    classes: list[str]
    ids: np.ndarray
    form: Form
    texts: np.ndarray | None = None


class ModelStore:
    def __init__(self, store: Store[ModelManifest]) -> None:
        self.store, self.location = store, store.location
        self.digest, self.sources = store.manifest.digest, store.manifest.sources
        self.n_rows, self.width = store.manifest.shape

    @classmethod
    def open(cls, location: str) -> "ModelStore":
        return cls(open_store(location, ModelManifest))

    @classmethod
    def open_unchanged(cls, location: str, digest: str) -> "ModelStore":
        """For tasks, which must not go on with a model that was replaced under them."""
        stored = cls.open(location)
        if stored.digest != digest:
            raise RunError(f"the model at {location} was replaced while it was in use")
        return stored

    @classmethod
    def write(cls, location: str, model: Model, names: Names, manifest: ModelManifest) -> None:
        """The `manifest`, completed here, comes last, so that the store never looks done early."""
        store = Store(location, msgspec.structs.replace(manifest))
        steps = _write_space(store, "", Space(model.preprocessor, model.rows_in_memory))
        description = _Description.of(model, names.form, steps)
        if model.audit_space:
            write_group(f"{location}/{_AUDIT_SPACE}")
            description.audit_steps = _write_space(store, f"{_AUDIT_SPACE}/", model.audit_space)
        if model.origin.raw_rows is not None:
            put_rows(store, "raw_rows", model.origin.raw_rows, ("row", "raw_column"))
        if model.groups is not None:
            store.put("group_digests", model.groups, ("row",))
        store.put("labels", model.labels.astype(np.int32), ("row",))
        store.put("row_digests", model.digests, ("row",))
        store.put("ids", names.ids, ("row",))
        if names.texts is not None:
            put_held_texts(store, names.texts)
        store.put("classes", np.array(names.classes, object), ("class",))
        _finish(store, model, description, names.form)
        with _loading:
            _remember(store.manifest.digest, model.on("cpu"))

    @classmethod
    def write_partitioned(
        cls, store: Store[ModelManifest], model: Model, form: Form, partition: Partition
    ) -> None:
        """Complete a store that holds the parts and their layout."""
        description = _Description.of(model, form, _write_steps(store, "", model.preprocessor))
        description.partition = partition
        _finish(store, model, description, form)

    @cached_property
    def _description(self) -> _Description:
        return msgspec.convert(self.store.read_json("description"), _Description)

    @cached_property
    def form(self) -> Form:
        return read_form(self.store, self._description.form)

    @property
    def points(self) -> list[FittedPoint]:
        return self._description.points

    @property
    def asked(self) -> AskedSettings | None:
        return self._description.asked

    @cached_property
    def classes(self) -> list[str]:
        return self.store.read("classes").tolist()

    @property
    def partition(self) -> Partition | None:
        return self._description.partition

    @property
    def has_audit_space(self) -> bool:
        return self._description.audit_steps is not None

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.store)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return _read_steps(self.store, "", self._description.steps)

    @property
    def origin(self) -> Origin:
        """But for its raw rows."""
        described = self._description
        n_fitted, n_calibrated = described.n_fitted, described.n_calibrated
        return Origin(n_fitted or self.n_rows, n_calibrated or self.n_rows, described.asked)

    def ids_of(self, input_rows: np.ndarray) -> np.ndarray:
        """By the rows' places in the training data."""
        if self.partition is None:
            return self._ids("ids")[input_rows]
        starts = self.partition.id_starts
        array_of = np.searchsorted(starts, input_rows, side="right") - 1
        found = [
            self._ids(f"ids/{array}")[input_rows[array_of == array] - starts[array]]
            for array in np.unique(array_of)
        ]
        return joined_ids(found)[np.argsort(np.argsort(array_of, kind="stable"))]

    @property
    def holds_texts(self) -> bool:
        return self.store.has(TEXTS) or self.store.has(f"{TEXTS}/0")

    def texts_of(self, input_rows: np.ndarray) -> np.ndarray:
        """By the rows' places in the training data. Only the chunks that hold them are read."""
        distinct, places = np.unique(input_rows, return_inverse=True)
        starts = self.partition.id_starts if self.partition else [0]
        found: list[np.ndarray] = [np.empty(0, np.dtypes.StringDType())]
        for array, rows in enumerate(np.split(distinct, np.searchsorted(distinct, starts[1:]))):
            if len(rows):
                name = f"{TEXTS}/{array}" if self.partition else TEXTS
                found.append(self.store.read(name, rows - starts[array]))
        return np.concatenate(found)[places]

    def texts_if_held(self, input_rows: np.ndarray) -> np.ndarray | None:
        return self.texts_of(input_rows) if self.holds_texts else None

    @cached_property
    def _ids(self) -> Callable[[str], np.ndarray]:
        return lru_cache(_ID_ARRAYS_KEPT)(self.store.read)

    def has_families(self) -> bool:
        """Whether it has groups, or identical rows."""
        digests = self.store.read("row_digests")
        return self.store.has("group_digests") or len(np.unique(digests)) < len(digests)

    def load(self, cache: Cache | None = _SMALL_CACHE) -> Model:
        """A partitioned model is read through the `cache`, or with None whole, as any other."""
        with _loading:
            if self.partition is None:
                return _remember(self.digest, _loaded.get(self.digest) or self._read())
            key = self.digest, self.location, cache
            if (model := _loaded.get(key)) is None:
                _recent.clear()  # This one may need all the memory that there is.
                model = partitioned_model(self.parts, cache, self.preprocessor, self.partition)
                _loaded[key] = model = replace(model, points=self.points, origin=self.origin)
            # A cache ends with its last task, or it would crowd out the process's next job.
            return model if cache else _remember(key, model)

    def load_whole(self) -> tuple[Model, np.ndarray]:
        """A model that needs its store no more, and its rows' places in the training data."""
        model = self.load(cache=None)
        if self.partition is None:
            return model, np.arange(self.n_rows)
        keys = self.parts.all_keys
        digests, groups = keys.view(np.uint64).T[[DIGEST, GROUP]]
        plain = Model(
            model.preprocessor,
            model.rows,
            model.labels,
            model.n_classes,
            model.points,
            digests=digests,
            groups=None if (groups == NO_GROUP).all() else groups,
            origin=model.origin,
        )
        return plain, keys[:, INPUT_ROW]

    def _read(self) -> Model:
        store, described = self.store, self._description
        space, audit_space = _read_space(store, "", described.steps), None
        if described.audit_steps:
            audit_space = _read_space(store, f"{_AUDIT_SPACE}/", described.audit_steps)
        raw_rows = read_rows(store, "raw_rows") if store.has("raw_rows") else None
        origin = replace(self.origin, raw_rows=raw_rows)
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


def partitioned_model(
    parts: Parts, cache: Cache | None, preprocessor: Preprocessor, partition: Partition
) -> PartitionedModel:
    """Without its points."""
    rows: SearchableRows
    if cache is None:
        rows, labels = parts.all_rows(), parts.all_keys[:, LABEL].astype(np.int32)
        keys: Callable[[np.ndarray], np.ndarray] = parts.all_keys.__getitem__
    else:
        rows = cached = parts.through(cache)
        labels, keys = cached.labels, cached.keys
    return PartitionedModel(
        preprocessor,
        rows,
        labels,
        n_classes=len(parts.class_sizes),
        sizes_of_classes=parts.class_sizes,
        has_zero_row=partition.has_zero_row,
        keys=keys,
    )


def _finish(
    store: Store[ModelManifest], model: Model, description: _Description, form: Form
) -> None:
    if form.codebook:
        put_codebook(store, form.codebook)
    store.put_json("description", description)
    store.manifest.shape = len(model.rows), model.rows.width
    store.finish()


def _write_steps(store: Store, prefix: str, preprocessor: Preprocessor) -> _Steps:
    """Store its arrays, and return the rest."""
    for holder, arrays in (
        (preprocessor, _STEP_ARRAYS),
        (preprocessor.encoding, _ENCODING_ARRAYS),
        (preprocessor.warp, _WARP_ARRAYS),
        (preprocessor.sparse, _SPARSE_ARRAYS),
    ):
        for name, dimensions in arrays.items():
            if (values := getattr(holder, name, None)) is not None:
                store.put(prefix + name, values, dimensions)
    steps = msgspec.convert(preprocessor, _Steps, from_attributes=True)
    steps.sparse_scale = preprocessor.sparse.scale if preprocessor.sparse else None
    return steps


def _read_steps(store: Store, prefix: str, steps: _Steps) -> Preprocessor:
    arrays: dict = {name: _read_if_there(store, prefix + name) for name in _STEP_ARRAYS}
    if store.has(f"{prefix}fills"):
        arrays["encoding"] = ColumnEncoding(*(store.read(prefix + n) for n in _ENCODING_ARRAYS))
    if store.has(f"{prefix}knots"):
        arrays["warp"] = Warp(*(store.read(prefix + name) for name in _WARP_ARRAYS))
    plain = msgspec.structs.asdict(steps)
    if scale := plain.pop("sparse_scale"):
        arrays["sparse"] = SparseScaling(scale, *(store.read(prefix + n) for n in _SPARSE_ARRAYS))
    return Preprocessor(**plain, **arrays)


def _write_space(store: Store, prefix: str, space: Space) -> _Steps:
    rows, shape = space.rows, (len(space.rows), space.rows.width)
    store.put_in_parts(f"{prefix}rows", rows.scan, shape, np.dtype("f4"), ("row", "dimension"))
    if rows.cells:
        store.put(f"{prefix}centres", rows.cells.centres, ("cell", "dimension"))
        store.put(f"{prefix}row_cells", rows.cells.of_row, ("row",))
    return _write_steps(store, prefix, space.preprocessor)


def _read_space(store: Store, prefix: str, steps: _Steps) -> Space:
    preprocessor, cells = _read_steps(store, prefix, steps), None
    if store.has(f"{prefix}centres"):
        cells = Cells(store.read(f"{prefix}centres"), store.read(f"{prefix}row_cells"))
    return Space(preprocessor, TrainingRows(store.read(f"{prefix}rows"), cells))


def _remember(key: object, model: Model) -> Model:
    _loaded[key] = model
    if model not in _recent:
        _recent.append(model)
    return model


def load_model(location: str, digest: str, cache: Cache | None = _SMALL_CACHE) -> Model:
    return ModelStore.open_unchanged(location, digest).load(cache)
