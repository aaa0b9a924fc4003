"""A mixture of Gaussians with diagonal variances, as the Fisher vector needs it.

Learning one and describing an image both come down to `moments`. A descriptor belongs to only a
few of the Gaussians, so those are summed through a sparse matrix.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from llknn.parallel import batches

_CACHED_ROWS = 512
_LEAST_LOG_ODDS = -7  # Against a row's likeliest Gaussian. Less counts as nothing.
_ROUNDS = 12
_LEAST_COUNT = 1e-9  # For a Gaussian that has lost all its rows.
_LEAST_VARIANCE_SHARE, _LEAST_VARIANCE = 0.02, 1e-6


class Moments(NamedTuple):
    """Sums over rows, each weighted by the probability that it came from that Gaussian."""

    counts: np.ndarray  # (Gaussians, 1)
    sums: np.ndarray  # (Gaussians, dimensions)
    squares: np.ndarray  # (Gaussians, dimensions)


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray  # (Gaussians,)
    means: np.ndarray  # (Gaussians, dimensions)
    variances: np.ndarray  # (Gaussians, dimensions)

    @classmethod
    def fit(cls, rows: np.ndarray, centres: np.ndarray) -> "Mixture":
        """By expectation and maximisation, from a Gaussian at each of the `centres`."""
        overall = rows.var(axis=0, dtype=np.float64)
        # Without a floor, a Gaussian of blank patches would shrink to a point.
        floor = np.maximum(_LEAST_VARIANCE_SHARE * overall, _LEAST_VARIANCE)
        variances = np.tile(np.maximum(overall / 2, floor), (len(centres), 1))
        mixture = cls(np.full(len(centres), 1 / len(centres)), centres, variances)
        for _ in range(_ROUNDS):
            counts, sums, squares = mixture.moments(rows)
            counts = np.maximum(counts, _LEAST_COUNT)
            means = sums / counts
            variances = np.maximum(squares / counts - means * means, floor)
            mixture = cls(counts[:, 0] / counts.sum(), means, variances)
        return mixture

    def moments(self, rows: np.ndarray) -> Moments:
        from scipy.sparse import csc_array

        n_gaussians, n_dimensions = self.means.shape
        totals = np.zeros((n_gaussians, 1 + 2 * n_dimensions))
        for part in batches(rows, _CACHED_ROWS):
            powers = np.hstack([np.ones((len(part), 1), part.dtype), part, part * part])
            log_odds = powers @ self._log_density
            log_odds -= log_odds.max(axis=1, keepdims=True)
            kept = np.flatnonzero(log_odds > _LEAST_LOG_ODDS)
            row, gaussian = np.divmod(kept, n_gaussians)
            odds = np.exp(log_odds.ravel()[kept])
            odds /= np.bincount(row, odds)[row]
            starts = np.searchsorted(row, np.arange(len(part) + 1))
            totals += csc_array((odds, gaussian, starts), (n_gaussians, len(part))) @ powers
        return Moments(*np.split(totals, [1, 1 + n_dimensions], axis=1))

    @cached_property
    def _log_density(self) -> np.ndarray:
        """The matrix that takes `[1, x, x * x]` to each weighted Gaussian's log density at `x`."""
        means, variances = self.means, self.variances
        constant = np.log(self.weights) - (means * means / variances + np.log(variances)).sum(1) / 2
        return np.vstack([constant, (means / variances).T, -0.5 / variances.T]).astype(np.float32)
