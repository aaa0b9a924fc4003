"""Whether two classifiers differ, from their results on the same test rows."""

from collections.abc import Sequence

import numpy as np
import scipy.special


def mcnemar(wins: int, losses: int) -> float:
    """The exact two-sided p-value, where no row was tested twice."""
    return min(1.0, 2 * float(scipy.special.bdtr(min(wins, losses), wins + losses, 0.5)))


def corrected_t_test(differences: Sequence[float], test_share: float) -> float:
    """Nadeau and Bengio's two-sided p-value for repeated random splits, which overlap.

    `differences` are in accuracy, one a split. `test_share` is test rows over training rows.
    """
    count, mean = len(differences), abs(np.mean(differences))
    variance = np.var(differences, ddof=1) * (1 / count + test_share)
    if variance == 0:
        return float(mean == 0)
    return 2 * float(scipy.special.stdtr(count - 1, -mean / np.sqrt(variance)))
