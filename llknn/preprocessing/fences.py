"""The scalings `common` and `robust`, which no outlier can ruin.

Each column is clipped at fences far beyond its usual values, and then divided by a spread. Both
come from quantiles, so a code such as 9999 moves neither.
"""

from typing import NamedTuple

import numpy as np

_COMMON_TAIL, _ROBUST_TAIL = 0.005, 0.05  # The share of the rows that is ignored at each end.
_DEVIATIONS_BETWEEN_ROBUST_TAILS = 3.29  # Of a normal distribution.
_ROBUST_FENCE = 8  # In spreads beyond those tails, so that a row out there still looks novel.


class Fences(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    spread: np.ndarray


def common_fences(sample: np.ndarray) -> Fences:
    """One spread for all columns, which keeps their units: the usual range of the widest."""
    least, low, high, most = _ends(sample, _COMMON_TAIL)
    spread = (high - low).max() or (most - least).max() or 1
    return Fences(low - spread, high + spread, np.full_like(low, spread))


def robust_fences(sample: np.ndarray) -> Fences:
    """A spread for each column: about its standard deviation, or its range if that is all it has.

    So a yes-no column stays 0 and 1, however rare its ones are.
    """
    least, low, high, most = _ends(sample, _ROBUST_TAIL)
    is_yes_no = ((sample == least) | (sample == most)).all(axis=0)
    usual = (high - low) / _DEVIATIONS_BETWEEN_ROBUST_TAILS
    spread = np.where(is_yes_no | (usual == 0), most - least, usual)
    spread[spread == 0] = 1
    return Fences(low - _ROBUST_FENCE * spread, high + _ROBUST_FENCE * spread, spread)


def _ends(sample: np.ndarray, tail: float) -> np.ndarray:
    """Of each column: its least value, the same without that `tail`, and so for its largest."""
    n_ignored = min(int(np.ceil(tail * len(sample))), (len(sample) - 1) // 4)
    in_order = np.sort(sample.T.copy(), axis=1)
    return np.ascontiguousarray(in_order[:, [0, n_ignored, -1 - n_ignored, -1]].T)
