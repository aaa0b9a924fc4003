"""Sparse matrices as `Array`s, and the files that hold one: SciPy's npz, and Matrix Market."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from llknn.raw_rows import BLOCK_VALUES, MOST_SPARSE_BLOCK_ROWS, SPARSE_SHARE, RawRows, sparse
from llknn.training_set import WIDEST_DENSE
from llknn_pipeline.readers.arrays.array import Variables
from llknn_pipeline.readers.reading import rows_per_block
from llknn_pipeline.readers.source import Source

_SMALL_VALUES = 1 << 22
_CHUNKS_A_BLOCK = 4


def block_rows(n_rows: int, width: int, n_non_zeros: float) -> tuple[int, bool]:
    """The rows of a block, and whether it stays sparse: not if they are few or mostly full."""
    is_small = width <= WIDEST_DENSE and n_rows * width <= _SMALL_VALUES
    if is_small or n_non_zeros > SPARSE_SHARE * n_rows * width:
        return rows_per_block(width), False
    by_values = _CHUNKS_A_BLOCK * BLOCK_VALUES * n_rows / max(1, n_non_zeros)
    return int(np.clip(by_values, 1, MOST_SPARSE_BLOCK_ROWS)), True


def checked(matrix: Any) -> Any:
    """SciPy trusts a matrix's indices, and one that is out of range would end the process."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


class SparseArray:
    """One that is held whole. It is turned over only if its columns are asked for."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = checked(matrix)
        self.shape, self.dtype, self.n_non_zeros = matrix.shape, matrix.dtype, matrix.nnz

    @cached_property
    def _rows(self) -> RawRows:
        return sparse(self._matrix)

    @cached_property
    def _columns(self) -> RawRows:
        return sparse(self._matrix.T)

    def __getitem__(self, key: Any) -> Any:
        if key is Ellipsis:
            return self._matrix.toarray()
        return self._columns[key[-1]].T if isinstance(key, tuple) else self._rows[key]


def npz_variables(source: Source) -> Variables:
    with source.open() as stream:
        return {source.plain_name.stem: SparseArray(scipy.sparse.load_npz(stream))}


def matrix_market_variables(source: Source) -> Variables:
    with source.on_disk() as path:
        matrix = scipy.io.mmread(path, spmatrix=False)
    is_dense = isinstance(matrix, np.ndarray)
    return {source.plain_name.stem: matrix if is_dense else SparseArray(matrix)}
