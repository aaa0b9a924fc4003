"""The training rows, as the solvers see them: through similarities and Gram products."""

from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from llknn.devices.cpu import CPU, Device

# A stored Gram matrix takes at most this much: 16,384 rows in float32.
GRAM_BYTES = 1 << 30
# A kernel is sharp once `gamma |b|^2` exceeds this for some row.
_SHARP = 4.1

Codes: TypeAlias = np.ndarray | scipy.sparse.csr_matrix


class Dictionary:
    """Rows `b_i` under the inner product, or under `exp(-gamma |a - b|^2 / 2)` given `gamma`.

    `K` below is the m x m matrix of the rows' similarities to each other. The arrays that it
    holds, takes and returns are on its `device`. `rows` is (`size`, `width`) in `dtype`;
    `product_rows` is the same array, or a float64 copy for inner products under a sharp kernel.
    """

    def __init__(
        self,
        rows: np.ndarray,
        gamma: float | None = None,
        dtype: type | np.dtype | None = None,
        device: Device = CPU,
    ) -> None:
        self.given_rows, self.gamma, self.device = rows, gamma, device
        plain = np.ascontiguousarray(rows, dtype)
        self.dtype = plain.dtype
        self.size, self.width = plain.shape
        norms = squared_norms(plain)
        self.longest_row = float(np.sqrt(norms.max()))
        self.rows = self.product_rows = device.put(plain)
        # A sharp kernel magnifies the rounding of inner products, so they are taken in float64.
        is_sharp = (gamma or 0) * self.longest_row**2 > _SHARP
        if is_sharp:
            precise = np.ascontiguousarray(rows, np.float64)
            self.product_rows, norms = device.put(precise), squared_norms(precise)
        self.squared_norms = device.put(norms)
        self.diagonal = device.put(self.self_similarity(norms).astype(self.dtype, copy=False))
        self.can_store_gram = self.size**2 * self.dtype.itemsize <= GRAM_BYTES
        self.has_kernel_gram = gamma is not None and self.can_store_gram

    def __reduce__(self) -> tuple[type, tuple]:
        """On the CPU, so that it opens anywhere."""
        return Dictionary, (self.given_rows, self.gamma, self.dtype)

    def on(self, device: Device) -> "Dictionary":
        is_there = device is self.device
        return self if is_there else Dictionary(self.given_rows, self.gamma, self.dtype, device)

    @cached_property
    def in_float64(self) -> "Dictionary":
        if self.dtype == np.float64:
            return self
        return Dictionary(self.given_rows, self.gamma, np.float64, self.device)

    def self_similarity(self, squared_norms: np.ndarray) -> np.ndarray:
        return squared_norms if self.gamma is None else np.ones_like(squared_norms)

    def gram_block(self, left: np.ndarray | slice, right: np.ndarray | slice) -> np.ndarray:
        """`K[left][:, right]`, or a stack of such blocks given a stack of row numbers."""
        rows = self.product_rows[left]
        products = rows @ (rows if right is left else self.product_rows[right]).swapaxes(-1, -2)
        if self.gamma is None:
            return products
        products -= self.squared_norms[left][..., None] / 2
        products -= self.squared_norms[right][..., None, :] / 2
        products *= self.gamma
        exponents = products.astype(self.dtype, copy=False)
        return self.device.xp.exp(exponents, out=exponents)

    @cached_property
    def gram(self) -> np.ndarray:
        gram = self.device.xp.empty((self.size, self.size), self.dtype)
        for left, right in combinations_with_replacement(self._tiles(self.device.tile // 2), 2):
            gram[left, right] = block = self.gram_block(left, right)
            gram[right, left] = block.T
        return gram

    def gram_times(self, codes: Codes, out: np.ndarray | None = None) -> np.ndarray:
        """`codes @ K`, dense, (samples, m). Sparse codes are for the CPU."""
        xp, side = self.device.xp, self.device.tile
        if self.gamma is None:
            return xp.matmul(codes @ self.rows, self.rows.T, out=out)
        if self.has_kernel_gram:
            return codes @ self.gram
        by_column: Any = scipy.sparse.csc_matrix(codes) if self.device is CPU else codes
        out = xp.empty(codes.shape, self.dtype) if out is None else out
        out[:] = 0
        used = xp.flatnonzero((by_column != 0).sum(axis=0))
        for first in range(0, len(used), side):
            row_numbers = used[first : first + side]
            weights = (
                by_column[:, row_numbers].tocsr()
                if self.device is CPU
                else by_column[:, row_numbers]
            )
            for tile in self._tiles(side):
                out[:, tile] += weights @ self.gram_block(row_numbers, tile)
        return out

    @cached_property
    def largest_eigenvalue(self) -> float:
        """An upper bound for `K`'s: power iterations can fall short, and FISTA then diverges."""
        xp = self.device.xp
        if self.gamma is not None:
            return float(self.gram_times(xp.ones((1, self.size), self.dtype)).max())
        short = self.rows if self.size < self.width else self.rows.T
        return 1.001 * float(xp.linalg.eigvalsh((short @ short.T).astype(np.float64))[-1])

    def _tiles(self, side: int) -> list[slice]:
        return [slice(start, start + side) for start in range(0, self.size, side)]


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64).astype(rows.dtype)
