"""The duality gap of any candidate codes, over all training rows.

Here and in the solvers' kernels, `code` is `v`, `slope` is `linear - Kv`, and `half` is `lam / 2`.
"""

import numpy as np

from llknn.devices.compiled import vectorized
from llknn.devices.lanes import lane, lanes, largest, team, team_stop, total
from llknn.solvers.problem import Problem


def certify(problem: Problem, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each dense code's gap over P(v), and the part of it that only allows for rounding."""
    slope, device = problem.slope(codes), problem.dictionary.device
    out = device.xp.empty((len(problem), 2))
    half, alpha = problem.objective.lam / 2, problem.objective.alpha
    _certify(problem.linear, slope, codes, problem.constant, problem.noise, half, alpha, out)
    gap, allowance = device.fetch(out).T
    return gap, allowance


def relative_gap(
    linear: np.ndarray,
    slope: np.ndarray,
    code: np.ndarray,
    constant: float,
    noise: np.ndarray,
    half: float,
    alpha: float,
) -> tuple[float, float]:
    """`certify` for one code, within a kernel.

    With `u = soft(slope, half) / alpha`, a row's term of the gap is written as
    `alpha (v - u)^2 + 2 (half |v| - clip(slope) v)`. Nothing cancels in that form, and an error
    `e` in the slope raises the gap's square root by at most `|e| / sqrt(alpha)`.
    """
    violation, slack, explained, aligned, l1, l2, support = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(lane(), len(code), lanes()):
        v, c = np.float64(code[i]), np.float64(slope[i])
        clipped = min(max(c, -half), half)
        mismatch = alpha * v - (c - clipped)
        violation += mismatch * mismatch
        slack += half * abs(v) - clipped * v
        explained += linear[i] * v
        aligned += c * v
        l1 += abs(v)
        l2 += v * v
        support += v != 0
    aligned, l1, l2 = total(aligned), total(l1), total(l2)
    residual = constant - total(explained) - aligned
    value = max(residual + alpha * l2 + 2 * half * l1, 1e-300)
    error = np.sqrt(total(support)) * (noise[0] + noise[1] * np.sqrt(l2)) + noise[2]
    if alpha > 0:
        allowance = error * error / alpha
        root = np.sqrt(max(total(violation / alpha + 2 * slack), 0.0)) + np.sqrt(allowance)
        return root * root / value, allowance / value
    # The lasso's own gap, at the residual shrunk until it is dual feasible.
    steepest = half
    for i in range(lane(), len(code), lanes()):
        steepest = max(steepest, np.float64(abs(slope[i])))
    shrink = half / largest(steepest)
    gap = (1 - shrink) * (1 - shrink) * residual + 2 * (half * l1 - shrink * aligned)
    return (max(gap, 0.0) + 2 * error * l1) / value, 2 * error * l1 / value


@vectorized("real[,] real[,] real[,] float64[] float64[,] float64 float64 float64[,]!")
def _certify(
    linear: np.ndarray,
    slope: np.ndarray,
    codes: np.ndarray,
    constant: np.ndarray,
    noise: np.ndarray,
    half: float,
    alpha: float,
    out: np.ndarray,
) -> None:
    for s in range(team(), team_stop(codes)):
        out[s, 0], out[s, 1] = relative_gap(
            linear[s], slope[s], codes[s], constant[s], noise[s], half, alpha
        )
