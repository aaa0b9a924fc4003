"""ADMM on all training rows, batched over samples: one matrix product an iteration.

It minimises the P of `problem`. Choose it for dense codes on well-conditioned rows, where it
needs few iterations whatever the support. It suits neither `alpha = 0` nor a large kernel.

It splits P into the quadratic, solved exactly through an inverse that is formed once, and the
L1 term. Each side takes half of the ridge, which makes both strongly convex and allows
over-relaxation close to 2. In Douglas-Rachford form, with `w` the only state:

    z = prox(w);    v = (K + (alpha / 2 + rho) I)^-1 (linear + rho (2z - w));    w += 1.9 (v - z)
"""

import numpy as np
import scipy.sparse

from llknn.devices.arguments import Float64Vector, IntVector, RealMatrix, Written
from llknn.devices.compiled import vectorized
from llknn.devices.lanes import lane, lanes, real, team, team_stop, total
from llknn.errors import InputError
from llknn.solvers.batched import State, iterate
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Problem, Solution

_RELAXATION = 1.9
# Keeps the estimate of a gap below the gap, as `batched` asks.
_ESTIMATE_SCALE = 0.3


def penalty_for(density: float, alpha: float, mean_diagonal: float) -> float:
    """A good `rho` for codes with this share of non-zeros: zeros need holding more firmly.

    The weights and the exponent are empirical.
    """
    density = min(max(density, 0.02), 0.95)
    zeros_a_nonzero = (1 - density) / density
    gram_scale = mean_diagonal or 1
    for_ridge = 0.6 * alpha
    for_zeros = 0.35 * gram_scale * zeros_a_nonzero**0.7
    return for_ridge + for_zeros


def step_cost(dictionary: Dictionary) -> int:
    """Multiply-adds in one sample's iteration."""
    return dictionary.size * (2 * dictionary.width if _is_thin(dictionary) else dictionary.size)


def _is_thin(dictionary: Dictionary) -> bool:
    """Whether two products with the rows cost less than one with an m x m inverse."""
    return dictionary.gamma is None and dictionary.size > 2.1 * dictionary.width


class Admm:
    """Holds the inverse for one dictionary, `alpha` and `rho`."""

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
        # The point at which these codes, were they optimal, would stay put.
        threshold = problem.objective.threshold
        at_zeros = problem.correlation(codes).clip(-threshold, threshold)
        subgradient = xp.where(codes == 0, at_zeros, threshold * xp.sign(codes))
        points = (self._shift * codes + subgradient) / self._rho
        right_sides = (problem.linear + self._rho * (2 * codes - points)) / self._shift
        return [codes, points, right_sides]

    def step(self, problem: Problem, state: State) -> np.ndarray:
        codes, points, right_sides = state
        products = right_sides @ self._matrix
        if self._thin:
            products = products @ self._matrix.T
        objective, device = problem.objective, problem.dictionary.device
        gap_estimates = device.xp.empty(len(problem))
        _update(
            codes=codes,
            points=points,
            right_sides=right_sides,
            products=products,
            is_thin=self._thin,
            linear=problem.linear,
            constant=problem.constant,
            forbidden=problem.forbidden,
            threshold=objective.threshold,
            alpha=objective.alpha,
            rho=self._rho,
            gap_estimates=gap_estimates,
        )
        return device.fetch(gap_estimates)


@vectorized()
def _update(
    codes: Written[RealMatrix],
    points: Written[RealMatrix],
    right_sides: Written[RealMatrix],
    products: RealMatrix,
    is_thin: bool,
    linear: RealMatrix,
    constant: Float64Vector,
    forbidden: IntVector,
    threshold: float,
    alpha: float,
    rho: float,
    gap_estimates: Written[Float64Vector],
) -> None:
    """Advance `w` (`points`) and `z` (`codes`), and form the next system's `right_sides`.

    `products` is `v` or, if `is_thin`, the right side less `v`. A gap's estimate goes with
    `|v - z|^2` over the value that P would have at `z`, if that were optimal.
    """
    prox_threshold, shrink = real(threshold / rho), real(rho / (rho + alpha / 2))
    scale, penalty, relaxation = real(1 / (rho + alpha / 2)), real(rho), real(_RELAXATION)
    for s in range(team(), team_stop(codes)):
        code, point, right_side = codes[s], points[s], right_sides[s]
        own_linear, product = linear[s], products[s]
        forbidden_row, mismatch, gain = forbidden[s], real(0), real(0)
        for i in range(lane(), len(code), lanes()):
            difference = (right_side[i] - product[i] if is_thin else product[i]) - code[i]
            next_point = point[i] + relaxation * difference
            clipped = min(max(next_point, -prox_threshold), prox_threshold)
            next_value = shrink * (next_point - clipped)
            next_value = next_value if i != forbidden_row else real(0)
            next_side = scale * (own_linear[i] + penalty * (next_value + next_value - next_point))
            point[i], code[i], right_side[i] = next_point, next_value, next_side
            mismatch += difference * difference
            gain += own_linear[i] * next_value - real(threshold) * abs(next_value)
        objective = max(constant[s] - total(gain), 1e-3 * constant[s] + 1e-30)
        gap_estimates[s] = _ESTIMATE_SCALE * total(mismatch) / objective
