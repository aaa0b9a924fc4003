"""Choosing a solver once, at fit time, from counted work and never from a clock."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse

from llknn.devices.cpu import CPU
from llknn.solvers import admm
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Objective, Problem, pose
from llknn.solvers.working_set import WorkingSet

# The pilot codes this many training rows by the others, roughly.
_PILOT_ROWS = 8
_PILOT_GAP = 1e-3
_PILOT_SWEEPS = 400
# A tighter `tol` is planned for as if it were this.
_TIGHTEST_TOL = 1e-6
# Costs are in multiply-adds of a large matrix product. In a loop over rows, one costs about:
_LOOP_COST = 4
# ADMM's elementwise step costs about this much a row, and a sample's Python calls this in all.
_STEP_COST = 40
_CALL_COST = 1_000_000
# A sample's working set takes about this many rounds, and its shortlists are about this long.
_ROUNDS_BY_GRAM, _ROUNDS_BY_ROWS = 5, 10
_SHORTLIST_ROWS = 450
# Gathering an entry from a stored Gram matrix costs as much as sweeping it this often.
_GATHER_SWEEPS = 40
# ADMM is not tried on fewer rows, where anything is quick, nor with a larger matrix to invert.
_FEWEST_ADMM_ROWS = 256
_LARGEST_FACTOR = 8192
# It is not expected to finish in fewer steps, and its trial is given no more.
_FEWEST_ADMM_STEPS, _MOST_ADMM_STEPS = 8, 200
# Certifying its codes costs about this many steps.
_CERTIFICATE_STEPS = 2


@dataclass(frozen=True)
class Probing:
    """How a search goes through the index."""

    n_neighbors: int  # The rows that it looks for.
    n_probes: int  # The cells that it visits.
    recall: float  # The share of those rows that it found for held-out training rows.


@dataclass(frozen=True)
class Plan:
    """How a model's samples are coded. It is stored with the model."""

    solver: str
    use_gram: bool  # Whether the working set reads a stored Gram matrix.
    rho: float  # ADMM's penalty.
    # For each search of a neighbourhood model that has an index.
    searches: list[Probing] = field(default_factory=list)


@dataclass(frozen=True)
class _Workload:
    """What the working set is expected to do for one sample, on average."""

    support: float
    members: float  # The size of the working set.
    sweeps: float
    passes: float  # Products with all training rows.


def choose_plan(dictionary: Dictionary, objective: Objective, solver: str) -> Plan:
    """Code a few training rows by the others, and compare what each solver would spend."""
    # On the CPU whatever the device, so that a stored plan suits both.
    dictionary = dictionary.on(CPU)
    size = dictionary.size
    if size < 2:
        return Plan("working-set", dictionary.has_kernel_gram, 1.0)
    row_numbers = np.unique(np.linspace(0, size - 1, _PILOT_ROWS).astype(np.int64))
    pilot = pose(dictionary, objective, dictionary.rows[row_numbers], forbidden=row_numbers)
    tol = min(max(objective.tol, _TIGHTEST_TOL), _PILOT_GAP)
    workload = _measure_workload(pilot, tol)

    by_gram, by_rows = (
        _cost_by_gram(workload, size),
        _cost_by_rows(workload, size, dictionary.width),
    )
    use_gram = dictionary.has_kernel_gram or (dictionary.can_store_gram and by_gram < by_rows)
    density = workload.support / size
    rho = admm.penalty_for(density, objective.alpha, float(dictionary.diagonal.mean()))
    if solver == "auto":
        working_set_cost = (by_gram if use_gram else by_rows) + _CALL_COST
        admm_step_cost = admm.step_cost(dictionary) + _STEP_COST * size
        break_even_steps = int(working_set_cost / admm_step_cost)
        solver = "admm" if _admm_takes_fewer(break_even_steps, pilot, tol, rho) else "working-set"
    return Plan(solver, bool(use_gram), rho)


def _measure_workload(pilot: Problem, tol: float) -> _Workload:
    """Solve the pilot roughly, and extrapolate to `tol`."""
    dictionary = pilot.dictionary
    rough = replace(pilot.objective, tol=_PILOT_GAP, max_iter=_PILOT_SWEEPS)
    solution, passes = WorkingSet(dictionary, dictionary.has_kernel_gram).solve_counting(
        replace(pilot, objective=rough), _zero_codes(pilot)
    )
    # Half of the sweeps are taken to grow with the number of digits asked for.
    digits_ratio = np.log(tol) / np.log(_PILOT_GAP)
    sweeps = solution.n_iter.mean() * (1 + digits_ratio) / 2
    support = solution.codes.nnz / len(pilot)
    with_violators = 1.3 * support + 16
    return _Workload(support, min(dictionary.size, with_violators), sweeps, passes)


def _cost_by_gram(workload: _Workload, size: int) -> float:
    """One sample's cost with a stored Gram matrix. The terms are for one member."""
    gathering_and_sweeping = (workload.sweeps + _GATHER_SWEEPS) * workload.members
    updating_correlations = _ROUNDS_BY_GRAM * size
    return _LOOP_COST * workload.members * (gathering_and_sweeping + updating_correlations)


def _cost_by_rows(workload: _Workload, size: int, width: int) -> float:
    """One sample's cost on shortlists. The terms in its loops count rows read."""
    sweeping = workload.sweeps * 2 * workload.members  # A product and an update for each.
    shortlist_rows = min(size, _SHORTLIST_ROWS + 2 * workload.support)
    updating_correlations = _ROUNDS_BY_ROWS * shortlist_rows
    full_passes = (workload.passes + 0.5) * size * width  # A real `tol` may take one more.
    return _LOOP_COST * width * (sweeping + updating_correlations) + full_passes


def _admm_takes_fewer(steps: int, pilot: Problem, tol: float, rho: float) -> bool:
    """Whether ADMM solves the pilot to `tol` for less than the cost of `steps`."""
    dictionary, alpha = pilot.dictionary, pilot.objective.alpha
    factor_side = dictionary.size if dictionary.gamma else min(dictionary.size, dictionary.width)
    is_hopeless = steps < _FEWEST_ADMM_STEPS or alpha == 0
    if is_hopeless or dictionary.size < _FEWEST_ADMM_ROWS or factor_side > _LARGEST_FACTOR:
        return False
    aim = replace(pilot.objective, tol=tol, max_iter=min(2 * steps, _MOST_ADMM_STEPS))
    solver = admm.Admm(dictionary, alpha, rho)
    trial = solver.solve(replace(pilot, objective=aim), _zero_codes(pilot))
    return bool((trial.gap <= tol).all() and trial.n_iter.mean() + _CERTIFICATE_STEPS < steps)


def _zero_codes(problem: Problem) -> scipy.sparse.csr_matrix:
    return scipy.sparse.csr_matrix(problem.linear.shape)
