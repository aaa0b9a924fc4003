"""The working-set solver, for sparse codes.

Each sample solves on its support plus the worst violators, and repeats. With a stored Gram
matrix that is one compiled call. Without one, a matrix product for the whole batch ranks all
rows, each sample solves on a shortlist of them, and the next product checks the rest.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from llknn.solvers import kernels
from llknn.solvers.certificate import certify
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Problem, Solution

_MAX_PASSES = 100
_SCRATCH = 1 << 21
# A longer shortlist saves passes, which cost more the more rows there are.
_SHORTLIST = 448
_ROWS_A_LISTED = 100
# While violators overflow the shortlist, the code will change again: this share of its gap will do.
_ROUGH_SHARE = 0.02


@dataclass
class _Progress:
    """One sample's code so far."""

    support: np.ndarray
    values: np.ndarray
    scratch: np.ndarray  # Shared by the batch.
    gap: float = np.nan  # Known once it covers all rows.
    sweeps: int = 0


class WorkingSet:
    def __init__(self, dictionary: Dictionary, use_gram: bool) -> None:
        self._gram = dictionary.gram if use_gram else None

    def solve(self, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
        return self.solve_counting(problem, start)[0]

    def solve_counting(
        self, problem: Problem, start: scipy.sparse.csr_matrix
    ) -> tuple[Solution, float]:
        """Also the mean number of full passes that a sample took."""
        indices = start.indices.astype(np.int64)
        # Dask's workers hand freed memory straight back, so each sample would fault it in anew.
        scratch = np.empty(_SCRATCH, problem.dictionary.dtype)
        samples = [
            _Progress(indices[first:last], start.data[first:last], scratch)
            for first, last in zip(start.indptr[:-1], start.indptr[1:], strict=True)
        ]
        n_passes = 0
        if self._gram is not None:
            for number, sample in enumerate(samples):
                self._solve_on_gram(self._gram, problem, number, sample)
        else:
            n_passes = self._solve_in_passes(problem, samples)
        codes = _stack(samples, problem)
        gap = np.array([sample.gap for sample in samples])
        if len(unchecked := np.flatnonzero(np.isnan(gap))):
            gap[unchecked] = certify(problem.take(unchecked), codes[unchecked].toarray())[0]
        solution = Solution(codes, gap, np.array([sample.sweeps for sample in samples]))
        return solution, n_passes / len(samples)

    def _solve_on_gram(
        self, gram: np.ndarray, problem: Problem, number: int, sample: _Progress
    ) -> None:
        code = np.zeros(len(gram), gram.dtype)
        slope = problem.linear[number].copy()
        if len(sample.support):
            code[sample.support] = sample.values
            slope -= sample.values @ gram[sample.support]
        sample.gap, _ = _advance(problem, number, sample, gram, None, code, slope, 0)

    def _solve_in_passes(self, problem: Problem, samples: list[_Progress]) -> int:
        pending = dict(enumerate(samples))
        buffer = np.empty_like(problem.linear)
        n_passes = 0
        for _ in range(_MAX_PASSES):
            codes = _stack(list(pending.values()), problem)
            if codes.nnz:
                products = problem.dictionary.gram_times(codes, out=buffer[: len(pending)])
                n_passes += len(pending)
            else:
                products = np.broadcast_to(np.zeros_like(buffer[0]), codes.shape)
            for (number, sample), product in zip(list(pending.items()), products, strict=True):
                if _solve_on_shortlist(problem, number, sample, product):
                    del pending[number]
            if not pending:
                break
        return n_passes


def _solve_on_shortlist(
    problem: Problem, number: int, sample: _Progress, product: np.ndarray
) -> bool:
    """Improve a code on the rows that one full pass singles out. True if no pass can help more."""
    dictionary, objective = problem.dictionary, problem.objective
    half, sweeps_before = objective.lam / 2, sample.sweeps
    rows, code, slope, rest = kernels.shortlist(
        problem.linear[number],
        product,
        sample.support,
        sample.values,
        problem.forbidden[number],
        max(_SHORTLIST, dictionary.size // _ROWS_A_LISTED, len(sample.support) * 3 // 2),
    )
    gram = None if dictionary.gamma is None else dictionary.gram_block(rows, rows)
    enough = _ROUGH_SHARE if rest > half else 0
    gap, moved = _advance(problem, number, sample, gram, rows, code, slope, enough)
    # No slope can have grown by more than the move times that row's length.
    longest = dictionary.longest_row if dictionary.gamma is None else 1
    if rest + moved * longest <= half and gap <= objective.tol:
        sample.gap = gap
        return True
    return sample.sweeps == sweeps_before or (gap > objective.tol and not enough)


def _advance(
    problem: Problem,
    number: int,
    sample: _Progress,
    gram: np.ndarray | None,
    rows: np.ndarray | None,
    code: np.ndarray,
    slope: np.ndarray,
    enough: float,
) -> tuple[float, float]:
    """Solve on `rows` (None: all), by their Gram matrix if given; return the gap and the move."""
    dictionary, objective = problem.dictionary, problem.objective
    linear, diagonal, positions, forbidden = problem.linear[number], dictionary.diagonal, rows, -1
    if rows is None:
        rows = positions = np.arange(dictionary.size)
        forbidden = problem.forbidden[number]
    else:
        linear = linear[rows]
        if gram is not None:
            diagonal, positions = diagonal[rows], np.arange(len(rows))
    gap, sweeps, moved = kernels.solve_restricted(
        dictionary.rows if gram is None else gram,
        gram is not None,
        positions,
        diagonal,
        linear,
        slope,
        code,
        forbidden,
        problem.constant[number],
        problem.noise[number],
        objective.lam / 2,
        objective.alpha,
        objective.tol,
        enough,
        objective.max_iter - sample.sweeps,
        sample.scratch,
    )
    used = (code != 0).nonzero()[0]
    sample.support, sample.values = rows[used], code[used]
    sample.sweeps += sweeps
    return gap, moved


def _stack(samples: list[_Progress], problem: Problem) -> scipy.sparse.csr_matrix:
    values = np.concatenate([sample.values for sample in samples])
    support = np.concatenate([sample.support for sample in samples])
    bounds = np.cumsum([0, *(len(sample.support) for sample in samples)])
    shape = (len(samples), problem.dictionary.size)
    return scipy.sparse.csr_matrix((values, support, bounds), shape=shape)
