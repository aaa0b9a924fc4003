"""The training rows, as the solvers see them: through similarities and Gram products."""

from functools import cached_property
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np
import scipy.sparse

# A stored Gram matrix takes at most this much: 16,384 rows in float32.
GRAM_BYTES = 1 << 30
_TILE = 1024
_SHARP = 4.1

Codes: TypeAlias = np.ndarray | scipy.sparse.csr_matrix


class Dictionary:
    """Rows `b_i` under the inner product, or under `exp(-gamma |a - b|^2 / 2)` given `gamma`.

    `K` below is the m x m matrix of the rows' similarities to each other.
    """

    def __init__(
        self, rows: np.ndarray, gamma: float | None = None, dtype: type | np.dtype | None = None
    ) -> None:
        self._given = rows
        self.rows = np.ascontiguousarray(rows, dtype)
        self.gamma = gamma
        self.dtype = self.rows.dtype
        self.size, self.width = self.rows.shape
        self.longest_row = float(np.sqrt(squared_norms(self.rows).max()))
        # A sharp kernel magnifies the rounding of inner products, so they are taken in float64.
        is_sharp = (gamma or 0) * self.longest_row**2 > _SHARP
        self.product_rows = np.ascontiguousarray(rows, np.float64) if is_sharp else self.rows
        self.squared_norms = squared_norms(self.product_rows)
        self.diagonal = self.self_similarity(self.squared_norms).astype(self.dtype, copy=False)
        self.can_store_gram = self.size**2 * self.dtype.itemsize <= GRAM_BYTES
        self.has_kernel_gram = gamma is not None and self.can_store_gram

    def __reduce__(self) -> tuple[type, tuple]:
        return Dictionary, (self._given, self.gamma, self.dtype)

    @cached_property
    def in_float64(self) -> "Dictionary":
        return self if self.dtype == np.float64 else Dictionary(self._given, self.gamma, np.float64)

    def self_similarity(self, squared_norms: np.ndarray) -> np.ndarray:
        return squared_norms if self.gamma is None else np.ones_like(squared_norms)

    def to_similarities(
        self, products: np.ndarray, left_norms: np.ndarray, right_norms: np.ndarray
    ) -> np.ndarray:
        """Turn inner products into similarities, in place, given both sides' squared norms."""
        if self.gamma is not None:
            products -= left_norms[:, None] / 2
            products -= right_norms / 2
            products *= self.gamma
            np.exp(products, out=products)
        return products

    def gram_block(self, left: np.ndarray | slice, right: np.ndarray | slice) -> np.ndarray:
        products = self.product_rows[left] @ self.product_rows[right].T
        self.to_similarities(products, self.squared_norms[left], self.squared_norms[right])
        return products.astype(self.dtype, copy=False)

    @cached_property
    def gram(self) -> np.ndarray:
        gram = np.empty((self.size, self.size), self.dtype)
        tiles = [slice(start, start + _TILE // 2) for start in range(0, self.size, _TILE // 2)]
        for left, right in combinations_with_replacement(tiles, 2):
            gram[left, right] = block = self.gram_block(left, right)
            gram[right, left] = block.T
        return gram

    def gram_times(self, codes: Codes, out: np.ndarray | None = None) -> np.ndarray:
        """`codes @ K`, dense, (samples, m)."""
        if self.gamma is None:
            return np.matmul(codes @ self.rows, self.rows.T, out=out)
        if self.has_kernel_gram:
            return codes @ self.gram
        sparse = scipy.sparse.csc_matrix(codes)
        out = np.empty(codes.shape, self.dtype) if out is None else out
        out[:] = 0
        used = np.flatnonzero(np.diff(sparse.indptr))
        for first in range(0, len(used), _TILE):
            rows = used[first : first + _TILE]
            weights = sparse[:, rows].tocsr()
            for start in range(0, self.size, _TILE):
                tile = slice(start, start + _TILE)
                out[:, tile] += weights @ self.gram_block(rows, tile)
        return out

    def largest_eigenvalue(self) -> float:
        """An upper bound for `K`'s: power iterations can fall short, and FISTA then diverges."""
        if self.gamma is not None:
            return float(self.gram_times(np.ones((1, self.size), self.dtype)).max())
        short = self.rows if self.size < self.width else self.rows.T
        return 1.001 * float(np.linalg.eigvalsh((short @ short.T).astype(np.float64))[-1])


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64).astype(rows.dtype)
