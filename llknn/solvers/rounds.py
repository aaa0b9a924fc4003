"""The rules of a working set's rounds, for the kernels of both devices.

A round adds the worst violators to the support, and sweeps that set until its violation is small.
"""

import numpy as np

from llknn.devices.lanes import lane, lanes, real, total

_MAX_STALLED_ROUNDS = 12
# A round ends once its violation is this share of the violation of the rows that it added.
_ROUND_ACCURACY = 0.03
# It ends sooner at this share of the violation that would just meet `tol`,
_TOL_MARGIN = 0.7
# provided that it has cut the violation to this share.
_MOST_VIOLATION_LEFT = 0.25
# A round has stalled unless it brings the gap below this share of the best so far.
_STALLED_SHARE = 0.9
# A gap within this many allowances for rounding cannot be relied on to fall.
ROUNDING_FLOOR = 16
_BISECTIONS = 16
# A round may make this many sweeps, and twice those of the rounds before it.
_FIRST_SWEEPS = 100


def approximate_kth_largest(values: np.ndarray, count: int) -> float:
    """A level from 0 up that about `count` of `values` exceed; more where they tie."""
    squares, low, level = real(0), real(0), real(0)
    for i in range(lane(), len(values), lanes()):
        squares += values[i] * values[i]
    # No more than `count` values can exceed this.
    high = real(np.sqrt(total(squares) / count))
    for _ in range(_BISECTIONS):
        n_above = real(0)
        for i in range(lane(), len(values), lanes()):
            n_above += real(1) if values[i] > level else real(0)
        n_above = total(n_above)
        if n_above >= count:
            low = level
        else:
            high = level
        if high == 0 or (count <= n_above and n_above <= count + count // 8):
            break
        level = real((low + high) / 2)
    return low


def find_violators(
    correlation: np.ndarray,
    code: np.ndarray,
    threshold: float,
    alpha: float,
    fewest: int,
    share: float,
    excess: np.ndarray,
) -> tuple[float, int, float, float]:
    """Pick `fewest` rows to join the support, or that `share` of its size if this is more.

    They are those whose `excess`, filled in here, is above the returned level. Also returns the
    size of the two together, and the squared violation of the support and of the new rows.
    """
    support_size, support_violation, n_joining, new_violation = real(0), 0.0, real(0), 0.0
    for i in range(lane(), len(code), lanes()):
        is_used = code[i] != 0
        violation = correlation[i] - alpha * code[i] - np.copysign(threshold, np.float64(code[i]))
        support_size += real(is_used)
        support_violation += violation * violation if is_used else 0.0
        excess[i] = real(0) if is_used else max(abs(correlation[i]) - real(threshold), real(0))
    support_size = total(support_size)
    level = approximate_kth_largest(excess, max(fewest, int(share * support_size)))
    for i in range(lane(), len(code), lanes()):
        n_joining += real(excess[i] > level)
        new_violation += np.float64(excess[i]) * excess[i] if excess[i] > level else 0.0
    return (
        level,
        int(support_size + total(n_joining)),
        total(support_violation),
        total(new_violation),
    )


def round_target(
    gap: float, tol: float, alpha: float, support_violation: float, new_violation: float
) -> float:
    """The squared violation at which a round ends."""
    # The gap goes with the squared violation, but the lasso's with its root.
    share_for_tol = tol / gap if alpha > 0 else tol / gap * tol / gap
    return max(
        _ROUND_ACCURACY * new_violation,
        min(_TOL_MARGIN * share_for_tol, _MOST_VIOLATION_LEFT)
        * (new_violation + support_violation),
    )


def count_stalled(stalled: int, gap: float, best_gap: float) -> int:
    """The number of stalled rounds in a row, with the one that ended at `gap`."""
    return 0 if gap < _STALLED_SHARE * best_gap else stalled + 1


def is_over(gap: float, allowance: float, tol: float, stalled: int) -> bool:
    """Whether the code is solved, or more rounds cannot help it. A NaN gap ends them too."""
    is_lost_in_rounding = allowance > tol / 2 and gap < ROUNDING_FLOOR * allowance
    return not gap > tol or is_lost_in_rounding or stalled > _MAX_STALLED_ROUNDS


def momentum_cap(alpha: float, mean_curvature: float, stalled: int) -> float:
    """The best constant momentum at this conditioning, or none as a last resort."""
    root = np.sqrt(alpha / mean_curvature)
    return (1 - root) / (1 + root) if stalled < _MAX_STALLED_ROUNDS - 2 else 0.0


def next_momentum(age: int, progress: float, max_momentum: float) -> tuple[int, float]:
    """The sweeps since a restart, and FISTA's momentum. A sweep that turned back restarts it."""
    age = age + 1 if progress > 0 else 0
    return age, real(min(max_momentum, age / (age + 2)))


def sweeps_allowed(spent: int, max_sweeps: int) -> int:
    """The most sweeps of the next round, after `spent` in earlier ones."""
    return min(max_sweeps - spent, _FIRST_SWEEPS + 2 * spent)
