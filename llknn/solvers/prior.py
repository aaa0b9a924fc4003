"""From a sample's inner products to its linear term: similarities, plus the prior's term.

A row's closeness is `x.b - |b|^2 / 2`, which differs from `-|x - b|^2 / 2` by a constant.
"""

import numpy as np

from llknn.devices.arguments import Float64Vector, IntVector, RealMatrix, RealVector, Written
from llknn.devices.compiled import vectorized
from llknn.devices.lanes import exp, lane, lanes, largest, real, team, team_stop, total

_RUN_ROWS = 256


def _nearest(products: np.ndarray, row_norms: np.ndarray, forbidden_row: int) -> tuple[float, int]:
    """The largest closeness, and the first row that has it."""
    size, best, best_row = len(products), real(-np.inf), 0
    for first in range(0, size, _RUN_ROWS):
        # Counting vectorises and a maximum does not, so only runs with a closer row are searched.
        start, stop = np.uint64(first + lane()), np.uint64(min(first + _RUN_ROWS, size))
        n_closer = real(0)
        for i in range(start, stop, np.uint64(lanes())):
            n_closer += real(products[i] - row_norms[i] * real(0.5) > best)
        if n_closer > 0:
            for i in range(start, stop, np.uint64(lanes())):
                closeness = products[i] - row_norms[i] * real(0.5)
                if closeness > best and np.int64(i) != forbidden_row:
                    best, best_row = closeness, int(np.int64(i))
    closest = real(largest(best))
    return closest, min(int(-largest(-best_row if best == closest else -size)), size - 1)


def _prior_entry(closeness: float, closest: float, sharpness: float) -> float:
    # With the largest exponent at 0, a small sigma cannot underflow every row.
    return exp(min(closeness - closest, real(0)) * real(sharpness))


@vectorized()
def add_prior(
    products: Written[RealMatrix],
    sample_norms: RealVector,
    row_norms: RealVector,
    forbidden: IntVector,
    gamma: float,
    sharpness: float,
    prior_weight: float,
    normalize: bool,
    nearest: Written[IntVector],
    prior_lengths: Written[Float64Vector],
) -> None:
    """Turn `products` into similarities plus `prior_weight * d`.

    Also writes each sample's `nearest` row, and its `|d|` to `prior_lengths`.
    The norms are squared, `gamma` is 0 without a kernel, and `sharpness` is `1 / sigma^2`.
    """
    size, one_half = len(row_norms), real(0.5)
    for s in range(team(), team_stop(products)):
        product, forbidden_row = products[s], forbidden[s]
        closest, nearest_row = _nearest(product, row_norms, forbidden_row)
        squares = np.float64(0)
        for i in range(lane(), size, lanes()):
            entry = _prior_entry(product[i] - row_norms[i] * one_half, closest, sharpness)
            squares += np.float64(entry * entry if i != forbidden_row else real(0))
        length = np.sqrt(total(squares))
        scale = 1 / length
        if not normalize:
            scale = np.exp(min(np.float64(closest - sample_norms[s] * one_half), 0.0) * sharpness)
        nearest[s], prior_lengths[s] = nearest_row, scale * length
        prior_factor, half_norm = real(prior_weight * scale), sample_norms[s] * one_half
        for i in range(lane(), size, lanes()):
            closeness = product[i] - row_norms[i] * one_half
            similarity = exp(real(gamma) * (closeness - half_norm)) if gamma > 0 else product[i]
            product[i] = similarity + prior_factor * _prior_entry(closeness, closest, sharpness)
