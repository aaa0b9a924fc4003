"""The preprocessing, fitted from sums that add up over slices of the training rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from llknn.preprocessing.pca import components_of_scatter, regrouped
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.settings import Settings


class Moments(NamedTuple):
    """Of rows after the steps that need no fitting. In float64."""

    n_rows: np.ndarray  # (1,)
    mean: np.ndarray
    scatter: np.ndarray  # About the mean; only its diagonal where there is no PCA.

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray], settings: Settings) -> "Moments":
        has_pca = settings.reduce != "none"

        def of_block(block: np.ndarray) -> Moments:
            # From its first row, so that a constant column comes to exactly 0.
            centred = np.subtract(block, block[0], dtype=np.float64)
            centred -= (shift := centred.mean(axis=0))
            scatter = centred.T @ centred if has_pca else (centred**2).sum(axis=0)
            return cls(np.array([len(block)]), block[0] + shift, scatter)

        return reduce(cls.merge, map(of_block, regrouped(blocks) if has_pca else blocks))

    @classmethod
    def merge(cls, *parts: "Moments") -> "Moments":
        count, mean, scatter = parts[0]
        for part in parts[1:]:
            step, share = part.mean - mean, part.n_rows / (count + part.n_rows)
            between = np.outer(step, step) if scatter.ndim == 2 else step * step
            scatter = scatter + part.scatter + count * share * between
            count, mean = count + part.n_rows, mean + share * step
        return cls(count, mean, scatter)


def fit_to_moments(first_steps: Preprocessor, moments: Moments, settings: Settings) -> Preprocessor:
    """As `fit_preprocessor` would, without MFA or a projection."""
    n_rows, mean, width = int(moments.n_rows[0]), moments.mean, len(moments.mean)
    covariance, spread, matrix = moments.scatter / n_rows, None, None
    variances = np.diag(covariance) if covariance.ndim == 2 else covariance
    if settings.scale == "standard":
        # A constant column says nothing about the classes, whatever it holds in a test row.
        spread = np.where(variances > 0, np.sqrt(variances), np.inf)
        covariance = covariance / (np.outer(spread, spread) if covariance.ndim == 2 else spread**2)
    is_centred = settings.scale == "standard" or settings.reduce != "none"
    if not is_centred:
        covariance = covariance + mean**2
    if settings.reduce != "none":
        # In the rows' own precision, which decides what is only rounding, and within its range.
        relative = (covariance / (np.trace(covariance) or 1)).astype(first_steps.dtype_for(width))
        components = components_of_scatter(mean, relative, n_rows, settings.n_components)
        matrix = components.matrix(settings.n_components, settings.whiten)
        # Rows end at unit length, so a common factor only keeps their squares in range.
        matrix, length = matrix / (np.sqrt(np.sum(matrix * (covariance @ matrix))) or 1), 1.0
    else:
        length = float(np.sqrt(covariance.sum())) or 1

    def as_step(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values.astype(first_steps.dtype_for(width))

    return replace(
        first_steps,
        offset=as_step(mean if is_centred else None),
        spread=as_step(spread),
        matrix=as_step(matrix),
        lift=length if settings.lift else None,
    )
