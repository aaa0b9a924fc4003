"""Principal components of sparse rows, which are never centred or made dense.

A random subspace is multiplied by the scatter matrix again and again, a block of rows at a time.
The last product gives Nyström's approximation of that matrix (Halko and others, 2011), which is
exact if the subspace is as large as the rows' rank.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from llknn.errors import InputError
from llknn.lapack import eigh
from llknn.parallel import batches
from llknn.preprocessing.pca import TOO_LARGE, Components, with_fixed_signs
from llknn.raw_rows import MOST_SPARSE_BLOCK_ROWS
from llknn.sparse_rows import SparseRows

PASSES, ROUGH_PASSES = 4, 3
EXTRA_DIRECTIONS = 16
_ROWS_A_PRODUCT, _HELD_VALUES = 4096, 1 << 22


def sparse_components(
    rows: Iterable[SparseRows], mean: np.ndarray, count: int | None, n_passes: int
) -> Components:
    """The first `count` components about the rows' `mean`, less those that are only rounding."""
    blocks = list(_regrouped(rows))
    n_rows, width = sum(map(len, blocks)), len(mean)
    size = min((count or width) + EXTRA_DIRECTIONS, n_rows, width)
    rounding = 16 * np.finfo(mean.dtype).eps
    basis = np.random.default_rng(0).standard_normal((width, size), mean.dtype)
    product = _times_scatter(blocks, mean, basis)
    for _ in range(n_passes - 1):
        squares, turn = _leading(_gram(product, product), rounding**2)
        basis = product @ (turn / np.sqrt(squares)).astype(mean.dtype)
        del product
        product = _times_scatter(blocks, mean, basis)
    within, turn = _leading(_gram(basis, product), rounding)
    if not len(within):  # All rows are equal.
        return Components(mean, np.zeros((width, 1), mean.dtype), np.ones(1, mean.dtype))
    # The approximation is F F', with F = product @ to_factor. Its axes follow from F' F.
    to_factor = turn / np.sqrt(within)
    values, turn = _leading(to_factor.T @ _gram(product, product) @ to_factor, rounding)
    values, turn = values[:count], turn[:, :count]
    del basis
    axes = product @ (to_factor @ turn / np.sqrt(values)).astype(mean.dtype)
    return with_fixed_signs(mean, values.astype(mean.dtype), axes, n_rows)


def _regrouped(blocks: Iterable[SparseRows]) -> Iterator[SparseRows]:
    """Join short blocks, so that each product outweighs adding it to the others."""
    held: list[SparseRows] = []
    for block in blocks:
        held.append(block)
        if sum(map(len, held)) >= MOST_SPARSE_BLOCK_ROWS or sum(b.nnz for b in held) > _HELD_VALUES:
            yield SparseRows.stacked(held)
            held = []
    if held:
        yield SparseRows.stacked(held)


def _times_scatter(blocks: list[SparseRows], mean: np.ndarray, basis: np.ndarray) -> np.ndarray:
    product, centre, total = np.zeros_like(basis), mean @ basis, np.zeros(basis.shape[1])
    for block in blocks:
        along = block @ basis
        along -= centre
        product += block.T @ along
        total += along.sum(axis=0, dtype=np.float64)
    product -= np.outer(mean, total.astype(mean.dtype))
    return product


def _gram(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left.T @ right` in float64, with no such copy of either."""
    gram = np.zeros((left.shape[1], right.shape[1]))
    for rows in batches(np.arange(len(left)), _ROWS_A_PRODUCT):
        part = left[rows].astype(np.float64)
        gram += part.T @ (part if right is left else right[rows])
    if not np.isfinite(gram).all():
        raise InputError(TOO_LARGE)
    return gram


def _leading(matrix: np.ndarray, least_share: float) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues above this share of the largest, falling, and their vectors."""
    if not len(matrix):
        return np.empty(0), matrix
    values, vectors = eigh((matrix + matrix.T) / 2)
    kept = np.flatnonzero(values > least_share * max(values[-1], 0))[::-1]
    return values[kept], vectors[:, kept]
