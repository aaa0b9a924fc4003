"""The duality gap of any candidate codes, over all training rows."""

import numpy as np

from llknn.solvers import kernels
from llknn.solvers.problem import Problem


def certify(problem: Problem, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each dense code's gap over P(v), and the part of it that only allows for rounding."""
    slope = problem.dictionary.gram_times(codes)
    np.subtract(problem.linear, slope, out=slope)
    barred = np.flatnonzero(problem.forbidden >= 0)
    slope[barred, problem.forbidden[barred]] = 0
    out = np.empty((len(problem), 2))
    half, alpha = problem.objective.lam / 2, problem.objective.alpha
    kernels.certify(problem.linear, slope, codes, problem.constant, problem.noise, half, alpha, out)
    return out[:, 0], out[:, 1]
