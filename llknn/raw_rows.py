"""Raw rows, which may be held dense or sparse. No result depends on which.

SciPy is loaded only once sparse rows are met, as importing a small table needs none of it.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from llknn.parallel import batches

if TYPE_CHECKING:
    from llknn.sparse_rows import SparseRows

RawRows: TypeAlias = "np.ndarray | SparseRows"

BLOCK_VALUES = 1 << 20
# Rows that are nearly empty still become dense ones in a model's space.
MOST_SPARSE_BLOCK_ROWS = 1 << 14
# Rows are sparse if no more than this share of their values is other than zero.
SPARSE_SHARE = 1 / 3


def dense(rows: RawRows) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def sparse(matrix: Any) -> "SparseRows":
    from llknn.sparse_rows import SparseRows

    return SparseRows.of(matrix)


def held_values(rows: RawRows) -> np.ndarray:
    """All values, or all but zeros."""
    return rows if isinstance(rows, np.ndarray) else rows.data


def count_non_zeros(rows: RawRows) -> int:
    return int(np.count_nonzero(held_values(rows)))


def is_mostly_zeros(rows: RawRows) -> bool:
    return count_non_zeros(rows) <= SPARSE_SHARE * len(rows) * rows.shape[1]


def squared_lengths(rows: RawRows, dtype: type | None = None) -> np.ndarray:
    if isinstance(rows, np.ndarray):
        return np.einsum("ij,ij->i", rows, rows, dtype=dtype)
    return rows.row_sums(np.square(rows.data, dtype=dtype)).astype(dtype or rows.dtype)


def joined(blocks: Iterable[RawRows]) -> RawRows:
    """One below the other: sparse if any of them is."""
    blocks = list(blocks)
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.concatenate(blocks)
    from llknn.sparse_rows import SparseRows

    return sparse(blocks[0]) if len(blocks) == 1 else SparseRows.stacked(map(sparse, blocks))


def dense_blocks(blocks: Iterable[RawRows]) -> Iterator[np.ndarray]:
    """Sparse blocks are cut up first, so that none becomes large."""
    for block in blocks:
        if isinstance(block, np.ndarray):
            yield block
        else:
            yield from map(dense, batches(block, max(1, BLOCK_VALUES // block.shape[1])))


def rows_a_block(rows: RawRows) -> int:
    """How many of them hold about `BLOCK_VALUES`."""
    if isinstance(rows, np.ndarray):
        return max(1, BLOCK_VALUES // rows.shape[1])
    return min(max(1, BLOCK_VALUES * len(rows) // max(1, rows.nnz)), MOST_SPARSE_BLOCK_ROWS)


def in_order(rows: RawRows, order: np.ndarray | None) -> RawRows:
    """The columns at these positions, if any are given. For -1 there is a column of gaps."""
    if order is None:
        return rows
    ordered, absent = rows[:, order], np.flatnonzero(order < 0)
    if isinstance(ordered, np.ndarray):
        if len(absent):
            ordered[:, absent] = np.nan
        return ordered
    if len(absent):
        gaps = np.full(len(rows) * len(absent), np.nan, rows.dtype)
        places = np.tile(absent.astype(np.int32), len(rows)), np.arange(len(rows) + 1) * len(absent)
        ordered = sparse(ordered) + type(ordered)((gaps, *places), shape=ordered.shape)
    return sparse(ordered)
