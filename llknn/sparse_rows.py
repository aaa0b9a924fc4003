"""Raw rows that are held as their non-zeros. `raw_rows` has what works on dense ones too."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse


class SparseRows(scipy.sparse.csr_array):
    """Like an array it has a length, so code that only counts and picks rows takes either."""

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """Any matrix, with each row's columns in order and once each. It is left as it is."""
        if isinstance(matrix, cls) and matrix.has_canonical_format:
            return matrix
        if matrix.dtype == np.float16 or not matrix.dtype.isnative:  # SciPy has neither.
            matrix = matrix.astype(np.result_type(matrix.dtype, np.float32))
        rows = cls(matrix)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return rows

    @classmethod
    def stacked(cls, blocks: Iterable["SparseRows"]) -> "SparseRows":
        # As plain ones, since `vstack` would take anything with a length for a list of blocks.
        return cls(scipy.sparse.vstack(list(map(scipy.sparse.csr_array, blocks)), "csr"))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """NumPy's functions get it dense, which only a few rows can afford."""
        return np.asarray(self.toarray(), dtype)

    def with_values(self, values: np.ndarray) -> "SparseRows":
        """Other values in the same places."""
        return SparseRows((values, self.indices, self.indptr), shape=self.shape)

    def for_each_value(self, by_row: np.ndarray) -> np.ndarray:
        return np.repeat(by_row, np.diff(self.indptr))

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        """Of `values`, which has a number for each stored one."""
        rows = self.for_each_value(np.arange(len(self)))
        return np.bincount(rows, values, len(self))

    def column_sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.indices, values, self.shape[1])
