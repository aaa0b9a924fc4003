"""The working-set solver on the CPU, for sparse codes.

Each sample solves on its support plus the worst violators, and repeats. With a stored Gram
matrix that is all. Without one, a matrix product for the whole batch ranks all rows, each
sample solves on a shortlist of them, and the next product checks the rest.

A kernel takes a whole batch, so that threads seldom wait for the interpreter.
"""

import numpy as np
from scipy.sparse import csr_matrix

from llknn.devices.compiled import Kernel
from llknn.devices.lanes import real
from llknn.solvers.certificate import certify
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.problem import Problem, Solution
from llknn.solvers.restricted import solve_restricted
from llknn.solvers.shortlist import kernel_block, shortlist
from llknn.solvers.sweeps import BY_GRAM

_MAX_PASSES = 100
# Dask's workers hand freed memory straight back, so a batch's samples share this much.
_SCRATCH = 1 << 21
# A longer shortlist saves passes, which cost more the more rows there are.
_SHORTLIST = 448
_ROWS_A_LISTED = 100
# While violators overflow the shortlist, the code will change again: this share of its gap will do.
_ROUGH_SHARE = 0.02

# The arguments that both kernels take first: see `run`.
_BATCH = (
    "real[,] real[] real[,] float64[] float64[,] int64[] float64 float64 float64 int64 "
    "float64[] int64[] int64[] float64[]! int64[]! real[]!"
)
_PASS = "float64 float64 real[,] boolean[]!"
Csr = tuple[np.ndarray, np.ndarray, np.ndarray]


class WorkingSet:
    def __init__(self, dictionary: Dictionary, use_gram: bool) -> None:
        self._gram = dictionary.gram if use_gram else None

    def solve(self, problem: Problem, start: csr_matrix) -> Solution:
        return self.solve_counting(problem, start)[0]

    def solve_counting(self, problem: Problem, start: csr_matrix) -> tuple[Solution, float]:
        """Also the mean number of full passes that a sample took."""
        dictionary, objective = problem.dictionary, problem.objective
        # A gap is known once it covers all rows.
        gap, sweeps = np.full(len(problem), np.nan), np.zeros(len(problem), np.int64)
        scratch = np.empty(_SCRATCH, dictionary.dtype)

        def run(solve: Kernel, matrix: np.ndarray, codes: csr_matrix, *rest: object) -> csr_matrix:
            values, columns, bounds = solve(
                matrix, dictionary.diagonal, problem.linear, problem.constant, problem.noise,
                problem.forbidden, objective.lam / 2, objective.alpha, objective.tol,
                objective.max_iter, codes.data, codes.indices.astype(np.int64),
                codes.indptr.astype(np.int64), gap, sweeps, scratch, *rest,
            )  # fmt: skip
            found = values[: bounds[-1]], columns[: bounds[-1]], bounds
            return csr_matrix(found, shape=codes.shape)

        if self._gram is not None:
            return Solution(run(_ON_GRAM, self._gram, start), gap, sweeps), 0
        codes, n_passes = start, 0
        is_pending, products = np.ones(len(problem), bool), np.empty_like(problem.linear)
        for _ in range(_MAX_PASSES):
            pending = (codes if is_pending.all() else codes[is_pending]).astype(dictionary.dtype)
            if pending.nnz:
                found = dictionary.gram_times(pending, out=products[: pending.shape[0]])
                n_passes += len(found)
            else:
                found = np.zeros_like(products[:1])
            rest = dictionary.gamma or 0.0, _reach(dictionary), found, is_pending
            codes = run(_ON_KERNEL if dictionary.gamma else _ON_ROWS, dictionary.rows, codes, *rest)
            if not is_pending.any():
                break
        if len(unchecked := np.flatnonzero(np.isnan(gap))):
            dense = dictionary.device.to_dense(codes[unchecked], dictionary.dtype)
            gap[unchecked] = certify(problem.take(unchecked), dense)[0]
        return Solution(codes, gap, sweeps), n_passes / len(problem)


def _reach(dictionary: Dictionary) -> float:
    """The most that a slope changes when `Bv` moves by 1, as far as a shortlist can tell."""
    if dictionary.product_rows is not dictionary.rows:
        return 1e30  # Its similarities are too rough to certify with.
    return dictionary.longest_row if dictionary.gamma is None else 1.0


def _append(codes: Csr, sample: int, rows: np.ndarray, code: np.ndarray) -> Csr:
    """Write the non-zeros of the next sample's `code`, growing the arrays if need be."""
    values, columns, bounds = codes
    end = bounds[sample]
    if end + len(code) >= len(values):
        room = 2 * (end + len(code)) + 1
        values, columns = np.empty(room), np.empty(room, np.int32)
        for i in range(end):
            values[i], columns[i] = codes[0][i], codes[1][i]
    for i in range(len(code)):
        values[end], columns[end] = code[i], rows[i]
        end += code[i] != 0
    bounds[sample + 1] = end
    return values, columns, bounds


def _solve_on_gram(
    gram: np.ndarray,
    diagonal: np.ndarray,
    linear: np.ndarray,
    constant: np.ndarray,
    noise: np.ndarray,
    forbidden: np.ndarray,
    half: float,
    alpha: float,
    tol: float,
    max_sweeps: int,
    values: np.ndarray,
    support: np.ndarray,
    bounds: np.ndarray,
    gap: np.ndarray,
    sweeps: np.ndarray,
    scratch: np.ndarray,
) -> Csr:
    size = len(gram)
    rows, code, slope = np.empty(size, np.int64), np.empty(size, real), np.empty(size, real)
    codes = np.empty(0), np.empty(0, np.int32), np.zeros(len(bounds), np.int64)
    for s in range(len(linear)):
        for i in range(size):
            rows[i], code[i], slope[i] = i, 0, linear[s, i]
        for entry in range(bounds[s], bounds[s + 1]):
            code[support[entry]] = weight = real(values[entry])
            row = gram[support[entry]]
            for i in range(size):
                slope[i] -= weight * row[i]
        gap[s], sweeps[s], _ = solve_restricted(
            gram, rows, diagonal, linear[s], slope, code, forbidden[s], constant[s],
            noise[s], half, alpha, tol, 0.0, max_sweeps, scratch,
        )  # fmt: skip
        codes = _append(codes, s, rows, code)
    return codes


def _solve_on_shortlists(
    training: np.ndarray,
    diagonal: np.ndarray,
    linear: np.ndarray,
    constant: np.ndarray,
    noise: np.ndarray,
    forbidden: np.ndarray,
    half: float,
    alpha: float,
    tol: float,
    max_sweeps: int,
    values: np.ndarray,
    support: np.ndarray,
    bounds: np.ndarray,
    gap: np.ndarray,
    sweeps: np.ndarray,
    scratch: np.ndarray,
    gamma: float,
    reach: float,
    products: np.ndarray,
    is_pending: np.ndarray,
) -> Csr:
    """Improve each pending code on the rows that its `Kv`, next in `products`, singles out.

    A sample stays pending if another pass can help it. One row of `products` serves them all.
    """
    codes = np.empty(0), np.empty(0, np.int32), np.zeros(len(bounds), np.int64)
    fewest, turn = max(_SHORTLIST, len(training) // _ROWS_A_LISTED), 0
    for s in range(len(linear)):
        used, weights = support[bounds[s] : bounds[s + 1]], values[bounds[s] : bounds[s + 1]]
        if not is_pending[s]:
            codes = _append(codes, s, used, weights)
            continue
        product, count = products[turn % len(products)], max(fewest, len(used) * 3 // 2)
        rows, code, slope, rest = shortlist(linear[s], product, used, weights, forbidden[s], count)
        own, places = np.empty(len(rows), real), np.empty(len(rows), np.int64)
        for k in range(len(rows)):
            own[k], places[k] = linear[s, rows[k]], k if BY_GRAM else rows[k]
        matrix = kernel_block(training, rows, gamma) if BY_GRAM else training
        enough = _ROUGH_SHARE if rest > half else 0.0
        found, made, moved = solve_restricted(
            matrix, places, diagonal, own, slope, code, -1,
            constant[s], noise[s], half, alpha, tol, enough, max_sweeps - sweeps[s], scratch,
        )  # fmt: skip
        if rest + moved * reach <= half and found <= tol:
            gap[s] = found
        is_pending[s] = np.isnan(gap[s]) and made > 0 and not (found > tol and not enough)
        codes, turn = _append(codes, s, rows, code), turn + 1
        sweeps[s] += made
    return codes


_ON_GRAM = Kernel(_solve_on_gram, _BATCH, BY_GRAM=True)
_ON_ROWS = Kernel(_solve_on_shortlists, f"{_BATCH} {_PASS}", BY_GRAM=False)
_ON_KERNEL = Kernel(_solve_on_shortlists, f"{_BATCH} {_PASS}", BY_GRAM=True)
