"""The papers' solver: FISTA on all training rows, batched over samples.

The step is the papers' `1 / L`, with `L = 2 (largest eigenvalue of K + alpha)`. Each sample
restarts its momentum when that points uphill.
"""

import numpy as np
import scipy.sparse

from llknn.compiled import kernel
from llknn.solvers.batched import State, iterate
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Problem, Solution


class Fista:
    def __init__(self, dictionary: Dictionary) -> None:
        self._largest_eigenvalue = dictionary.largest_eigenvalue()

    def solve(self, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
        return iterate(self, problem, start)

    def begin(self, problem: Problem, start: scipy.sparse.csr_matrix) -> State:
        return [start.toarray(), start.toarray(), np.ones(len(problem))]

    def step(self, problem: Problem, state: State) -> np.ndarray:
        codes, ahead, pace = state
        objective = problem.objective
        curvature = max(self._largest_eigenvalue + objective.alpha, 1e-30)
        moved = np.empty(len(problem))
        product = problem.dictionary.gram_times(ahead)
        half, alpha = objective.lam / 2, objective.alpha
        _update(
            codes, ahead, pace, product, problem.linear, problem.forbidden,
            half, alpha, curvature, moved,
        )  # fmt: skip
        return 0.01 * curvature**2 * moved / (alpha or 1) / np.maximum(problem.constant, 1e-30)


@kernel("real[,]! real[,]! float64[]! real[,] real[,] int64[] float64 float64 float64 float64[]!")
def _update(
    codes: np.ndarray,
    ahead: np.ndarray,
    pace: np.ndarray,
    product: np.ndarray,
    linear: np.ndarray,
    forbidden: np.ndarray,
    half: float,
    alpha: float,
    curvature: float,
    moved: np.ndarray,
) -> None:
    real = codes.dtype.type
    step, threshold, ridge = real(1 / curvature), real(half / curvature), real(alpha)
    new = np.empty(codes.shape[1], codes.dtype)
    for s in range(len(codes)):
        code, point = codes[s], ahead[s]
        for i in range(len(code)):
            pulled = point[i] + step * (linear[s, i] - product[s, i] - ridge * point[i])
            new[i] = pulled - min(max(pulled, -threshold), threshold)
        if forbidden[s] >= 0:
            new[forbidden[s]] = 0
        length = progress = real(0)
        for i in range(len(code)):
            length += (new[i] - point[i]) ** 2
            progress += (new[i] - point[i]) * (new[i] - code[i])
        last_pace = pace[s] if progress > 0 else 1.0
        pace[s] = (1 + np.sqrt(1 + 4 * last_pace**2)) / 2
        momentum = real((last_pace - 1) / pace[s])
        for i in range(len(code)):
            point[i] = new[i] + momentum * (new[i] - code[i])
            code[i] = new[i]
        moved[s] = length
