"""The papers' solver: FISTA on all training rows, batched over samples.

It minimises the P of `problem`. Choose it to follow the papers or to check another solver: it
needs the most iterations, so `auto` never picks it.

The step is the papers' `1 / L`, with `L = 2 (largest eigenvalue of K + alpha)`. Each sample
restarts its momentum when that points uphill.
"""

import numpy as np
import scipy.sparse

from llknn.devices.arguments import Float64Vector, IntVector, RealMatrix, Written
from llknn.devices.compiled import vectorized
from llknn.devices.lanes import lane, lanes, real, team, team_stop, total
from llknn.solvers.batched import State, iterate
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Problem, Solution

# Keeps the estimate of a gap below the gap, as `batched` asks.
_ESTIMATE_SCALE = 0.01


class Fista:
    """Holds the step size for one dictionary."""

    def __init__(self, dictionary: Dictionary) -> None:
        self._largest_eigenvalue = dictionary.largest_eigenvalue

    def solve(self, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
        return iterate(self, problem, start)

    def begin(self, problem: Problem, start: scipy.sparse.csr_matrix) -> State:
        device = problem.dictionary.device
        codes = device.to_dense(start, problem.dictionary.dtype)
        return [codes, codes.copy(), device.xp.ones(len(problem))]

    def step(self, problem: Problem, state: State) -> np.ndarray:
        codes, extrapolated, nesterov_t = state
        objective, device = problem.objective, problem.dictionary.device
        curvature = max(self._largest_eigenvalue + objective.alpha, 1e-30)
        step_lengths = device.xp.empty(len(problem))
        _update(
            codes=codes,
            extrapolated=extrapolated,
            nesterov_t=nesterov_t,
            products=problem.dictionary.gram_times(extrapolated),
            linear=problem.linear,
            constant=problem.constant,
            forbidden=problem.forbidden,
            threshold=objective.threshold,
            alpha=objective.alpha,
            curvature=curvature,
            step_lengths=step_lengths,
        )
        # A step times the curvature is a violation, whose square over alpha is about a gap.
        gap_a_length = _ESTIMATE_SCALE * curvature**2 / (objective.alpha or 1)
        return gap_a_length * device.fetch(step_lengths)


@vectorized()
def _update(
    codes: Written[RealMatrix],
    extrapolated: Written[RealMatrix],
    nesterov_t: Written[Float64Vector],
    products: Written[RealMatrix],
    linear: RealMatrix,
    constant: Float64Vector,
    forbidden: IntVector,
    threshold: float,
    alpha: float,
    curvature: float,
    step_lengths: Written[Float64Vector],
) -> None:
    """One proximal step from the `extrapolated` codes, given their `products` with K.

    `nesterov_t` is the sequence `t` that sets the momentum. `step_lengths` gets each step's
    squared length over `constant`.
    """
    step, prox_threshold, ridge = real(1 / curvature), real(threshold / curvature), real(alpha)
    for s in range(team(), team_stop(codes)):
        code, point, own_linear, product = codes[s], extrapolated[s], linear[s], products[s]
        forbidden_row, last_t = forbidden[s], nesterov_t[s]
        squared_length, progress = real(0), real(0)
        for i in range(lane(), len(code), lanes()):
            unshrunk = point[i] + step * (own_linear[i] - product[i] - ridge * point[i])
            value = (
                unshrunk - min(max(unshrunk, -prox_threshold), prox_threshold)
                if i != forbidden_row
                else real(0)
            )
            squared_length += (value - point[i]) * (value - point[i])
            progress += (value - point[i]) * (value - code[i])
            product[i] = value  # Held here until the momentum is known.
        if not total(progress) > 0:
            last_t = 1.0
        next_t = (1 + np.sqrt(1 + 4 * last_t * last_t)) / 2
        momentum = real((last_t - 1) / next_t)
        for i in range(lane(), len(code), lanes()):
            point[i] = product[i] + momentum * (product[i] - code[i])
            code[i] = product[i]
        nesterov_t[s], step_lengths[s] = next_t, total(squared_length) / max(constant[s], 1e-30)
