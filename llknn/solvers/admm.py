"""ADMM, for dense codes on well-conditioned rows: one matrix product an iteration.

It splits P into the quadratic, solved exactly through an inverse that is formed once, and the
L1 term. Each side takes half of the ridge, which makes both strongly convex and allows
over-relaxation close to 2. In Douglas-Rachford form, with `w` the only state:

    z = prox(w);    v = (K + (alpha / 2 + rho) I)^-1 (linear + rho (2z - w));    w += 1.9 (v - z)
"""

import numpy as np
import scipy.linalg
import scipy.sparse

from llknn.compiled import kernel
from llknn.errors import InputError
from llknn.solvers.batched import State, iterate
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Problem, Solution

_RELAXATION = 1.9


def penalty_for(density: float, alpha: float, mean_diagonal: float) -> float:
    """A good `rho` for codes with this share of non-zeros: zeros need holding more firmly."""
    density = min(max(density, 0.02), 0.95)
    return 0.6 * alpha + 0.35 * (mean_diagonal or 1) * ((1 - density) / density) ** 0.7


def step_cost(dictionary: Dictionary) -> int:
    """Multiply-adds in one sample's iteration."""
    return dictionary.size * (2 * dictionary.width if _is_thin(dictionary) else dictionary.size)


def _is_thin(dictionary: Dictionary) -> bool:
    return dictionary.gamma is None and dictionary.size > 2.1 * dictionary.width


class Admm:
    def __init__(self, dictionary: Dictionary, alpha: float, rho: float) -> None:
        self._rho, self._shift, self._thin = rho, alpha / 2 + rho, _is_thin(dictionary)
        if not self._thin and not dictionary.can_store_gram:
            raise InputError(
                f"solver admm would need a {dictionary.size:,} x {dictionary.size:,} matrix; "
                "use solver auto"
            )
        rows = dictionary.rows
        inner = rows.T @ rows if self._thin else dictionary.gram.copy()
        inner[np.diag_indices_from(inner)] += self._shift
        factor = scipy.linalg.cholesky(inner, lower=True, overwrite_a=True, check_finite=False)
        # The matrix is `shift` times the inverse; by Woodbury, that is I - FF' for thin rows.
        if self._thin:
            self._matrix = scipy.linalg.solve_triangular(factor, rows.T, lower=True).T
        else:
            (invert,) = scipy.linalg.get_lapack_funcs(["potri"], [factor])
            lower = invert(factor, lower=True, overwrite_c=True)[0]
            self._matrix = np.ascontiguousarray((lower + np.tril(lower, -1).T) * self._shift)

    def solve(self, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
        return iterate(self, problem, start)

    def begin(self, problem: Problem, start: scipy.sparse.csr_matrix) -> State:
        codes = start.toarray()
        if not start.nnz:
            return [codes, np.zeros_like(codes), problem.linear / self._shift]
        # The state at which these codes, were they optimal, would stay put.
        slope = problem.linear - problem.dictionary.gram_times(codes)
        half = problem.objective.lam / 2
        pull = np.where(codes == 0, slope.clip(-half, half), half * np.sign(codes))
        state = (self._shift * codes + pull) / self._rho
        return [codes, state, (problem.linear + self._rho * (2 * codes - state)) / self._shift]

    def step(self, problem: Problem, state: State) -> np.ndarray:
        codes, point, right = state
        product = right @ self._matrix
        if self._thin:
            product = product @ self._matrix.T
        objective, sums = problem.objective, np.empty((len(problem), 2))
        _update(
            codes, point, right, product, self._thin, problem.linear, problem.forbidden,
            objective.lam / 2, objective.alpha, self._rho, sums,
        )  # fmt: skip
        value = np.maximum(problem.constant - sums[:, 1], 1e-3 * problem.constant + 1e-30)
        return 0.3 * sums[:, 0] / value


@kernel(
    "real[,]! real[,]! real[,]! real[,] boolean real[,] int64[] float64 float64 float64 float64[,]!"
)
def _update(
    codes: np.ndarray,
    point: np.ndarray,
    right: np.ndarray,
    product: np.ndarray,
    thin: bool,
    linear: np.ndarray,
    forbidden: np.ndarray,
    half: float,
    alpha: float,
    rho: float,
    sums: np.ndarray,
) -> None:
    """Also sums `|v - z|^2`, and what an optimal code would take off the constant term."""
    real = codes.dtype.type
    threshold, shrink = real(half / rho), real(rho / (rho + alpha / 2))
    scale, weight, relaxation = real(1 / (rho + alpha / 2)), real(rho), real(_RELAXATION)
    own = real(1 if thin else 0)
    sign = real(-1 if thin else 1)
    for s in range(len(codes)):
        z, w, r, q, p = codes[s], point[s], right[s], linear[s], product[s]
        mismatch = gain = real(0)
        for i in range(len(z)):
            difference = own * r[i] + sign * p[i] - z[i]
            w[i] += relaxation * difference
            z[i] = shrink * (w[i] - min(max(w[i], -threshold), threshold))
            r[i] = scale * (q[i] + weight * (z[i] + z[i] - w[i]))
            mismatch += difference * difference
            gain += q[i] * z[i] - real(half) * abs(z[i])
        sums[s, 0] = mismatch
        sums[s, 1] = gain
        barred = forbidden[s]
        if barred >= 0:
            sums[s, 1] -= q[barred] * z[barred]
            z[barred] = 0
            r[barred] = scale * (q[barred] - weight * w[barred])
