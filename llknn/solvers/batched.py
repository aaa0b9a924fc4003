"""The loop that the whole-batch solvers share: iterate, set samples aside, certify, resume."""

from typing import Protocol

import numpy as np
import scipy.sparse

from llknn.solvers.certificate import certify
from llknn.solvers.problem import Problem, Solution
from llknn.solvers.rounds import ROUNDING_FLOOR

# All samples are certified after this many steps at most, then whenever the total has doubled.
_FIRST_STAGE_STEPS = 60
# This many samples are certified ahead of the others, once within this factor of the tolerance.
_PROBES = 8
_NEAR = 30
# The scale of the estimates is this quantile of the probes' gaps over their estimates.
_SCALE_QUANTILE = 0.8

State = list[np.ndarray]  # Arrays on the device, with one row a sample; the first holds the codes.


class Iteration(Protocol):
    def begin(self, problem: Problem, start: scipy.sparse.csr_matrix) -> State: ...

    def step(self, problem: Problem, state: State) -> np.ndarray:
        """Advance `state` in place; return an estimate of each gap, which errs on the low side."""


def iterate(iteration: Iteration, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
    """Iterate each sample until its own gap meets the tolerance, or stops falling.

    A certificate costs as much as an iteration, so the work goes in stages, each of which ends
    when a cheap estimate of the gap says "done". A few probes set the estimate's scale. Where
    that was wrong, a sample's own gap corrects it for the next stage.
    """
    objective, device = problem.objective, problem.dictionary.device
    state = iteration.begin(problem, start)
    codes, gap = device.xp.empty_like(problem.linear), np.full(len(problem), np.inf)
    n_iter, pending = np.zeros(len(problem), np.int64), np.arange(len(problem))
    targets: np.ndarray | None = None
    while len(pending):
        spent = int(n_iter[pending].max())
        max_steps = min(max(_FIRST_STAGE_STEPS, spent), objective.max_iter - spent)
        estimates, steps = _run_stage(iteration, problem, state, targets, max_steps)
        new_gap, allowance = certify(problem, state[0])
        has_stalled = ~(new_gap < gap[pending]) & (steps == max_steps)
        codes[pending], gap[pending] = state[0], new_gap
        n_iter[pending] += steps

        is_unsolved = new_gap > objective.tol
        has_steps_left = n_iter[pending] < objective.max_iter
        is_moving = (estimates > 0) & ~has_stalled
        is_above_rounding = (allowance < objective.tol / 2) | (new_gap > ROUNDING_FLOOR * allowance)
        keep = np.flatnonzero(is_unsolved & has_steps_left & is_moving & is_above_rounding)
        # Aim at half the tolerance, supposing that the gap falls as its estimate does.
        targets = estimates[keep] * objective.tol / new_gap[keep] / 2
        pending, problem, state = pending[keep], problem.take(keep), [part[keep] for part in state]
    return Solution(device.to_sparse(codes), gap, n_iter)


def _run_stage(
    iteration: Iteration, problem: Problem, state: State, targets: np.ndarray | None, max_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Step until each estimate meets its target; return the last estimates and the step counts.

    Without `targets`, probes set them once the samples are near the tolerance.
    """
    last_estimates, steps = np.empty(len(problem)), np.empty(len(problem), np.int64)
    active, active_state = np.arange(len(problem)), state
    tol, scale = problem.objective.tol, 1.0
    for step in range(1, max_steps + 1):
        estimates = iteration.step(problem, active_state)
        if targets is None and np.median(estimates) * scale <= _NEAR * tol:
            probes = np.arange(min(_PROBES, len(problem)))
            gaps = certify(problem.take(probes), active_state[0][probes])[0]
            ratios = gaps / np.maximum(estimates[probes], 1e-300)
            scale = float(np.quantile(ratios, _SCALE_QUANTILE))
            if np.median(gaps) <= _NEAR * tol or not np.median(estimates) > 0:
                targets = np.full(len(last_estimates), tol / max(scale, 1e-3))
        last_estimates[active], steps[active] = estimates, step
        # A NaN estimate is above no target, so it stops its sample even before there is one.
        is_above_target = estimates > (-1 if targets is None else targets[active])
        stops = ~is_above_target | (step == max_steps)
        if stops.any():
            stopped = np.flatnonzero(stops)
            for whole, part in zip(state, active_state, strict=True):
                if part is not whole:
                    whole[active[stopped]] = part[stopped]
            keep = np.flatnonzero(~stops)
            if not len(keep):
                break
            active, problem = active[keep], problem.take(keep)
            active_state = [part[keep] for part in active_state]
    return last_estimates, steps
