"""One sample's rounds on the CPU, over some or all training rows, within a kernel."""

import numpy as np

from llknn.devices.allocation import vector
from llknn.devices.compiled import inlined
from llknn.devices.lanes import real
from llknn.solvers.gap import relative_gap
from llknn.solvers.groups import Candidates, Outcome, Penalties, SampleProblem, Stopping
from llknn.solvers.members import admit_by_gram, admit_by_rows
from llknn.solvers.rounds import (
    count_stalled,
    find_violators,
    is_over,
    momentum_cap,
    round_target,
    sweeps_allowed,
)
from llknn.solvers.sweeps import BY_GRAM, Members, RoundLimits, descend, padded

# A round adds this many rows to the working set, or this share of the support if that is more.
NEW_ROWS = 40
NEW_SHARE = 0.6


def supply_gram_rows(source: object, gram: np.ndarray, is_wanted: np.ndarray) -> None:
    """A kernel that computes the rows of its Gram matrix on demand puts its own function here."""


def _combine(
    matrix: np.ndarray, row_numbers: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """`out = weights @ matrix[row_numbers]`, for a multiple of four rows: four in each pass."""
    for j in range(len(out)):
        out[j] = 0
    for k in range(0, len(row_numbers), 4):
        row0, row1 = matrix[row_numbers[k]], matrix[row_numbers[k + 1]]
        row2, row3 = matrix[row_numbers[k + 2]], matrix[row_numbers[k + 3]]
        weight0, weight1, weight2, weight3 = (
            weights[k],
            weights[k + 1],
            weights[k + 2],
            weights[k + 3],
        )
        for j in range(len(out)):
            out[j] += weight0 * row0[j] + weight1 * row1[j] + weight2 * row2[j] + weight3 * row3[j]


def _subtract_products(
    linear: np.ndarray,
    matrix: np.ndarray,
    row_numbers: np.ndarray,
    combined: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out = linear - matrix[row_numbers] @ combined`. Four rows at once hide memory's delay."""
    last = len(row_numbers) - 1
    for k0 in range(0, len(row_numbers), 4):
        k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
        row0, row1 = matrix[row_numbers[k0]], matrix[row_numbers[k1]]
        row2, row3 = matrix[row_numbers[k2]], matrix[row_numbers[k3]]
        dot0 = dot1 = dot2 = dot3 = real(0)
        for j in range(len(combined)):
            dot0 += row0[j] * combined[j]
            dot1 += row1[j] * combined[j]
            dot2 += row2[j] * combined[j]
            dot3 += row3[j] * combined[j]
        out[k0], out[k1], out[k2], out[k3] = (
            linear[k0] - dot0,
            linear[k1] - dot1,
            linear[k2] - dot2,
            linear[k3] - dot3,
        )


@inlined
def solve_restricted(
    candidates: Candidates,
    problem: SampleProblem,
    penalties: Penalties,
    stopping: Stopping,
    code: np.ndarray,
    correlation: np.ndarray,
    scratch: np.ndarray,
) -> Outcome:
    """Minimise one sample's P over its K candidates, updating `code` and `correlation` in place.

    Both are (K,), and `correlation` must be `linear - Kv` on entry: from a zero code, a copy of
    `linear`. `scratch` may have any length; what does not fit in it is allocated. To solve on a
    Gram matrix, make the calling kernel with `Kernel(function, BY_GRAM=True)`.
    """
    matrix, row_numbers, diagonal, gram_source = candidates
    linear, constant, rounding, forbidden = problem
    threshold, alpha = penalties
    tol, max_sweeps, gap_share = stopping
    size, width = len(code), matrix.shape[1]
    first_code, first_correlation = vector(size, real), vector(size, real)
    for i in range(size):
        first_code[i], first_correlation[i] = code[i], correlation[i]
    excess, combined = vector(size, real), vector(width, real)
    weights = vector(size + 4, real)
    members, used = np.empty(size + 1, np.uint32), np.empty(size + 4, np.int64)
    is_wanted = np.empty(size, np.uint8)
    block = np.empty((0, 0), real)
    # Given a literal 0, numba compiles each helper twice.
    n_members = sweeps = stalled = len(block)
    best_gap = np.inf
    while True:
        if forbidden >= 0:
            correlation[forbidden] = 0
        gap, allowance = relative_gap(
            linear, correlation, code, constant, rounding, threshold, alpha
        )
        if not sweeps:
            tol = max(tol, gap_share * min(gap, 1.0))
        stalled, best_gap = count_stalled(stalled, gap, best_gap), min(best_gap, gap)
        if is_over(gap, allowance, tol, stalled) or sweeps >= max_sweeps:
            break

        # The working set is the support and the worst violators.
        level, _, support_violation, new_violation = find_violators(
            correlation, code, threshold, alpha, NEW_ROWS, NEW_SHARE, excess
        )
        for i in range(size):
            is_wanted[i] = (code[i] != 0) | (excess[i] > level)
        if BY_GRAM:
            supply_gram_rows(gram_source, matrix, is_wanted)
            block, n_members = admit_by_gram(matrix, block, members, n_members, is_wanted, scratch)
        else:
            n_members = 0
            for i in range(size):
                members[n_members] = i
                n_members += is_wanted[i]
            block = admit_by_rows(matrix, row_numbers, members[:n_members], scratch)

        curvature = vector(n_members, real)
        set_correlation, set_code = vector(n_members, real), vector(n_members, real)
        mean_curvature = 0.0
        for k in range(n_members):
            i = int(np.int64(members[k]))
            own_curvature = diagonal[row_numbers[i]] + alpha
            curvature[k], set_correlation[k], set_code[k] = own_curvature, correlation[i], code[i]
            mean_curvature += curvature[k] / n_members
        limits = RoundLimits(
            max_momentum=momentum_cap(alpha, mean_curvature, stalled),
            target=round_target(gap, tol, alpha, support_violation, new_violation),
            max_sweeps=sweeps_allowed(sweeps, max_sweeps),
        )
        block_width = padded(n_members if BY_GRAM else width)
        sweeps += descend(
            Members(block, block_width, curvature, set_correlation, set_code), penalties, limits
        )

        # The correlation is recomputed from the code, so that rounding cannot build up.
        n_used = 0
        for k in range(n_members):
            code[members[k]] = weights[n_used] = set_code[k]
            used[n_used] = members[k] if BY_GRAM else k
            n_used += set_code[k] != 0
        while n_used % 4:  # `_combine` takes four rows at a time.
            used[n_used], weights[n_used] = used[0], 0
            n_used += 1
        if BY_GRAM:
            _combine(matrix, used[:n_used], weights, combined)
            for i in range(size):
                correlation[i] = linear[i] - combined[i]
        else:
            _combine(block, used[:n_used], weights, combined)
            _subtract_products(linear, matrix, row_numbers, combined, correlation)

    squared_distance = 0.0
    for i in range(size):
        change = np.float64(code[i] - first_code[i])
        squared_distance += change * (first_correlation[i] - correlation[i])
    return Outcome(gap, sweeps, np.sqrt(abs(squared_distance)))
