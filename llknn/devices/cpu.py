"""The little that differs between devices, as the CPU does it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import scipy.sparse

from llknn import lapack

# A batch has about this many entries, samples times training rows, within these numbers of samples.
_BATCH_ENTRIES = 1 << 24
_BATCH_ROWS = (128, 256)


class Device:
    name = "cpu"
    xp: Any = np  # The array library.
    tile = 1024  # The side of a piece of a Gram matrix.
    # Errors that a smaller batch may avoid. None on the CPU, whose results must repeat.
    out_of_memory: tuple[type[Exception], ...] = ()

    def put(self, array: np.ndarray) -> np.ndarray:
        """From the host to this device."""
        return array

    def fetch(self, array: np.ndarray) -> np.ndarray:
        """From this device to the host."""
        return array

    def turn(self) -> AbstractContextManager:
        """Held while solving, by threads that share this device."""
        return nullcontext()

    def batch_rows(self, n_training_rows: int) -> int:
        """The most samples solved together."""
        fewest, most = _BATCH_ROWS
        return min(most, max(fewest, _BATCH_ENTRIES // n_training_rows))

    def rows_that_fit(self, n_rows: int, bytes_a_row: int) -> int:
        """How many of `n_rows` samples the free memory can take at once."""
        return n_rows

    def solve_lower(self, factor: np.ndarray, right: np.ndarray) -> np.ndarray:
        return lapack.solve_lower(factor, right)

    def invert(self, positive: np.ndarray) -> np.ndarray:
        """The inverse of a positive definite matrix, which may be overwritten."""
        return lapack.invert_positive(positive)

    def to_dense(self, codes: scipy.sparse.csr_matrix, dtype: np.dtype) -> np.ndarray:
        dense = self.xp.zeros(codes.shape, dtype)
        if codes.nnz:
            starts = np.repeat(np.arange(codes.shape[0]) * codes.shape[1], np.diff(codes.indptr))
            dense.ravel()[self.put(starts + codes.indices)] = self.put(codes.data.astype(dtype))
        return dense

    def to_sparse(self, codes: np.ndarray) -> scipy.sparse.csr_matrix:
        """In float64 on the host. Only the non-zeros leave the device."""
        xp, size = self.xp, codes.shape[1]
        used = xp.flatnonzero(codes != 0)
        bounds = xp.searchsorted(used, xp.arange(len(codes) + 1) * size)
        values, columns = codes.ravel()[used], used - used // size * size
        parts = values.astype(np.float64), columns.astype(np.int32), bounds
        sparse = scipy.sparse.csr_matrix(tuple(map(self.fetch, parts)), shape=codes.shape)
        sparse.has_canonical_format = True
        return sparse


CPU = Device()
