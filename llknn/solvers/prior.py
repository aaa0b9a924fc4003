"""From a sample's inner products to its linear term: similarities, plus the prior's pull."""

import numpy as np

from llknn.devices.compiled import vectorized
from llknn.devices.lanes import exp, lane, lanes, largest, real, team, team_stop, total

_RUN = 256


def _nearest(products: np.ndarray, row_norms: np.ndarray, barred: int) -> tuple[float, int]:
    """The largest `x.b - |b|^2 / 2`, and the first row that has it."""
    size, best, best_row = len(products), real(-np.inf), 0
    for first in range(0, size, _RUN):
        # Counting vectorises and a maximum does not, so only runs that hold a record are searched.
        start, stop = np.uint64(first + lane()), np.uint64(min(first + _RUN, size))
        records = real(0)
        for i in range(start, stop, np.uint64(lanes())):
            records += real(products[i] - row_norms[i] * real(0.5) > best)
        if records > 0:
            for i in range(start, stop, np.uint64(lanes())):
                closeness = products[i] - row_norms[i] * real(0.5)
                if closeness > best and np.int64(i) != barred:
                    best, best_row = closeness, int(np.int64(i))
    peak = real(largest(best))
    return peak, min(int(-largest(-best_row if best == peak else -size)), size - 1)


def _weight(closeness: float, peak: float, sharpness: float) -> float:
    # With the largest exponent at 0, a small sigma cannot underflow every row.
    return exp(min(closeness - peak, real(0)) * real(sharpness))


@vectorized("real[,]! real[] real[] int64[] float64 float64 float64 boolean int64[]! float64[]!")
def add_prior(
    products: np.ndarray,
    norms: np.ndarray,
    row_norms: np.ndarray,
    forbidden: np.ndarray,
    gamma: float,
    sharpness: float,
    pull: float,
    normalize: bool,
    nearest: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Turn `products` into similarities plus `pull * d`; also find the nearest row, and `|d|`.

    The norms are squared, `gamma` is 0 without a kernel, and `sharpness` is `1 / sigma^2`.
    """
    size, half = len(row_norms), real(0.5)
    for s in range(team(), team_stop(products)):
        own, barred = products[s], forbidden[s]
        peak, nearest_row = _nearest(own, row_norms, barred)
        squares = np.float64(0)
        for i in range(lane(), size, lanes()):
            weight = _weight(own[i] - row_norms[i] * half, peak, sharpness)
            squares += np.float64(weight * weight if i != barred else real(0))
        length = np.sqrt(total(squares))
        scale = 1 / length
        if not normalize:
            scale = np.exp(min(np.float64(peak - norms[s] * half), 0.0) * sharpness)
        nearest[s], lengths[s] = nearest_row, scale * length
        height, offset = real(pull * scale), norms[s] * half
        for i in range(lane(), size, lanes()):
            closeness = own[i] - row_norms[i] * half
            similarity = exp(real(gamma) * (closeness - offset)) if gamma > 0 else own[i]
            own[i] = similarity + height * _weight(closeness, peak, sharpness)
