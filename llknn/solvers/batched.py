"""The loop that the whole-batch solvers share: iterate, set samples aside, certify, resume."""

from typing import Protocol

import numpy as np
import scipy.sparse

from llknn.solvers.certificate import certify
from llknn.solvers.problem import Problem, Solution

_FIRST_LEG = 60
# This many samples are certified ahead of the others, once within this factor of the tolerance.
_SCOUTS = 8
_NEAR = 30

State = list[np.ndarray]  # Arrays on the device, with one row a sample; the first holds the codes.


class Iteration(Protocol):
    def begin(self, problem: Problem, start: scipy.sparse.csr_matrix) -> State: ...

    def step(self, problem: Problem, state: State) -> np.ndarray:
        """Advance `state` in place; return a figure that falls with each gap, and is below it."""


def iterate(iteration: Iteration, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
    """Iterate each sample until its own gap meets the tolerance, or stops falling.

    A certificate costs as much as an iteration, so it waits until the cheap guess says "done".
    A few scouts set the guess's scale. Where it was wrong, a sample's own gap corrects it.
    """
    objective, device = problem.objective, problem.dictionary.device
    state = iteration.begin(problem, start)
    codes, gap = device.xp.empty_like(problem.linear), np.full(len(problem), np.inf)
    n_iter, pending = np.zeros(len(problem), np.int64), np.arange(len(problem))
    enough: np.ndarray | None = None
    while len(pending):
        spent = int(n_iter[pending].max())
        budget = min(max(_FIRST_LEG, spent), objective.max_iter - spent)
        guess, steps = _run_leg(iteration, problem, state, enough, budget)
        checked, allowance = certify(problem, state[0])
        is_falling = (checked < gap[pending]) | (steps < budget)
        codes[pending], gap[pending] = state[0], checked
        n_iter[pending] += steps
        go_on = (checked > objective.tol) & is_falling & (n_iter[pending] < objective.max_iter)
        go_on &= (guess > 0) & ((allowance < objective.tol / 2) | (checked > 16 * allowance))
        keep = np.flatnonzero(go_on)
        enough = guess[keep] * objective.tol / checked[keep] / 2
        pending, problem, state = pending[keep], problem.take(keep), [part[keep] for part in state]
    return Solution(device.to_sparse(codes), gap, n_iter)


def _run_leg(
    iteration: Iteration, problem: Problem, state: State, enough: np.ndarray | None, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Step until each guess is `enough`, or `budget` times; return the guesses and step counts."""
    guesses, steps = np.empty(len(problem)), np.empty(len(problem), np.int64)
    active, moving = np.arange(len(problem)), state
    tol, scale = problem.objective.tol, 1.0
    for step in range(1, budget + 1):
        guess = iteration.step(problem, moving)
        if enough is None and np.median(guess) * scale <= _NEAR * tol:
            scouts = np.arange(min(_SCOUTS, len(problem)))
            gaps = certify(problem.take(scouts), moving[0][scouts])[0]
            scale = float(np.quantile(gaps / np.maximum(guess[scouts], 1e-300), 0.8))
            if np.median(gaps) <= _NEAR * tol or not np.median(guess) > 0:
                enough = np.full(len(guesses), tol / max(scale, 1e-3))
        guesses[active], steps[active] = guess, step
        stops = ~(guess > (-1 if enough is None else enough[active])) | (step == budget)
        if stops.any():
            stopped = np.flatnonzero(stops)
            for whole, part in zip(state, moving, strict=True):
                if part is not whole:
                    whole[active[stopped]] = part[stopped]
            keep = np.flatnonzero(~stops)
            if not len(keep):
                break
            active, problem, moving = active[keep], problem.take(keep), [p[keep] for p in moving]
    return guesses, steps
