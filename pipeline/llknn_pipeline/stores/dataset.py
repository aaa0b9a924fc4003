"""The dataset store: dense or sparse features, with labels, ids and groups."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from llknn.parallel import batches
from llknn.raw_rows import RawRows, dense_blocks, in_order
from llknn.training_set import text_digests
from llknn_pipeline.chunking import rows_per_chunk
from llknn_pipeline.class_names import respelled, sort_classes
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.stores.arrays import ChunkCodec, array_metadata
from llknn_pipeline.stores.codebooks import put_codebook, read_form
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.request import DataIdentity
from llknn_pipeline.stores.sparse_matrix import SparseReader, SparseWriter, holds_sparse, read_rows
from llknn_pipeline.stores.store import Rows, Store, open_store, write_group
from llknn_pipeline.stores.text_columns import RepeatedText, SpooledText
from llknn_pipeline.stores.texts import TEXTS, put_texts

CUT_SHORT = "cut_short"
_KEPT, _IMAGE_PATHS, _FEATURE_ROWS = "kept", "image_paths", "feature_rows"


class Dataset:
    def __init__(self, store: Store[DatasetManifest]) -> None:
        self.store, self.location, manifest = store, store.location, store.manifest
        self.n_rows, self.n_train = manifest.n_rows, manifest.n_train
        self.notes, self.digest = manifest.notes, manifest.digest
        # A model that is fitted on it now fills gaps, however old the store is.
        self.form = replace(read_form(store, manifest.form), takes_gaps=True)
        self.image_folder = manifest.image_folder
        self.has_labels = store.has("labels")
        self.has_ids = store.has("ids")
        # Where rows were left out, the others' numbers in the source are stored as their ids.
        self.has_own_ids = self.has_ids and not manifest.ids_are_row_numbers
        self.has_groups = store.has("groups")
        self.has_texts = store.has(TEXTS)
        # One split's store may have features only for the rows that the split uses.
        self.is_partial = store.has(_FEATURE_ROWS)

    @classmethod
    def open(cls, location: str) -> "Dataset":
        return cls(open_store(location, DatasetManifest))

    def identity(self) -> DataIdentity:
        return DataIdentity(self.digest, fingerprint([self.form.identity(), self.n_train]))

    @cached_property
    def classes(self) -> list[str]:
        """Class names as the user spelled them; in numeric order if all are numbers."""
        return self.store.read("classes").tolist()

    def training_row_numbers(self) -> np.ndarray:
        """All, or the training part of data that holds both splits."""
        return np.arange(self.n_train or self.n_rows)

    def test_row_numbers(self) -> np.ndarray:
        return np.arange(self.n_train or 0, self.n_rows)

    def features(self, rows: Rows = slice(None)) -> RawRows:
        return read_rows(self.store, "features", self._places_of(rows))

    def _places_of(self, rows: Rows) -> Rows:
        """Within the array of features."""
        if not self.is_partial:
            return rows
        wanted = np.arange(self.n_rows)[rows]
        places = np.searchsorted(self._feature_rows, wanted)
        assert np.array_equal(self._feature_rows[places], wanted)
        return places

    @cached_property
    def _feature_rows(self) -> np.ndarray:
        return self.store.read(_FEATURE_ROWS)

    def feature_blocks(self, rows: np.ndarray) -> Iterator[RawRows]:
        """The features of `rows` (ascending), one stored chunk at a time."""
        if holds_sparse(self.store, "features"):
            yield from SparseReader(self.store, "features").blocks(rows)
            return
        places = np.asarray(self._places_of(rows))
        chunk = places // rows_per_chunk(4 * self.form.width)
        for part in np.split(places, np.flatnonzero(np.diff(chunk)) + 1) if len(rows) else []:
            yield self.store.read("features", part)

    def blocks_like(self, form: Form, rows: np.ndarray) -> Iterator[RawRows]:
        """`feature_blocks`, with the columns in the order of the training data's `form`."""
        order = column_order(self.form, form, self.location)
        return (in_order(block, order) for block in self.feature_blocks(rows))

    def labels(self, rows: Rows = slice(None)) -> np.ndarray:
        """Indices into `classes`."""
        return self.store.read("labels", rows)

    def ids(self, rows: Rows = slice(None)) -> np.ndarray:
        """Text ids, or integer row numbers where the data has none."""
        if self.has_ids:
            ids = self.store.read("ids", rows)
            return ids if self.has_own_ids else ids.astype(np.int64)
        return np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows

    def groups(self, rows: Rows = slice(None)) -> np.ndarray:
        return self.store.read("groups", rows)

    def image_paths(self, rows: Rows = slice(None)) -> np.ndarray:
        """Below `image_folder`. Only data whose features need a codebook has them."""
        return self.store.read(_IMAGE_PATHS, rows)

    def texts(self, rows: Rows = slice(None)) -> np.ndarray:
        return self.store.read(TEXTS, rows)

    def count_cut_short(self, rows: Rows = slice(None)) -> int:
        """Of these rows' texts, those that were longer than the network reads."""
        return int(self.store.read(CUT_SHORT, rows).sum())

    def kept_columns(self, rows: Rows = slice(None)) -> dict[str, np.ndarray]:
        """The input's columns that `--keep-columns` named, as text."""
        names = enumerate(self.form.kept_columns)
        return {name: self.store.read(f"{_KEPT}/{at}", rows) for at, name in names}

    def group_digests(self, rows: Rows) -> np.ndarray | None:
        return text_digests(self.groups(rows).tolist()) if self.has_groups else None


class DatasetWriter:
    """Fills a claimed, empty store from blocks of any length."""

    def __init__(self, store: Store[DatasetManifest]) -> None:
        self._store = store
        self._pending: list[np.ndarray] = []
        self._n_written = 0
        self._sparse: SparseWriter | None = None  # If the first rows are sparse.
        self._repeated: dict[str, RepeatedText] = {}  # Labels and groups.
        self._ids: SpooledText | None = None
        self._kept: defaultdict[int, SpooledText] = defaultdict(SpooledText)
        self._file_digests: list[np.ndarray] = []  # Or those of the texts.
        self._texts, self._n_characters = SpooledText(), 0
        self._image_paths: list[str] = []

    def append(
        self,
        features: RawRows,
        file_digests: np.ndarray | None = None,
        kept: Sequence[Sequence[str]] = (),
        texts: Sequence[str] | None = None,
        image_paths: Sequence[str] | None = None,
        **text: Sequence[str],
    ) -> None:
        """`text` holds the rows' "labels", "ids" and "groups", where they have them.

        Rows with `texts` to embed have no columns yet. Their features are appended later.
        """
        if (ids := text.pop("ids", None)) is not None:
            self._ids = self._ids or SpooledText()
            self._ids.extend(ids)
        for name, values in text.items():
            self._repeated.setdefault(name, RepeatedText()).extend(values)
        for at, cells in enumerate(kept):
            self._kept[at].extend(cells)
        if file_digests is not None:
            self._file_digests.append(file_digests)
        self._image_paths += image_paths or ()
        if texts is not None:
            self._texts.extend(texts)
            self._n_characters += sum(map(len, texts))
            self._file_digests.append(text_digests(texts))
        if all(features.shape):
            self._append_features(features)

    def _append_features(self, features: RawRows) -> None:
        if not (self._n_written or self._pending or isinstance(features, np.ndarray)):
            self._sparse = SparseWriter(self._store, "features", features.shape[1], features.dtype)
        if self._sparse:
            self._sparse.append(features)
            self._n_written += len(features)
            return
        for block in dense_blocks([features]):
            self._pending.append(_by_rows(block))
            self._flush(block.shape[1], last=False)

    def store_texts(self) -> np.ndarray:
        """Write all the texts now, for the tasks that embed them. Returns the digest of each."""
        digests = np.concatenate([np.empty(0, np.uint64), *self._file_digests])
        put_texts(self._store, self._texts.scan, len(digests), self._n_characters)
        return digests

    def store_cut_short(self, is_cut: np.ndarray) -> None:
        self._store.put(CUT_SHORT, is_cut, ("row",))

    def drop_labels(self) -> None:
        self._repeated.pop("labels", None)

    def finish(self, form: Form, notes: list[str], n_train: int | None = None) -> Dataset:
        """Write the rest, and last the store's manifest, with whatever the caller has set in it."""
        form = replace(form, non_zeros=self._finish_features(form))
        if "labels" in self._repeated and self._n_written:
            classes, labels = _as_classes(*self._repeated["labels"].collected(), n_train)
            self._store.put("labels", labels, ("row",))
            self._store.put("classes", np.array(classes, object), ("class",))
        text, shape = np.dtypes.StringDType(), (self._n_written,)
        if self._ids:
            self._store.put_in_parts("ids", self._ids.scan, shape, text, ("row",))
        if form.kept_columns:
            write_group(f"{self._store.location}/{_KEPT}")
        for at in range(len(form.kept_columns)):
            self._store.put_in_parts(f"{_KEPT}/{at}", self._kept[at].scan, shape, text, ("row",))
        if "groups" in self._repeated:
            names, indices = self._repeated["groups"].collected()
            named = np.array(names, text)
            self._store.put_in_parts(
                "groups",
                lambda n: (named[part] for part in batches(indices, n)),
                shape,
                text,
                ("row",),
            )
        # Images that give the same features are the same data, whatever their files' bytes.
        digest = fingerprint(self._store.digests)
        if self._file_digests:
            self._store.put("file_digests", np.concatenate(self._file_digests), ("row",))
        if self._image_paths:
            self._store.put(_IMAGE_PATHS, np.array(self._image_paths, text), ("row",))
        manifest = self._store.manifest
        manifest.n_rows, manifest.n_train, manifest.notes = self._n_written, n_train, notes
        return self._conclude(form, digest)

    def finish_as_part_of(self, data: Dataset, rows: np.ndarray, form: Form) -> Dataset:
        """With all that `data` says of its rows. The features were appended for these `rows`."""
        self._finish_features(form)
        if len(rows) < data.n_rows:
            self._store.put(_FEATURE_ROWS, rows, ("feature_row",))
        for name in ("labels", "ids", "groups", "file_digests", _IMAGE_PATHS):
            if data.store.has(name):
                self._store.put(name, data.store.read(name), ("row",))
        self._store.put("classes", np.array(data.classes, object), ("class",))
        manifest = self._store.manifest
        manifest.n_rows, manifest.image_folder = data.n_rows, data.image_folder
        manifest.notes = [f"one split's features, for {len(rows):,} of {data.n_rows:,} images"]
        return self._conclude(form, fingerprint(self._store.digests))

    def _conclude(self, form: Form, digest: str) -> Dataset:
        if form.codebook:
            put_codebook(self._store, form.codebook)
        self._store.manifest.form = form.to_json()
        self._store.finish(digest)
        return Dataset(self._store)

    def _finish_features(self, form: Form) -> float | None:
        """Returns `Form.non_zeros`."""
        if self._sparse:
            self._sparse.finish()
            return max(1, self._sparse.n_values) / self._n_written
        self._flush(form.width, last=True)
        dtype = "f8" if form.in_float64 else "f4"
        self._store.declare("features", *_feature_layout(self._n_written, form.width, dtype))
        return None

    def _flush(self, width: int, *, last: bool) -> None:
        n_pending = sum(map(len, self._pending))
        n_ready = n_pending if last else n_pending - n_pending % rows_per_chunk(4 * width)
        if n_ready:
            rows = self._pending[0] if len(self._pending) == 1 else np.concatenate(self._pending)
            total = self._n_written + n_ready
            codec = ChunkCodec(array_metadata(*_feature_layout(total, width, rows.dtype.str[1:])))
            self._store.write("features", self._n_written, rows[:n_ready], codec)
            self._pending, self._n_written = [rows[n_ready:]] * (n_ready < n_pending), total


def _feature_layout(
    n_rows: int, width: int, dtype: str
) -> tuple[tuple[int, int], str, tuple[str, str], int]:
    """The shape, type, dimensions and chunk length of the features."""
    return (n_rows, width), dtype, ("row", "column"), max(1, min(rows_per_chunk(4 * width), n_rows))


def _by_rows(features: np.ndarray) -> np.ndarray:
    """In row-major order. Columns a power of two apart evict each other as they are transposed."""
    if features.strides[0] >= features.strides[1]:
        return features
    n_rows, width = features.shape
    spaced = np.empty((width, n_rows | 16), features.dtype)[:, :n_rows].T
    spaced[:] = features
    return np.ascontiguousarray(spaced)


def _as_classes(
    names: list[str], indices: np.ndarray, n_train: int | None
) -> tuple[list[str], np.ndarray]:
    """The sorted classes, and each row's. A test row's class takes its training spelling."""
    training, test = np.split(indices, [n_train or len(indices)])
    known, tested = (sorted({names[at] for at in np.unique(part)}) for part in (training, test))
    spelling = dict(zip(tested, respelled(tested, known), strict=True))
    classes = sort_classes({*known, *spelling.values()})
    test_names = [spelling.get(name, name) for name in names]
    number_of = {name: number for number, name in enumerate(classes)}
    for part, spellings in ((training, names), (test, test_names)):
        part[:] = np.array([number_of.get(name, -1) for name in spellings], np.int32)[part]
    return classes, indices
