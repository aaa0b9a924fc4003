"""Exact principal components, from blocks of rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from llknn.errors import InputError
from llknn.lapack import eigh, leading_eigh

TOO_LARGE = "some features are too large for 32-bit arithmetic; scale them down"
# Beyond this, LAPACK's 32-bit sizes cannot hold a full decomposition's workspace.
_LARGEST_FULL = 30_000
_LARGEST_CHEAP = 1024


@dataclass(frozen=True)
class Components:
    mean: np.ndarray  # (columns,)
    axes: np.ndarray  # (columns, components), by falling variance
    variances: np.ndarray  # (components,)

    def matrix(self, count: int | None, whiten: float) -> np.ndarray:
        """The map from centred rows to the first `count` components, whitened from 0 to 1."""
        weights = self.variances[:count] ** (-whiten / 2)
        return self.axes[:, :count] * weights.astype(self.axes.dtype)


def principal_components(
    blocks: Iterable[np.ndarray], n_rows: int, n_columns: int, count: int | None
) -> Components:
    """The first `count` components, less those whose variance is only rounding.

    Tall data streams through a columns x columns scatter matrix. Wide data is held whole and
    decomposed through its rows x rows Gram matrix, which is then the smaller.
    """
    if n_rows >= n_columns:
        return components_of_scatter(*_stream_scatter(blocks, n_rows, n_columns), n_rows, count)
    centred = gather(blocks, n_rows)
    mean = centred.mean(axis=0, dtype=np.float64).astype(centred.dtype)
    centred -= mean
    values, vectors = _leading_eigenvectors(centred @ centred.T, count)
    return with_fixed_signs(mean, values, centred.T @ (vectors / np.sqrt(values)), n_rows)


def rough_components(rows: np.ndarray, count: int | None) -> Components:
    """Where an exact decomposition is dear, the components within a subspace that is nearly theirs.

    That is a random one after a step of the power method (Halko and others, 2011).
    """
    n_rows, width = rows.shape
    if count is None or min(n_rows, width) <= max(_LARGEST_CHEAP, 2 * count):
        return principal_components([rows], n_rows, width, count)
    mean = rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
    centred = rows - mean
    weights = np.random.default_rng(0).standard_normal((n_rows, count), rows.dtype)
    basis = np.linalg.qr(centred.T @ (centred @ np.linalg.qr(centred.T @ weights)[0]))[0]
    within = principal_components([centred @ basis], n_rows, count, count)
    return Components(mean, basis @ within.axes, within.variances)


def components_of_scatter(
    mean: np.ndarray, scatter: np.ndarray, n_rows: int, count: int | None
) -> Components:
    return with_fixed_signs(mean, *_leading_eigenvectors(scatter, count), n_rows)


def with_fixed_signs(
    mean: np.ndarray, values: np.ndarray, axes: np.ndarray, n_rows: int
) -> Components:
    largest = axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]
    axes *= np.where(largest < 0, -1, 1).astype(axes.dtype)
    return Components(mean, axes, values / max(1, n_rows - 1))


def gather(blocks: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """Blocks as one new array, without holding them all twice."""
    whole, start = np.empty(0), 0
    for block in blocks:
        if not start:
            whole = np.empty((n_rows, block.shape[1]), block.dtype)
        whole[start : start + len(block)] = block
        start += len(block)
    return whole


def _stream_scatter(
    blocks: Iterable[np.ndarray], n_rows: int, n_columns: int
) -> tuple[np.ndarray, np.ndarray]:
    scatter, total, origin = np.zeros((n_columns, n_columns)), np.zeros(n_columns), np.empty(0)
    for block in regrouped(blocks):
        # Sums about a point inside the data do not cancel, however large its offset.
        if not len(origin):
            origin = block.mean(axis=0, dtype=np.float64).astype(block.dtype)
        shifted = block - origin
        scatter += shifted.T @ shifted
        total += np.ones(len(block), block.dtype) @ shifted
    scatter -= np.outer(total, total / n_rows)
    return (origin + total / n_rows).astype(origin.dtype), scatter.astype(origin.dtype, copy=False)


def regrouped(blocks: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
    """Join short blocks, so that each product outweighs adding it to the scatter matrix."""
    held: list[np.ndarray] = []
    for block in blocks:
        held.append(block)
        if sum(map(len, held)) >= block.shape[1]:
            yield block if len(held) == 1 else np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)


def _leading_eigenvectors(matrix: np.ndarray, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    size = len(matrix)
    count = min(count or size, size)
    if not np.isfinite(matrix.trace()):
        raise InputError(TOO_LARGE)
    if 16 * count <= size or size > _LARGEST_FULL:
        values, vectors = leading_eigh(matrix, count)
    else:
        values, vectors = eigh(matrix)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    if values[0] <= 0:  # All rows are equal.
        return np.ones(1, matrix.dtype), np.zeros((size, 1), matrix.dtype)
    rank = np.count_nonzero(values > values[0] * max(4 * np.finfo(matrix.dtype).eps, 1e-14))
    return values[:rank], np.ascontiguousarray(vectors[:, :rank])
