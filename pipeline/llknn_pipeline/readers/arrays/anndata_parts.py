"""The parts of an AnnData object, from `.h5ad`, Zarr or memory. Each is read when it is needed."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from llknn.errors import InputError
from llknn.preprocessing.table_cells import as_text
from llknn.raw_rows import BLOCK_VALUES, RawRows, sparse
from llknn_pipeline.readers.arrays.array import Array
from llknn_pipeline.readers.arrays.sparse_array import SparseArray, checked
from llknn_pipeline.readers.in_memory import HeldSource
from llknn_pipeline.readers.reading import ReadRequest
from llknn_pipeline.readers.source import Source

NAMES = "_index"  # In a `Table`: the cells' or the genes' own names.
# A matrix that is stored by genes is read once for each band of cells with this many values.
_BAND_VALUES, _SLAB_VALUES = 1 << 25, 4 * BLOCK_VALUES

Table = Mapping[str, Callable[[], list[str]]]  # Its columns, as text.


@dataclass(frozen=True)
class Parts:
    matrices: Mapping[str, Callable[[], Array]]  # X, raw/X, layers/NAME and obsm/NAME.
    obs: Table
    var: Table
    raw_var: Table


def parts_of(source: Source, request: ReadRequest, opened: ExitStack) -> Parts:
    if isinstance(source, HeldSource):
        return _held_parts(source.values)
    return _stored_parts(source, opened, fill_absent=request.options.fill_absent_chunks)


def _held_parts(data: Any) -> Parts:
    def table(frame: Any) -> Table:
        columns = {str(name): partial(_as_text, frame[name]) for name in frame}
        return {NAMES: partial(_as_text, frame.index), **columns}

    def array(matrix: Any) -> Array:
        if hasattr(matrix, "to_memory"):  # It is backed by a file.
            return _StoredSparse(matrix.group)
        return SparseArray(matrix) if scipy.sparse.issparse(matrix) else _plain(matrix)

    found = {"X": data.X, "raw/X": None if data.raw is None else data.raw.X}
    for group in ("layers", "obsm"):
        found |= {f"{group}/{name}": each for name, each in getattr(data, group).items()}
    matrices = {name: partial(array, each) for name, each in found.items() if each is not None}
    raw_var = {} if data.raw is None else table(data.raw.var)
    return Parts(matrices, table(data.obs), table(data.var), raw_var)


def _stored_parts(source: Source, opened: ExitStack, *, fill_absent: bool) -> Parts:
    try:
        from anndata.io import read_elem
    except ImportError:
        raise InputError(
            f"to read {source}, install the extra: pip install 'llknn[anndata]'"
        ) from None
    root, require_whole = _open(source, opened)

    def whole(node: Any, *, may_lack_chunks: bool = fill_absent) -> Any:
        if not hasattr(node, "keys"):
            require_whole(node, may_lack_chunks)
            return node
        for name in node:  # A mask that is all false is stored as no chunks.
            whole(node[name], may_lack_chunks=fill_absent or name == "mask")
        return node

    def table(path: str) -> Table:
        if path not in root:
            return {}
        frame = root[path]
        names = {str(name): str(name) for name in frame.attrs["column-order"]}
        return {
            name: partial(lambda key: _as_text(read_elem(whole(frame[key]))), key)
            for name, key in {NAMES: frame.attrs["_index"], **names}.items()
        }

    def array(path: str) -> Array:
        node = whole(root[path])
        if node.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix"):
            return _StoredSparse(node)
        return _plain(read_elem(node)) if hasattr(node, "keys") else node

    paths = [path for path in ("X", "raw/X") if path in root]
    paths += [f"{group}/{n}" for group in ("layers", "obsm") if group in root for n in root[group]]
    matrices = {path: partial(array, path) for path in paths}
    return Parts(matrices, table("obs"), table("var"), table("raw/var"))


def _open(source: Source, opened: ExitStack) -> tuple[Any, Callable[[Any, bool], None]]:
    """The root group, and a check that one of its arrays has all its chunks."""
    if source.is_folder():
        from llknn_pipeline.readers.arrays import foreign_zarr

        root = foreign_zarr.open_group(source)
        return root, lambda node, fill: foreign_zarr.require_whole(node, source, node.path, fill)
    from llknn_pipeline.readers.arrays import hdf5

    return hdf5.open_file(source, opened), lambda node, fill: hdf5.require_whole(node, source, fill)


def _plain(matrix: Any) -> Array:
    """An `obsm` entry may be a DataFrame."""
    return matrix.to_numpy() if hasattr(matrix, "to_numpy") else matrix


def _as_text(column: Any) -> list[str]:
    """Equal values share one string, and a missing one is empty."""
    import pandas

    indices, distinct = pandas.factorize(pandas.Series(column, copy=False))
    return np.array([*as_text(distinct.tolist()), ""], object)[indices].tolist()


class _StoredSparse:
    """A CSR or CSC matrix in a file, for ascending runs of rows.

    anndata's own `sparse_dataset` leans on SciPy's private parts, and fails with some versions.
    """

    def __init__(self, group: Any) -> None:
        self._values, self._places = group["data"], group["indices"]
        self._starts = np.asarray(group["indptr"][...], np.int64)
        self._is_by_rows = group.attrs["encoding-type"] == "csr_matrix"
        self.shape, self.dtype = tuple(map(int, group.attrs["shape"])), self._values.dtype
        self.n_non_zeros = int(self._starts[-1])
        self._band_rows = range(0)
        self._band: RawRows = np.empty((0, self.shape[1]))

    def __getitem__(self, rows: slice) -> RawRows:
        start, stop, _ = rows.indices(self.shape[0])
        if self._is_by_rows:
            return sparse(self._lines(start, stop))
        if not (start in self._band_rows and stop - 1 in self._band_rows):
            n_rows = max(stop - start, _BAND_VALUES * self.shape[0] // max(1, self.n_non_zeros))
            self._band_rows = range(start, min(start + n_rows, self.shape[0]))
            self._band = self._read_band(slice(start, self._band_rows.stop))
        return self._band[start - self._band_rows.start : stop - self._band_rows.start]

    def _lines(self, start: int, stop: int) -> Any:
        """These rows of a CSR matrix; or of a CSC matrix these columns, as rows."""
        starts = self._starts[start : stop + 1]
        run = slice(int(starts[0]), int(starts[-1]))
        values = self._values[run]
        values = values.astype(np.result_type(values, np.float32), copy=False)
        shape = stop - start, self.shape[1 if self._is_by_rows else 0]
        return checked(
            scipy.sparse.csr_matrix((values, self._places[run], starts - starts[0]), shape)
        )

    def _read_band(self, rows: slice) -> RawRows:
        firsts = np.flatnonzero(np.diff(self._starts[:-1] // _SLAB_VALUES, prepend=-1)).tolist()
        slabs = map(self._lines, firsts, [*firsts[1:], self.shape[1]])
        return sparse(scipy.sparse.vstack([slab[:, rows] for slab in slabs], "csr").T)
