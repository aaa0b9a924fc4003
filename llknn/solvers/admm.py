"""ADMM, for dense codes on well-conditioned rows: one matrix product an iteration.

It splits P into the quadratic, solved exactly through an inverse that is formed once, and the
L1 term. Each side takes half of the ridge, which makes both strongly convex and allows
over-relaxation close to 2. In Douglas-Rachford form, with `w` the only state:

    z = prox(w);    v = (K + (alpha / 2 + rho) I)^-1 (linear + rho (2z - w));    w += 1.9 (v - z)
"""

import numpy as np
import scipy.sparse

from llknn.devices.compiled import vectorized
from llknn.devices.lanes import lane, lanes, real, team, team_stop, total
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
        rows, device, xp = dictionary.rows, dictionary.device, dictionary.device.xp
        inner = rows.T @ rows if self._thin else dictionary.gram.copy()
        inner.ravel()[:: len(inner) + 1] += self._shift
        # The matrix is `shift` times the inverse; by Woodbury, that is I - FF' for thin rows.
        if self._thin:
            self._matrix = device.solve_lower(xp.linalg.cholesky(inner), rows.T).T
        else:
            self._matrix = xp.ascontiguousarray(device.invert(inner) * self._shift)

    def solve(self, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
        return iterate(self, problem, start)

    def begin(self, problem: Problem, start: scipy.sparse.csr_matrix) -> State:
        xp = problem.dictionary.device.xp
        codes = problem.dictionary.device.to_dense(start, problem.dictionary.dtype)
        if not start.nnz:
            return [codes, xp.zeros_like(codes), problem.linear / self._shift]
        # The state at which these codes, were they optimal, would stay put.
        half = problem.objective.lam / 2
        pull = xp.where(codes == 0, problem.slope(codes).clip(-half, half), half * xp.sign(codes))
        state = (self._shift * codes + pull) / self._rho
        return [codes, state, (problem.linear + self._rho * (2 * codes - state)) / self._shift]

    def step(self, problem: Problem, state: State) -> np.ndarray:
        codes, point, right = state
        product = right @ self._matrix
        if self._thin:
            product = product @ self._matrix.T
        objective, device = problem.objective, problem.dictionary.device
        guess = device.xp.empty(len(problem))
        _update(
            codes, point, right, product, self._thin, problem.linear, problem.constant,
            problem.forbidden, objective.lam / 2, objective.alpha, self._rho, guess,
        )  # fmt: skip
        return device.fetch(guess)


@vectorized(
    "real[,]! real[,]! real[,]! real[,] boolean real[,] float64[] int64[] float64 float64 float64 "
    "float64[]!"
)
def _update(
    codes: np.ndarray,
    point: np.ndarray,
    right: np.ndarray,
    product: np.ndarray,
    thin: bool,
    linear: np.ndarray,
    constant: np.ndarray,
    forbidden: np.ndarray,
    half: float,
    alpha: float,
    rho: float,
    guess: np.ndarray,
) -> None:
    """The `guess` at each gap is `|v - z|^2` over the value that `z` would have, if optimal."""
    threshold, shrink = real(half / rho), real(rho / (rho + alpha / 2))
    scale, weight, relaxation = real(1 / (rho + alpha / 2)), real(rho), real(_RELAXATION)
    for s in range(team(), team_stop(codes)):
        z, w, r, q, p = codes[s], point[s], right[s], linear[s], product[s]
        barred, mismatch, gain = forbidden[s], real(0), real(0)
        for i in range(lane(), len(z), lanes()):
            difference = (r[i] - p[i] if thin else p[i]) - z[i]
            moved = w[i] + relaxation * difference
            kept = shrink * (moved - min(max(moved, -threshold), threshold))
            kept = kept if i != barred else real(0)
            w[i], z[i], r[i] = moved, kept, scale * (q[i] + weight * (kept + kept - moved))
            mismatch += difference * difference
            gain += q[i] * kept - real(half) * abs(kept)
        value = max(constant[s] - total(gain), 1e-3 * constant[s] + 1e-30)
        guess[s] = 0.3 * total(mismatch) / value
