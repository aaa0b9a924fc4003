"""The duality gap of one code, within a kernel of either device."""

import numpy as np

from llknn.devices.lanes import lane, lanes, largest, total

# The entries of a sample's `rounding`: the size of the error in one entry of `B'x`, in one entry
# of `Kv` at |v| = 1, and in the whole of `alpha beta d`.
SIMILARITY_ERROR, PRODUCT_ERROR, PRIOR_ERROR = range(3)


def relative_gap(
    linear: np.ndarray,
    correlation: np.ndarray,
    code: np.ndarray,
    constant: float,
    rounding: np.ndarray,
    threshold: float,
    alpha: float,
) -> tuple[float, float]:
    """The gap over P(v), and the part of it that only allows for rounding.

    With `c` the correlation, `t` the threshold and `u = soft(c, t) / alpha`, a row's term of the
    gap is written as `alpha (v - u)^2 + 2 (t |v| - clip(c, t) v)`: a violation and a slack.
    Nothing cancels in that form, and an error `e` in `c` raises the gap's square root by at most
    `|e| / sqrt(alpha)`.
    """
    squared_violation, slack, explained, alignment = 0.0, 0.0, 0.0, 0.0
    l1, l2_squared, support_size = 0.0, 0.0, 0.0
    for i in range(lane(), len(code), lanes()):
        value, own_correlation = np.float64(code[i]), np.float64(correlation[i])
        clipped = min(max(own_correlation, -threshold), threshold)
        mismatch = alpha * value - (own_correlation - clipped)
        squared_violation += mismatch * mismatch
        slack += threshold * abs(value) - clipped * value
        explained += linear[i] * value
        alignment += own_correlation * value
        l1 += abs(value)
        l2_squared += value * value
        support_size += value != 0
    alignment, l1, l2_squared = total(alignment), total(l1), total(l2_squared)
    squared_residual = constant - total(explained) - alignment
    objective = max(squared_residual + alpha * l2_squared + 2 * threshold * l1, 1e-300)
    error = (
        np.sqrt(total(support_size))
        * (rounding[SIMILARITY_ERROR] + rounding[PRODUCT_ERROR] * np.sqrt(l2_squared))
        + rounding[PRIOR_ERROR]
    )
    if alpha > 0:
        allowance = error * error / alpha
        root = np.sqrt(max(total(squared_violation / alpha + 2 * slack), 0.0)) + np.sqrt(allowance)
        return root * root / objective, allowance / objective
    # The lasso's own gap, at the residual shrunk until it is dual feasible.
    largest_correlation = threshold
    for i in range(lane(), len(code), lanes()):
        largest_correlation = max(largest_correlation, np.float64(abs(correlation[i])))
    scale = threshold / largest(largest_correlation)
    gap = (1 - scale) * (1 - scale) * squared_residual + 2 * (threshold * l1 - scale * alignment)
    return (max(gap, 0.0) + 2 * error * l1) / objective, 2 * error * l1 / objective
