"""A metric learnt from the labels, on rows that PCA has reduced.

It shrinks the directions in which the rows of one class differ, such as light and pose, and then
stretches those in which the classes' means differ.
"""

from functools import cached_property

import numpy as np
import scipy.sparse

from llknn.lapack import eigh
from llknn.parallel import batches
from llknn.preprocessing.pca import principal_components

_ROWS_A_PRODUCT = 8192


class ClassScatter:
    """How labelled rows scatter, which serves every choice of the two settings."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray) -> None:
        self.rows = rows
        _, self._labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        shares = (1 / sizes[self._labels]).astype(rows.dtype)
        members = scipy.sparse.csr_matrix((shares, (self._labels, np.arange(len(rows)))))
        self._means = members @ rows

    @cached_property
    def _within(self) -> tuple[np.ndarray, np.ndarray]:
        """The variances within the classes, as multiples of their mean, and their axes."""
        scatter = np.zeros((self.rows.shape[1],) * 2, self.rows.dtype)
        for part in batches(np.arange(len(self.rows)), _ROWS_A_PRODUCT):
            deviations = self.rows[part] - self._means[self._labels[part]]
            scatter += deviations.T @ deviations
        variances, axes = eigh(scatter / (np.trace(scatter) / len(scatter) or 1))
        return np.maximum(variances, 0), axes

    def metric(self, within_ridge: float | None, between_power: float) -> np.ndarray:
        """The square matrix by which rows are multiplied."""
        matrix = np.eye(self.rows.shape[1], dtype=self.rows.dtype)
        if within_ridge is not None:
            variances, axes = self._within
            matrix = axes * np.sqrt(within_ridge / (variances + within_ridge))
        if between_power:
            means = self._means @ matrix
            between = principal_components([means], len(means), len(matrix), None)
            mean_variance = between.variances.sum() / len(matrix)
            stretch = (1 + between.variances / mean_variance) ** between_power
            matrix = matrix + (matrix @ between.axes * (stretch - 1)) @ between.axes.T
        return matrix.astype(self.rows.dtype, copy=False)
