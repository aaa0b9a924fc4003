"""The confidence from which answers are right often enough: Learn then Test.

The method is that of Angelopoulos, Bates and others (2021), with fixed-sequence tests from several
starts. Each threshold gets an exact binomial test. A sequence goes from its start to ever lower
thresholds, and ends at the first that fails, so its tests need no correction for their number.
The starts share the risk, so that one early error does not end them all.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.special

_RISK = 0.05
# The thresholds accept 1, 2... of this many equal parts of the rows. Sequences start at these.
_N_PARTS, _STARTS = 400, (20, 100, 200, 320)
# With rows enough for this many errors, the tests give up about a tenth of the errors allowed.
_ERRORS_WANTED, _MOST_ROWS = 400, 100_000


@dataclass(frozen=True)
class Acceptance:
    """What `n_rows` held-out rows, each of another family, prove with 95% confidence."""

    threshold: float | None  # The least confidence that is accepted. None: the level is not met.
    reachable: float  # The highest `min_precision` that these rows prove.
    n_rows: int
    accepted_share: float = 0.0  # Of these rows.


def rows_wanted(level: float) -> int:
    """The held-out rows with which the threshold accepts nearly all that it could."""
    return math.ceil(_ERRORS_WANTED / max(1 - level, _ERRORS_WANTED / _MOST_ROWS))


def find_acceptance(
    confidence: np.ndarray, is_right: np.ndarray, is_novel: np.ndarray, level: float
) -> Acceptance:
    """From independent rows, whose labels have had no part in shaping the `confidence`."""
    n_rows, confidence, is_right = len(is_novel), confidence[~is_novel], is_right[~is_novel]
    if not len(confidence):
        return Acceptance(None, 0.0, n_rows)
    order = np.argsort(-confidence)
    falling = confidence[order]
    thresholds = falling[-(-np.arange(1, _N_PARTS + 1) * len(falling) // _N_PARTS) - 1]
    n_accepted = np.searchsorted(-falling, -thresholds, side="right")
    n_right = np.cumsum(is_right[order])[n_accepted - 1]
    proven = _least_precision(n_right, n_accepted, _RISK / len(_STARTS))
    starts = np.array(_STARTS) - 1
    reachable = float(proven[starts].max())
    if reachable < level:
        return Acceptance(None, reachable, n_rows)
    failures = np.r_[np.flatnonzero(proven < level), _N_PARTS]
    last_start = starts[proven[starts] >= level].max()
    last = failures[failures > last_start].min() - 1
    return Acceptance(float(thresholds[last]), reachable, n_rows, float(n_accepted[last] / n_rows))


def stricter(first: Acceptance | None, second: Acceptance | None) -> Acceptance | None:
    """The one that accepts less."""
    if first is None or second is None:
        return None
    return max(
        first, second, key=lambda each: math.inf if each.threshold is None else each.threshold
    )


def _least_precision(n_right: np.ndarray, n_accepted: np.ndarray, risk: float) -> np.ndarray:
    """Clopper and Pearson's lower bound: the highest level that the binomial test rejects."""
    bound = scipy.special.betaincinv(np.maximum(n_right, 1), n_accepted - n_right + 1, risk)
    return np.where(n_right > 0, bound, 0.0)
