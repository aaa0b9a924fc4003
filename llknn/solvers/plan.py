"""Choosing a solver once, at fit time, from counted work and never from a clock."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from llknn.devices.cpu import CPU
from llknn.solvers import admm
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Objective, Problem, pose
from llknn.solvers.working_set import WorkingSet

_PILOT_ROWS = 8
_PILOT_GAP = 1e-3
# Costs are in multiply-adds of a large matrix product. In a loop over rows, one costs about:
_LOOP_COST = 4
# ADMM's elementwise step costs about this much a row, and a sample's Python calls this in all.
_STEP_COST = 40
_CALL_COST = 1_000_000
# ADMM is not tried on fewer rows, where anything is quick, nor with a larger matrix to invert.
_FEWEST_ADMM_ROWS = 256
_LARGEST_FACTOR = 8192
_ADMM_STEPS = (8, 200)


@dataclass(frozen=True)
class Plan:
    solver: str
    use_gram: bool  # Whether the working set reads a stored Gram matrix.
    rho: float  # ADMM's penalty.


def choose_plan(dictionary: Dictionary, objective: Objective, solver: str) -> Plan:
    """Code a few training rows by the others, and compare what each solver would spend."""
    # On the CPU whatever the device, so that a stored plan suits both.
    dictionary = dictionary.on(CPU)
    size, width = dictionary.size, dictionary.width
    if size < 2:
        return Plan("working-set", dictionary.has_kernel_gram, 1.0)
    rows = np.unique(np.linspace(0, size - 1, _PILOT_ROWS).astype(np.int64))
    problem = pose(dictionary, objective, dictionary.rows[rows], rows)
    start = scipy.sparse.csr_matrix(problem.linear.shape)
    rough = replace(problem, objective=replace(objective, tol=_PILOT_GAP, max_iter=400))
    pilot, passes = WorkingSet(dictionary, dictionary.has_kernel_gram).solve_counting(rough, start)

    tol = min(max(objective.tol, 1e-6), _PILOT_GAP)
    sweeps = pilot.n_iter.mean() * (1 + np.log(tol) / np.log(_PILOT_GAP)) / 2
    support = pilot.codes.nnz / len(rows)
    members = min(size, 1.3 * support + 16)
    with_gram = _LOOP_COST * members * ((sweeps + 40) * members + 5 * size)
    without = _LOOP_COST * width * (sweeps * 2 * members + 10 * min(size, 450 + 2 * support))
    without += (passes + 0.5) * size * width
    use_gram = dictionary.has_kernel_gram or (dictionary.can_store_gram and with_gram < without)
    rho = admm.penalty_for(support / size, objective.alpha, float(dictionary.diagonal.mean()))
    plan = Plan(solver, bool(use_gram), rho)
    if solver != "auto":
        return plan
    cost = (with_gram if use_gram else without) + _CALL_COST
    steps = int(cost / (admm.step_cost(dictionary) + _STEP_COST * size))
    aim = replace(objective, tol=tol, max_iter=min(2 * steps, _ADMM_STEPS[1]))
    is_admm = _admm_takes_fewer(steps, replace(problem, objective=aim), start, rho)
    return replace(plan, solver="admm" if is_admm else "working-set")


def _admm_takes_fewer(
    steps: int, problem: Problem, start: scipy.sparse.csr_matrix, rho: float
) -> bool:
    dictionary, objective = problem.dictionary, problem.objective
    factor = dictionary.size if dictionary.gamma else min(dictionary.size, dictionary.width)
    is_hopeless = steps < _ADMM_STEPS[0] or objective.alpha == 0
    if is_hopeless or dictionary.size < _FEWEST_ADMM_ROWS or factor > _LARGEST_FACTOR:
        return False
    trial = admm.Admm(dictionary, objective.alpha, rho).solve(problem, start)
    return bool((trial.gap <= objective.tol).all() and trial.n_iter.mean() + 2 < steps)
