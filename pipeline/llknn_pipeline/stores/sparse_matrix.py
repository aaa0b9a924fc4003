"""Sparse rows in a store: a group of the arrays `data`, `indices` and `indptr`, as in AnnData."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from llknn.raw_rows import BLOCK_VALUES, MOST_SPARSE_BLOCK_ROWS, RawRows, joined, sparse
from llknn_pipeline.stores.arrays import ChunkCodec, array_metadata
from llknn_pipeline.stores.store import Rows, Store

_CHUNK_VALUES = BLOCK_VALUES


def holds_sparse(store: Store, name: str) -> bool:
    return store.has(f"{name}/indptr")


class SparseReader:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name

    @cached_property
    def _shape(self) -> tuple[int, int]:
        return tuple(self._store.read_json(self._name)["shape"])

    def read(self, rows: Rows = slice(None)) -> RawRows:
        """A run of rows, or those with ascending numbers."""
        numbers = np.arange(*rows.indices(self._shape[0])) if isinstance(rows, slice) else rows
        return joined(self.blocks(numbers) if len(numbers) else [np.empty((0, self._shape[1]))])

    def blocks(self, rows: np.ndarray) -> Iterator[RawRows]:
        """These rows, ascending: at a time, those that begin in one chunk."""
        from llknn.sparse_rows import SparseRows

        if not len(rows):
            return
        starts = self._store.read(f"{self._name}/indptr", slice(rows[0], rows[-1] + 2))
        data, indices = (_Runs(self._store, f"{self._name}/{n}") for n in ("data", "indices"))
        rows = rows - rows[0]
        ends = np.diff(
            starts[rows] // _CHUNK_VALUES + np.arange(len(rows)) // MOST_SPARSE_BLOCK_ROWS
        )
        for part in np.split(rows, np.flatnonzero(ends) + 1):
            own = starts[part[0] : part[-1] + 2]
            run = int(own[0]), int(own[-1])
            places = indices.read(*run).astype(np.int32), (own - own[0]).astype(np.int32)
            block = SparseRows((data.read(*run), *places), shape=(len(own) - 1, self._shape[1]))
            yield block if len(block) == len(part) else block[part - part[0]]


class _Runs:
    """Ascending runs of a long vector. The chunk in which one ends is kept for the next."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._held: dict[int, np.ndarray] = {}

    def read(self, start: int, stop: int) -> np.ndarray:
        if start == stop:
            return self._store.read(self._name, slice(0))
        pieces = []
        for first in range(start - start % _CHUNK_VALUES, stop, _CHUNK_VALUES):
            if first not in self._held:
                chunk = self._store.read(self._name, slice(first, first + _CHUNK_VALUES))
                self._held = {first: chunk}
            pieces.append(self._held[first][max(start - first, 0) : stop - first])
        return np.concatenate(pieces)


class SparseWriter:
    """Takes blocks of any length, dense ones too."""

    def __init__(self, store: Store, name: str, width: int, dtype: np.dtype) -> None:
        self._store, self._name, self._width = store, name, width
        index_dtype = np.dtype(np.uint16 if width <= 1 << 16 else np.int32)
        self._data = _GrowingVector(store, f"{name}/data", dtype)
        self._indices = _GrowingVector(store, f"{name}/indices", index_dtype)
        self._lengths = [np.zeros(1, np.int64)]
        self.n_rows = self.n_values = 0

    def append(self, block: RawRows) -> None:
        rows = sparse(block)
        if not rows.data.all():
            rows = rows.copy()
            rows.eliminate_zeros()
        self._data.extend(rows.data)
        self._indices.extend(rows.indices)
        self._lengths.append(np.diff(rows.indptr))
        self.n_rows, self.n_values = self.n_rows + len(rows), self.n_values + rows.nnz

    def finish(self) -> None:
        self._data.finish()
        self._indices.finish()
        starts = np.cumsum(np.concatenate(self._lengths))
        self._store.put(f"{self._name}/indptr", starts, ("row_start",))
        encoding = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0"}
        self._store.put_json(self._name, encoding | {"shape": [self.n_rows, self._width]})


class _GrowingVector:
    def __init__(self, store: Store, name: str, dtype: np.dtype) -> None:
        self._store, self._name = store, name
        self._pending, self._n_written = np.empty(0, dtype), 0

    def extend(self, values: np.ndarray) -> None:
        dtype = self._pending.dtype
        self._pending = np.concatenate([self._pending, values], dtype=dtype, casting="unsafe")
        self._write(len(self._pending) - len(self._pending) % _CHUNK_VALUES)

    def finish(self) -> None:
        self._write(len(self._pending))
        self._store.declare(self._name, *self._layout(self._n_written))

    def _write(self, count: int) -> None:
        if count:
            codec = ChunkCodec(array_metadata(*self._layout(self._n_written + count)))
            self._store.write(self._name, self._n_written, self._pending[:count], codec)
            self._pending, self._n_written = self._pending[count:], self._n_written + count

    def _layout(self, length: int) -> tuple[tuple[int], np.dtype, tuple[str], int]:
        return (length,), self._pending.dtype, ("value",), max(1, min(_CHUNK_VALUES, length))


def put_rows(store: Store, name: str, rows: RawRows, dimensions: tuple[str, str]) -> None:
    """A whole matrix, as it is held."""
    if isinstance(rows, np.ndarray):
        store.put(name, rows, dimensions)
        return
    writer = SparseWriter(store, name, rows.shape[1], rows.dtype)
    writer.append(rows)
    writer.finish()


def read_rows(store: Store, name: str, rows: Rows = slice(None)) -> RawRows:
    if holds_sparse(store, name):
        return SparseReader(store, name).read(rows)
    return store.read(name, rows)
