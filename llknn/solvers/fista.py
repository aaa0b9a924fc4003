"""The papers' solver: FISTA on all training rows, batched over samples.

The step is the papers' `1 / L`, with `L = 2 (largest eigenvalue of K + alpha)`. Each sample
restarts its momentum when that points uphill.
"""

import numpy as np
import scipy.sparse

from llknn.devices.compiled import vectorized
from llknn.devices.lanes import lane, lanes, real, team, team_stop, total
from llknn.solvers.batched import State, iterate
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Problem, Solution


class Fista:
    def __init__(self, dictionary: Dictionary) -> None:
        self._largest_eigenvalue = dictionary.largest_eigenvalue

    def solve(self, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
        return iterate(self, problem, start)

    def begin(self, problem: Problem, start: scipy.sparse.csr_matrix) -> State:
        device = problem.dictionary.device
        codes = device.to_dense(start, problem.dictionary.dtype)
        return [codes, codes.copy(), device.xp.ones(len(problem))]

    def step(self, problem: Problem, state: State) -> np.ndarray:
        codes, ahead, pace = state
        objective, device = problem.objective, problem.dictionary.device
        curvature = max(self._largest_eigenvalue + objective.alpha, 1e-30)
        moved = device.xp.empty(len(problem))
        product = problem.dictionary.gram_times(ahead)
        _update(
            codes, ahead, pace, product, problem.linear, problem.constant, problem.forbidden,
            objective.lam / 2, objective.alpha, curvature, moved,
        )  # fmt: skip
        return 0.01 * curvature**2 / (objective.alpha or 1) * device.fetch(moved)


@vectorized(
    "real[,]! real[,]! float64[]! real[,]! real[,] float64[] int64[] float64 float64 float64 "
    "float64[]!"
)
def _update(
    codes: np.ndarray,
    ahead: np.ndarray,
    pace: np.ndarray,
    product: np.ndarray,
    linear: np.ndarray,
    constant: np.ndarray,
    forbidden: np.ndarray,
    half: float,
    alpha: float,
    curvature: float,
    moved: np.ndarray,
) -> None:
    """`moved` is each step's squared length over `constant`; `product` is overwritten."""
    step, threshold, ridge = real(1 / curvature), real(half / curvature), real(alpha)
    for s in range(team(), team_stop(codes)):
        code, point, own, fresh = codes[s], ahead[s], linear[s], product[s]
        barred, last_pace, length, progress = forbidden[s], pace[s], real(0), real(0)
        for i in range(lane(), len(code), lanes()):
            pulled = point[i] + step * (own[i] - fresh[i] - ridge * point[i])
            value = pulled - min(max(pulled, -threshold), threshold) if i != barred else real(0)
            length += (value - point[i]) * (value - point[i])
            progress += (value - point[i]) * (value - code[i])
            fresh[i] = value
        if not total(progress) > 0:
            last_pace = 1.0
        next_pace = (1 + np.sqrt(1 + 4 * last_pace * last_pace)) / 2
        momentum = real((last_pace - 1) / next_pace)
        for i in range(lane(), len(code), lanes()):
            point[i] = fresh[i] + momentum * (fresh[i] - code[i])
            code[i] = fresh[i]
        pace[s], moved[s] = next_pace, total(length) / max(constant[s], 1e-30)
