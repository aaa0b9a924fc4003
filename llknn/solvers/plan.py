"""Choosing a solver once, at fit time, from counted work and never from a clock."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from llknn.solvers import admm
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Objective, pose
from llknn.solvers.working_set import WorkingSet

_PILOT_ROWS = 8
_PILOT_GAP = 1e-3
# Costs are in multiply-adds of a large matrix product. Looping over rows, one costs about:
_LOOP_COST = 6
# ADMM's set-up is cubic in the smaller side, and is not worth it beyond this.
_LARGEST_FACTOR = 8192
_FEWEST_ADMM_STEPS = 15
_MOST_ADMM_STEPS = 200


@dataclass(frozen=True)
class Plan:
    solver: str
    use_gram: bool  # Whether the working set reads a stored Gram matrix.
    rho: float  # ADMM's penalty.
    gap_scale: float = 1.0  # How ADMM's own residual foretells the gap.


def choose_plan(dictionary: Dictionary, objective: Objective, solver: str) -> Plan:
    """Code a few training rows by the others, and compare what each solver would spend."""
    size, width, is_linear = dictionary.size, dictionary.width, dictionary.gamma is None
    kernel_gram = dictionary.has_kernel_gram
    if size < 2:
        return Plan("working-set", kernel_gram, 1.0)
    rows = np.unique(np.linspace(0, size - 1, _PILOT_ROWS).astype(np.int64))
    problem = pose(dictionary, objective, dictionary.rows[rows], rows)
    start = scipy.sparse.csr_matrix(problem.linear.shape, dtype=dictionary.dtype)
    rough = replace(problem, objective=replace(objective, tol=_PILOT_GAP, max_iter=400))
    pilot, passes = WorkingSet(dictionary, kernel_gram).solve_counting(rough, start)
    support = pilot.codes.nnz / len(rows)
    tol = min(max(objective.tol, 1e-6), _PILOT_GAP)
    sweeps = pilot.n_iter.mean() * np.log(tol) / np.log(_PILOT_GAP)
    members = min(size, 1.3 * support + 16)

    with_gram = _LOOP_COST * members * (sweeps * members + 6 * size)
    without = _LOOP_COST * members * sweeps * 2 * width + (passes + 1) * size * width
    use_gram = kernel_gram or (dictionary.can_store_gram and with_gram < without)
    rho = admm.penalty_for(support / size, objective.alpha, float(dictionary.diagonal.mean()))
    plan = Plan("working-set" if solver == "auto" else solver, bool(use_gram), rho)

    affordable_steps = int((with_gram if use_gram else without) / admm.step_cost(dictionary))
    factor_size = min(size, width) if is_linear else size
    may_win = objective.alpha > 0 and factor_size <= _LARGEST_FACTOR
    if solver == "admm" or (
        solver == "auto" and may_win and affordable_steps >= _FEWEST_ADMM_STEPS
    ):
        aim = replace(problem, objective=replace(objective, tol=tol))
        patience = (
            _MOST_ADMM_STEPS if solver == "admm" else min(2 * affordable_steps, _MOST_ADMM_STEPS)
        )
        steps, gap_scale = admm.Admm(dictionary, objective.alpha, rho).rehearse(aim, patience)
        if solver == "admm" or steps + 2 < affordable_steps:
            return replace(plan, solver="admm", gap_scale=gap_scale or 1.0)
    return plan
