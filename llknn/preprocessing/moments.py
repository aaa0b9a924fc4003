"""Means and scatter in float64, from sums that add up over blocks and slices of the rows."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from llknn.preprocessing.pca import regrouped


class Moments(NamedTuple):
    n_rows: np.ndarray  # (1,)
    mean: np.ndarray
    scatter: np.ndarray  # About the mean: a matrix, or only its diagonal.

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray], *, as_matrix: bool) -> "Moments":
        def of_block(block: np.ndarray) -> Moments:
            # From its first row, so that a constant column comes to exactly 0.
            centred = np.subtract(block, block[0], dtype=np.float64)
            centred -= (shift := centred.mean(axis=0))
            scatter = centred.T @ centred if as_matrix else np.einsum("ij,ij->j", centred, centred)
            return cls(np.array([len(block)]), block[0] + shift, scatter)

        return reduce(cls.merge, map(of_block, regrouped(blocks) if as_matrix else blocks))

    @classmethod
    def merge(cls, *parts: "Moments") -> "Moments":
        count, mean, scatter = parts[0]
        for part in parts[1:]:
            step, share = part.mean - mean, part.n_rows / (count + part.n_rows)
            between = np.outer(step, step) if scatter.ndim == 2 else step * step
            scatter = scatter + part.scatter + count * share * between
            count, mean = count + part.n_rows, mean + share * step
        return cls(count, mean, scatter)

    @property
    def standard_spread(self) -> np.ndarray:
        """A constant column's is infinite: it says nothing, whatever it holds in a test row."""
        squares = np.diag(self.scatter) if self.scatter.ndim == 2 else self.scatter
        return np.where(squares > 0, np.sqrt(squares / self.n_rows), np.inf)
