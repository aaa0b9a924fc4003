"""The working-set solver on the CPU.

It minimises the P of `problem`. Choose it for sparse codes: its cost follows the size of the
support, and hardly the number of training rows.

Each sample solves on its support plus the worst violators, and repeats. With a stored Gram
matrix that is all. Without one, a matrix product for the whole batch ranks all rows, each
sample solves on a shortlist of them, and the next product checks the rest.

A kernel takes a whole batch, so that threads seldom wait for the interpreter.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from llknn.devices.allocation import vector
from llknn.devices.arguments import (
    BoolVector,
    Float64Matrix,
    Float64Vector,
    IntVector,
    RealMatrix,
    RealVector,
    Written,
)
from llknn.devices.compiled import Kernel
from llknn.devices.lanes import real
from llknn.solvers.certificate import certify
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.groups import Candidates, Penalties, SampleProblem, Stopping
from llknn.solvers.problem import Problem, Solution
from llknn.solvers.restricted import solve_restricted
from llknn.solvers.shortlist import kernel_block, shortlist
from llknn.solvers.sweeps import BY_GRAM

_MAX_PASSES = 100
# Dask's workers hand freed memory straight back, so a batch's samples share this many values.
_SCRATCH_SIZE = 1 << 21
# A longer shortlist saves passes, which cost more the more rows there are.
_SHORTEST_LIST = 448
_ROWS_FOR_EACH_LISTED = 100
# While violators overflow the shortlist, the code will change again: this share of its gap will do.
_ROUGH_SHARE = 0.02

# The values, row numbers and bounds of sparse codes that a kernel is still writing.
CsrBuffers = tuple[np.ndarray, np.ndarray, np.ndarray]


class Batch(NamedTuple):
    """A `Problem`, as a kernel takes it."""

    linear: RealMatrix
    constant: Float64Vector
    rounding: Float64Matrix
    forbidden: IntVector
    diagonal: RealVector
    penalties: Penalties
    tol: float
    max_sweeps: int


class SparseCodes(NamedTuple):
    """The arrays of a CSR matrix."""

    values: Float64Vector
    row_numbers: IntVector
    bounds: IntVector


class Progress(NamedTuple):
    """How far each sample has come."""

    gap: Written[Float64Vector]  # NaN until it is known over all training rows.
    sweeps: Written[IntVector]
    is_pending: Written[BoolVector]  # Whether another full pass can help it.


class FullPass(NamedTuple):
    """What a product with all training rows tells the shortlists."""

    products: RealMatrix  # `Kv` of each pending sample in turn, or one row that serves them all.
    gamma: float  # 0 without a kernel.
    sensitivity: float  # The most that a correlation changes when `Bv` moves by 1.


class WorkingSet:
    """With `use_gram` it reads a stored Gram matrix, else it solves on shortlists."""

    def __init__(self, dictionary: Dictionary, use_gram: bool) -> None:
        self._gram = dictionary.gram if use_gram else None

    def solve(self, problem: Problem, start: csr_matrix) -> Solution:
        return self.solve_counting(problem, start)[0]

    def solve_counting(self, problem: Problem, start: csr_matrix) -> tuple[Solution, float]:
        """Also the mean number of full passes that a sample took."""
        progress = Progress(
            gap=np.full(len(problem), np.nan),
            sweeps=np.zeros(len(problem), np.int64),
            is_pending=np.ones(len(problem), bool),
        )
        scratch = np.empty(_SCRATCH_SIZE, problem.dictionary.dtype)
        if self._gram is None:
            return _solve_in_passes(problem, start, progress, scratch)
        found = _ON_GRAM(self._gram, _batch_of(problem), _arrays_of(start), progress, scratch)
        return Solution(_to_matrix(found, start.shape), progress.gap, progress.sweeps), 0


def _solve_in_passes(
    problem: Problem, codes: csr_matrix, progress: Progress, scratch: np.ndarray
) -> tuple[Solution, float]:
    """Alternate full passes and solves on shortlists, until no sample is pending."""
    dictionary, batch = problem.dictionary, _batch_of(problem)
    gap, sweeps, is_pending = progress
    improve = _ON_KERNEL if dictionary.gamma else _ON_ROWS
    buffer, n_passes = np.empty_like(problem.linear), 0
    for _ in range(_MAX_PASSES):
        pending = (codes if is_pending.all() else codes[is_pending]).astype(dictionary.dtype)
        if pending.nnz:
            products = dictionary.gram_times(pending, out=buffer[: pending.shape[0]])
            n_passes += len(products)
        else:
            products = np.zeros_like(buffer[:1])
        full_pass = FullPass(products, dictionary.gamma or 0.0, _sensitivity(dictionary))
        found = improve(dictionary.rows, batch, _arrays_of(codes), full_pass, progress, scratch)
        codes = _to_matrix(found, codes.shape)
        if not is_pending.any():
            break
    if len(unchecked := np.flatnonzero(np.isnan(gap))):
        dense = dictionary.device.to_dense(codes[unchecked], dictionary.dtype)
        gap[unchecked] = certify(problem.take(unchecked), dense)[0]
    return Solution(codes, gap, sweeps), n_passes / len(problem)


def _batch_of(problem: Problem) -> Batch:
    objective = problem.objective
    return Batch(
        linear=problem.linear,
        constant=problem.constant,
        rounding=problem.rounding,
        forbidden=problem.forbidden,
        diagonal=problem.dictionary.diagonal,
        penalties=Penalties(objective.threshold, objective.alpha),
        tol=objective.tol,
        max_sweeps=objective.max_iter,
    )


def _arrays_of(codes: csr_matrix) -> SparseCodes:
    return SparseCodes(codes.data, codes.indices.astype(np.int64), codes.indptr.astype(np.int64))


def _to_matrix(codes: CsrBuffers, shape: tuple[int, int]) -> csr_matrix:
    values, row_numbers, bounds = codes
    return csr_matrix((values[: bounds[-1]], row_numbers[: bounds[-1]], bounds), shape=shape)


def _sensitivity(dictionary: Dictionary) -> float:
    """The most that a correlation changes when `Bv` moves by 1, as far as a shortlist can tell."""
    if dictionary.product_rows is not dictionary.rows:
        return 1e30  # Its similarities are too rough to certify with.
    return dictionary.longest_row if dictionary.gamma is None else 1.0


def _append(
    codes: CsrBuffers, sample: int, row_numbers: np.ndarray, code: np.ndarray
) -> CsrBuffers:
    """Write the non-zeros of the next sample's `code`, growing the arrays if need be."""
    values, columns, bounds = codes
    end = bounds[sample]
    if end + len(code) >= len(values):
        old_values, old_columns, capacity = values, columns, 2 * (end + len(code)) + 1
        values, columns = np.empty(capacity), np.empty(capacity, np.int32)
        for i in range(end):
            values[i], columns[i] = old_values[i], old_columns[i]
    for i in range(len(code)):
        values[end], columns[end] = code[i], row_numbers[i]
        end += code[i] != 0
    bounds[sample + 1] = end
    return values, columns, bounds


def _solve_on_gram(
    gram: RealMatrix,
    batch: Batch,
    start: SparseCodes,
    progress: Progress,
    scratch: Written[RealVector],
) -> CsrBuffers:
    """Solve each sample with all training rows as its candidates."""
    linear, size = batch.linear, len(gram)
    values, support, bounds = start
    row_numbers = np.empty(size, np.int64)
    code, correlation = vector(size, real), vector(size, real)
    candidates = Candidates(gram, row_numbers, batch.diagonal, None)
    stopping = Stopping(batch.tol, batch.max_sweeps, gap_share=0.0)
    codes = np.empty(0), np.empty(0, np.int32), np.zeros(len(bounds), np.int64)
    for s in range(len(linear)):
        for i in range(size):
            row_numbers[i], code[i], correlation[i] = i, 0, linear[s, i]
        for entry in range(bounds[s], bounds[s + 1]):
            code[support[entry]] = weight = real(values[entry])
            row = gram[support[entry]]
            for i in range(size):
                correlation[i] -= weight * row[i]
        problem = SampleProblem(linear[s], batch.constant[s], batch.rounding[s], batch.forbidden[s])
        outcome = solve_restricted(
            candidates, problem, batch.penalties, stopping, code, correlation, scratch
        )
        progress.gap[s], progress.sweeps[s] = outcome.gap, outcome.sweeps
        codes = _append(codes, s, row_numbers, code)
    return codes


def _solve_on_shortlists(
    training: RealMatrix,
    batch: Batch,
    start: SparseCodes,
    full_pass: FullPass,
    progress: Progress,
    scratch: Written[RealVector],
) -> CsrBuffers:
    """Improve each pending code on the rows that the last full pass singles out."""
    linear, threshold, tol = batch.linear, batch.penalties.threshold, batch.tol
    all_values, all_supports, bounds = start
    products, gamma, sensitivity = full_pass
    gap, sweeps, is_pending = progress
    codes = np.empty(0), np.empty(0, np.int32), np.zeros(len(bounds), np.int64)
    shortest, n_improved = max(_SHORTEST_LIST, len(training) // _ROWS_FOR_EACH_LISTED), 0
    for s in range(len(linear)):
        support = all_supports[bounds[s] : bounds[s + 1]]
        values = all_values[bounds[s] : bounds[s + 1]]
        if not is_pending[s]:
            codes = _append(codes, s, support, values)
            continue
        product, count = products[n_improved % len(products)], max(shortest, len(support) * 3 // 2)
        listed, code, correlation, unlisted_bound = shortlist(
            linear[s], product, support, values, batch.forbidden[s], count
        )
        listed_linear, places = vector(len(listed), real), np.empty(len(listed), np.int64)
        for k in range(len(listed)):
            listed_linear[k], places[k] = linear[s, listed[k]], k if BY_GRAM else listed[k]
        matrix = kernel_block(training, listed, gamma) if BY_GRAM else training
        # A kernel's diagonal is all ones, so that of all rows serves for the block too.
        candidates = Candidates(matrix, places, batch.diagonal, None)
        # The shortlist has left out the forbidden row.
        problem = SampleProblem(listed_linear, batch.constant[s], batch.rounding[s], forbidden=-1)
        is_rough = unlisted_bound > threshold
        stopping = Stopping(tol, batch.max_sweeps - sweeps[s], _ROUGH_SHARE if is_rough else 0.0)
        outcome = solve_restricted(
            candidates, problem, batch.penalties, stopping, code, correlation, scratch
        )

        no_unlisted_row_violates = unlisted_bound + outcome.distance * sensitivity <= threshold
        is_solved = no_unlisted_row_violates and outcome.gap <= tol
        missed_tol = not is_rough and outcome.gap > tol
        is_stuck = missed_tol or outcome.sweeps == 0
        if is_solved:
            gap[s] = outcome.gap
        is_pending[s] = not (is_solved or is_stuck)
        sweeps[s] += outcome.sweeps
        codes, n_improved = _append(codes, s, listed, code), n_improved + 1
    return codes


_ON_GRAM = Kernel(_solve_on_gram, BY_GRAM=True)
_ON_ROWS = Kernel(_solve_on_shortlists, BY_GRAM=False)
_ON_KERNEL = Kernel(_solve_on_shortlists, BY_GRAM=True)
