"""One sample's problem on its nearest rows, within a kernel.

Under the rbf kernel, rows are measured from the sample. That changes no distance, and nearby rows
then round far less. A code uses few of a wide neighbourhood's rows, so a row of the Gram matrix
is computed only when the solver first wants it.
"""

from typing import NamedTuple

import numpy as np

from llknn.devices.allocation import aligned, vector
from llknn.devices.lanes import exp, real
from llknn.devices.tiles import (
    PANEL_COLUMNS,
    TILE_ROWS,
    fill_panel,
    make_panels,
    make_tile,
    multiply_tile,
    prefetch_row,
)
from llknn.solvers.groups import SampleProblem
from llknn.solvers.prior import add_prior
from llknn.solvers.rounding import rounding_errors
from llknn.solvers.sweeps import padded

_add_prior = add_prior.function
_ROWS_AHEAD = 4


class ProblemSettings(NamedTuple):
    gamma: float  # 0 without a kernel.
    alpha: float
    beta: float
    sigma: float
    normalize_prior: bool


class Neighborhood(NamedTuple):
    """Room for the rows of one sample after another. A row is known by its place here."""

    rows: np.ndarray  # (most, width)
    panels: np.ndarray  # The same rows, as `multiply_tile` takes its right side.
    norms: np.ndarray  # Squared.
    products: np.ndarray  # With the sample.
    places: np.ndarray  # 0, 1, 2...
    has_gram_row: np.ndarray
    missing: np.ndarray  # Scratch, like the next.
    tile: np.ndarray


def make_neighborhood(most: int, width: int) -> Neighborhood:
    norms = vector(padded(most), real)
    norms[:] = 0  # Its padding is read.
    return Neighborhood(
        rows=aligned(most * width, np.empty(0, real)).reshape(most, width),
        panels=make_panels(most, width, real),
        norms=norms,
        products=vector(most, real),
        places=np.arange(most),
        has_gram_row=np.empty(most, np.uint8),
        missing=np.empty(most + 1, np.int64),
        tile=make_tile(TILE_ROWS, real),
    )


def gather_rows(
    near: Neighborhood,
    training: np.ndarray,
    numbers: np.ndarray,
    n_known: int,
    sample: np.ndarray,
    gamma: float,
) -> None:
    """Fetch the `training` rows with these `numbers`, but for the first `n_known`."""
    rows, panels, norms, products = near.rows, near.panels, near.norms, near.products
    for k in range(n_known, len(numbers)):
        prefetch_row(training, numbers[min(k + _ROWS_AHEAD, len(numbers) - 1)])
        number, norm, product = numbers[k], real(0), real(0)
        if gamma > 0:
            for j in range(len(sample)):
                rows[k, j] = value = training[number, j] - sample[j]
                norm += value * value
        else:
            for j in range(len(sample)):
                rows[k, j] = value = training[number, j]
                norm += value * value
                product += value * sample[j]
        norms[k], products[k] = norm, product
        if (k + 1) % PANEL_COLUMNS == 0 or k + 1 == len(numbers):  # While they are in the cache.
            panel = k // PANEL_COLUMNS
            fill_panel(panels[panel], rows, near.places[panel * PANEL_COLUMNS : k + 1])
    near.has_gram_row[: len(numbers)] = 0  # Those that it had are too short now.


def fill_gram_rows(
    source: tuple[Neighborhood, float], gram: np.ndarray, is_wanted: np.ndarray
) -> None:
    """Compute the wanted rows of `gram` that it lacks. Its columns are padded."""
    (rows, panels, norms, _, _, has_gram_row, missing, tile), gamma = source
    size, n_missing = len(gram), 0
    for k in range(size):
        missing[n_missing] = k
        n_missing += is_wanted[k] > has_gram_row[k]
        has_gram_row[k] |= is_wanted[k]
    places, sharpness, half = missing[:n_missing], real(gamma), real(0.5)
    for first_column in range(0, size, PANEL_COLUMNS):
        panel, at = panels[first_column // PANEL_COLUMNS], np.uint64(first_column)
        for first in range(0, n_missing, TILE_ROWS):
            multiply_tile(rows, places, first, panel, tile)
            for row in range(min(TILE_ROWS, n_missing - first)):
                k = places[first + row]
                for column in range(np.uint64(PANEL_COLUMNS)):
                    product = tile[row, column]
                    closeness = min(product - half * (norms[k] + norms[at + column]), real(0))
                    gram[k, at + column] = exp(sharpness * closeness) if gamma > 0 else product
    for k in places:
        gram[k, k] = real(1) if gamma > 0 else norms[k]


def pose_locally(
    near: Neighborhood, size: int, sample: np.ndarray, settings: ProblemSettings
) -> SampleProblem:
    """The problem on the first `size` rows, over which the prior is scaled."""
    gamma, alpha, beta, sigma, normalize_prior = settings
    sample_norm, linear, largest_norm = np.zeros(1, real), vector(size, real), real(0)
    if gamma == 0:
        for j in range(len(sample)):
            sample_norm[0] += sample[j] * sample[j]
    for k in range(size):
        linear[k], largest_norm = near.products[k], max(largest_norm, near.norms[k])

    none_forbidden, nearest, prior_length = np.full(1, -1), np.empty(1, np.int64), np.empty(1)
    sharpness = min(max(1 / sigma / sigma, 1e-30), np.finfo(real).max)
    _add_prior(
        linear.reshape(1, size),
        sample_norm,
        near.norms[:size],
        none_forbidden,
        gamma,
        sharpness,
        alpha * beta,
        normalize_prior,
        nearest,
        prior_length,
    )
    target_length = beta * prior_length[0]
    constant = (1.0 if gamma > 0 else sample_norm[0]) + alpha * target_length * target_length

    epsilon, rounding = 2 * np.float64(np.finfo(real).eps), np.empty(3)
    longest_row, length = np.sqrt(np.float64(largest_norm)), np.sqrt(np.float64(sample_norm[0]))
    rounding[0], rounding[1], rounding[2] = rounding_errors(
        (epsilon, epsilon), longest_row, length, gamma, sigma, alpha * target_length
    )
    return SampleProblem(linear, constant, rounding, -1)
