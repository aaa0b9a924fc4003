"""The duality gap of any candidate codes, over all training rows."""

import numpy as np

from llknn.devices.arguments import Float64Matrix, Float64Vector, RealMatrix, Written
from llknn.devices.compiled import vectorized
from llknn.devices.lanes import team, team_stop
from llknn.solvers.gap import relative_gap
from llknn.solvers.problem import Problem


def certify(problem: Problem, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each dense code's gap over P(v), and the part of it that only allows for rounding."""
    objective, device = problem.objective, problem.dictionary.device
    out = device.xp.empty((len(problem), 2))
    _certify(
        linear=problem.linear,
        correlation=problem.correlation(codes),
        codes=codes,
        constant=problem.constant,
        rounding=problem.rounding,
        threshold=objective.threshold,
        alpha=objective.alpha,
        out=out,
    )
    gap, allowance = device.fetch(out).T
    return gap, allowance


@vectorized()
def _certify(
    linear: RealMatrix,
    correlation: RealMatrix,
    codes: RealMatrix,
    constant: Float64Vector,
    rounding: Float64Matrix,
    threshold: float,
    alpha: float,
    out: Written[Float64Matrix],
) -> None:
    for s in range(team(), team_stop(codes)):
        out[s, 0], out[s, 1] = relative_gap(
            linear[s], correlation[s], codes[s], constant[s], rounding[s], threshold, alpha
        )
