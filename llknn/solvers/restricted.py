"""One sample's rounds on the CPU, over some or all training rows, within a kernel."""

import numpy as np

from llknn.devices.compiled import inlined
from llknn.devices.lanes import real
from llknn.solvers.certificate import relative_gap
from llknn.solvers.members import admit_by_gram, admit_by_rows
from llknn.solvers.rounds import (
    count_stalled,
    find_violators,
    is_over,
    momentum_cap,
    round_target,
    sweeps_allowed,
)
from llknn.solvers.sweeps import BY_GRAM, descend, padded

# A round adds this many rows to the working set, or this share of the support if that is more.
_NEW_ROWS = 40
_NEW_SHARE = 0.6


def _combine(matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, total: np.ndarray) -> None:
    """`total = weights @ matrix[rows]`, for a multiple of four rows: four in each pass."""
    for j in range(len(total)):
        total[j] = 0
    for k in range(0, len(rows), 4):
        a, b, c, d = matrix[rows[k]], matrix[rows[k + 1]], matrix[rows[k + 2]], matrix[rows[k + 3]]
        p, q, r, s = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for j in range(len(total)):
            total[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]


def _subtract_products(
    linear: np.ndarray, matrix: np.ndarray, rows: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """`out = linear - matrix[rows] @ vector`. Four rows at once hide the wait for memory."""
    last = len(rows) - 1
    for e in range(0, len(rows), 4):
        f, g, h = min(e + 1, last), min(e + 2, last), min(e + 3, last)
        a, b, c, d = matrix[rows[e]], matrix[rows[f]], matrix[rows[g]], matrix[rows[h]]
        p = q = r = s = real(0)
        for j in range(len(vector)):
            p += a[j] * vector[j]
            q += b[j] * vector[j]
            r += c[j] * vector[j]
            s += d[j] * vector[j]
        out[e], out[f], out[g], out[h] = linear[e] - p, linear[f] - q, linear[g] - r, linear[h] - s


@inlined
def solve_restricted(
    matrix: np.ndarray,
    rows: np.ndarray,
    diagonal: np.ndarray,
    linear: np.ndarray,
    slope: np.ndarray,
    code: np.ndarray,
    forbidden: int,
    constant: float,
    noise: np.ndarray,
    half: float,
    alpha: float,
    tol: float,
    enough: float,
    max_sweeps: int,
    scratch: np.ndarray,
) -> tuple[float, int, float]:
    """Solve one sample's problem on `rows` of `matrix`, updating `code` and `slope` in place.

    `matrix` is the training rows or, `BY_GRAM`, a Gram matrix of which `rows` is all. It stops
    at `tol`, or at the share `enough` of the first gap. Returns the relative gap on these rows,
    the sweeps made, and how far `Bv` moved.
    """
    size, width = len(code), matrix.shape[1]
    first_code, first_slope = np.empty(size, real), np.empty(size, real)
    for i in range(size):
        first_code[i], first_slope[i] = code[i], slope[i]
    excess, total, weights = np.empty(size, real), np.empty(width, real), np.empty(size + 4, real)
    members, used = np.empty(size + 1, np.uint32), np.empty(size + 4, np.int64)
    is_wanted = np.empty(size, np.uint8)
    block = np.empty((0, 0), real)
    n = sweeps = stalled = len(block)  # Given a literal 0, numba compiles each helper twice.
    best = np.inf
    while True:
        if forbidden >= 0:
            slope[forbidden] = 0
        gap, allowance = relative_gap(linear, slope, code, constant, noise, half, alpha)
        if not sweeps:
            tol = max(tol, enough * min(gap, 1.0))
        stalled, best = count_stalled(stalled, gap, best), min(best, gap)
        if is_over(gap, allowance, tol, stalled) or sweeps >= max_sweeps:
            break

        level, _, held, added = find_violators(
            slope, code, half, alpha, _NEW_ROWS, _NEW_SHARE, excess
        )
        for i in range(size):
            is_wanted[i] = (code[i] != 0) | (excess[i] > level)
        if BY_GRAM:
            block, n = admit_by_gram(matrix, block, members, n, is_wanted, scratch)
        else:
            n = 0
            for i in range(size):
                members[n] = i
                n += is_wanted[i]
            block = admit_by_rows(matrix, rows, members[:n], scratch)

        curvature, set_slope, set_code = np.empty(n, real), np.empty(n, real), np.empty(n, real)
        mean_curvature = 0.0
        for k in range(n):
            i = int(np.int64(members[k]))
            curvature[k], set_slope[k], set_code[k] = diagonal[rows[i]] + alpha, slope[i], code[i]
            mean_curvature += curvature[k] / n
        sweeps += descend(
            block, padded(n if BY_GRAM else width), curvature, set_slope, set_code, half, alpha,
            momentum_cap(alpha, mean_curvature, stalled),
            round_target(gap, tol, alpha, held, added), sweeps_allowed(sweeps, max_sweeps),
        )  # fmt: skip

        # The slope is recomputed from the code, so that rounding cannot build up.
        support = 0
        for k in range(n):
            code[members[k]] = weights[support] = set_code[k]
            used[support] = members[k] if BY_GRAM else k
            support += set_code[k] != 0
        while support % 4:
            used[support], weights[support] = used[0], 0
            support += 1
        if BY_GRAM:
            _combine(matrix, used[:support], weights, total)
            for i in range(size):
                slope[i] = linear[i] - total[i]
        else:
            _combine(block, used[:support], weights, total)
            _subtract_products(linear, matrix, rows, total, slope)

    moved = 0.0
    for i in range(size):
        moved += np.float64(code[i] - first_code[i]) * (first_slope[i] - slope[i])
    return gap, sweeps, np.sqrt(abs(moved))
