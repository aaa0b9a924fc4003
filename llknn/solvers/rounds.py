"""The rules of a working set's rounds, for the kernels of both devices."""

import numpy as np

from llknn.devices.lanes import lane, lanes, real, total

_MAX_STALLED_ROUNDS = 12
# A round ends once its violation is this share of the violation of the rows that it added.
_ROUND_ACCURACY = 0.03


def cut(values: np.ndarray, count: int) -> float:
    """A level from 0 up that about `count` of `values` exceed; more where they tie."""
    squares, low, level = real(0), real(0), real(0)
    for i in range(lane(), len(values), lanes()):
        squares += values[i] * values[i]
    high = real(np.sqrt(total(squares) / count))
    for _ in range(16):
        above = real(0)
        for i in range(lane(), len(values), lanes()):
            above += real(1) if values[i] > level else real(0)
        above = total(above)
        if above >= count:
            low = level
        else:
            high = level
        if high == 0 or (count <= above and above <= count + count // 8):
            break
        level = real((low + high) / 2)
    return low


def find_violators(
    slope: np.ndarray,
    code: np.ndarray,
    half: float,
    alpha: float,
    fewest: int,
    share: float,
    excess: np.ndarray,
) -> tuple[float, int, float, float]:
    """Pick `fewest` rows to join the support, or that `share` of its size if this is more.

    They are those whose `excess`, filled in here, is above the returned level. Also returns the
    size of the two together, and the squared violation of the support and of the new rows.
    """
    support, held, joining, added = real(0), 0.0, real(0), 0.0
    for i in range(lane(), len(code), lanes()):
        is_used = code[i] != 0
        violation = slope[i] - alpha * code[i] - np.copysign(half, np.float64(code[i]))
        support += real(is_used)
        held += violation * violation if is_used else 0.0
        excess[i] = real(0) if is_used else max(abs(slope[i]) - real(half), real(0))
    support = total(support)
    level = cut(excess, max(fewest, int(share * support)))
    for i in range(lane(), len(code), lanes()):
        joining += real(excess[i] > level)
        added += np.float64(excess[i]) * excess[i] if excess[i] > level else 0.0
    return level, int(support + total(joining)), total(held), total(added)


def round_target(gap: float, tol: float, alpha: float, held: float, added: float) -> float:
    """The squared violation at which a round ends."""
    reach = tol / gap if alpha > 0 else tol / gap * tol / gap
    return max(_ROUND_ACCURACY * added, min(0.7 * reach, 0.25) * (added + held))


def count_stalled(stalled: int, gap: float, best: float) -> int:
    return 0 if gap < 0.9 * best else stalled + 1


def is_over(gap: float, allowance: float, tol: float, stalled: int) -> bool:
    is_noise = allowance > tol / 2 and gap < 16 * allowance
    return not gap > tol or is_noise or stalled > _MAX_STALLED_ROUNDS


def momentum_cap(alpha: float, mean_curvature: float, stalled: int) -> float:
    """The best constant momentum at this conditioning, or none as a last resort."""
    root = np.sqrt(alpha / mean_curvature)
    return (1 - root) / (1 + root) if stalled < _MAX_STALLED_ROUNDS - 2 else 0.0


def next_momentum(age: int, progress: float, cap: float) -> tuple[int, float]:
    """FISTA's momentum, which restarts after a sweep that turned back."""
    age = age + 1 if progress > 0 else 0
    return age, real(min(cap, age / (age + 2)))


def sweeps_allowed(spent: int, max_sweeps: int) -> int:
    return min(max_sweeps - spent, 100 + 2 * spent)
