"""The working-set solver as a GPU wants it: a whole batch goes through each round together.

It minimises the P of `problem`, and stands in for `working_set` on a GPU: choose it for sparse
codes. A round is one product with all training rows, which certifies every code and ranks the
other rows. Each sample then sweeps the Gram matrix of its support and its worst violators.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from llknn.devices.arguments import (
    BoolMatrix,
    Float64Matrix,
    Float64Vector,
    IntMatrix,
    IntVector,
    RealMatrix,
    RealStack,
    Written,
)
from llknn.devices.compiled import vectorized
from llknn.devices.lanes import lane, lanes, team, team_stop, wait
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.fista import Fista
from llknn.solvers.gap import relative_gap
from llknn.solvers.problem import Problem, Solution
from llknn.solvers.rounds import count_stalled, find_violators, is_over, round_target
from llknn.solvers.tile_sweeps import TILE, sweep

# The working sets' Gram matrices take this much for each sample of the batch.
BLOCK_BYTES = 2 << 20
_FEWEST_BLOCKS = 128  # A smaller batch gets as much as one of this size.
# A round costs more than on the CPU, so it adds more rows.
_NEW_ROWS = 128
_NEW_SHARE = 0.6
# A larger working set leaves most of the card idle, and FISTA on all rows does better.
_MOST_MEMBERS = 4096
# The columns of `status`, which has a row for each sample. It is one array so that it crosses to
# the device and back in one copy. `_TARGET` is the squared violation at which the round ends.
_GAP, _BEST_GAP, _STALLED, _SWEEPS, _N_MEMBERS, _TARGET = range(6)
_STATUS_COLUMNS = 6


class Lockstep:
    """With `use_gram` it gathers its blocks from a stored Gram matrix, else it computes them."""

    def __init__(self, dictionary: Dictionary, use_gram: bool) -> None:
        self._gram = dictionary.gram if use_gram else None

    def solve(self, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
        device, dtype = problem.dictionary.device, problem.dictionary.dtype
        codes, status = device.to_dense(start, dtype), np.zeros((len(problem), _STATUS_COLUMNS))
        status[:, _BEST_GAP] = np.inf
        block_budget = max(len(problem), _FEWEST_BLOCKS) * BLOCK_BYTES
        pending, pending_problem, pending_codes = np.arange(len(problem)), problem, codes
        correlation = problem.correlation(codes if start.nnz else None)
        while True:
            is_member, status[pending] = _review(
                pending_problem, correlation, pending_codes, status[pending]
            )
            counts = status[pending, _N_MEMBERS]
            goes_on = (counts > 0) & (counts <= _MOST_MEMBERS)
            if not goes_on.all():
                codes[pending[~goes_on]] = pending_codes[np.flatnonzero(~goes_on)]
                if not len(keep := np.flatnonzero(goes_on)):
                    break
                pending, pending_codes = pending[keep], pending_codes[keep]
                pending_problem = pending_problem.take(keep)
                correlation, is_member = correlation[keep], is_member[keep]
            sweeps = self._improve(
                pending_problem,
                correlation,
                pending_codes,
                is_member,
                status[pending],
                block_budget,
            )
            status[pending, _SWEEPS] += sweeps
            correlation = pending_problem.correlation(pending_codes)
        gap, n_iter = status[:, _GAP], status[:, _SWEEPS].astype(np.int64)
        solution = Solution(device.to_sparse(codes), gap, n_iter)
        # A sample that left the loop with members outgrew `_MOST_MEMBERS`.
        if not len(too_dense := np.flatnonzero(status[:, _N_MEMBERS])):
            return solution
        dense_problem = replace(
            problem.take(too_dense), objective=problem.objective.after(n_iter[too_dense])
        )
        found = Fista(problem.dictionary).solve(dense_problem, solution.codes[too_dense])
        return solution.continued(too_dense, found)

    def _improve(
        self,
        problem: Problem,
        correlation: np.ndarray,
        codes: np.ndarray,
        is_member: np.ndarray,
        status: np.ndarray,
        block_budget: int,
    ) -> np.ndarray:
        """Sweep each sample's working set, as many at once as fit in the budget; count sweeps."""
        dictionary, objective = problem.dictionary, problem.objective
        device, xp = dictionary.device, dictionary.device.xp
        counts = status[:, _N_MEMBERS].astype(np.int64)
        # Every set is padded to one width, of whole tiles, by repeating its last member.
        width = -(-int(counts.max()) // TILE) * TILE
        firsts, lasts = device.put(counts.cumsum() - counts), device.put(counts - 1)
        places = firsts[:, None] + xp.minimum(xp.arange(width), lasts[:, None])
        members = xp.flatnonzero(is_member)[places] % dictionary.size
        stalled, spent = (
            device.put(status[:, column].astype(np.int64)) for column in (_STALLED, _SWEEPS)
        )
        counts, targets = device.put(counts), device.put(status[:, _TARGET].copy())
        block_bytes = width * width * dictionary.dtype.itemsize
        if self._gram is None:
            block_bytes += width * (width + dictionary.width) * dictionary.product_rows.itemsize
        samples_at_once = max(1, block_budget // block_bytes)
        sweeps = xp.empty(len(problem), np.int64)
        scratch = xp.empty((min(samples_at_once, len(problem)), 4, width), dictionary.dtype)
        for first in range(0, len(problem), samples_at_once):
            part = slice(first, first + samples_at_once)
            blocks = self._blocks(dictionary, members[part], counts[part])
            sweep(
                blocks=blocks.reshape(-1, width * width),
                members=members[part],
                counts=counts[part],
                correlations=correlation[part],
                codes=codes[part],
                threshold=objective.threshold,
                alpha=objective.alpha,
                max_sweeps=objective.max_iter,
                targets=targets[part],
                stalled=stalled[part],
                spent=spent[part],
                scratch=scratch,
                sweeps_made=sweeps[part],
            )
            del blocks
        return device.fetch(sweeps)

    def _blocks(
        self, dictionary: Dictionary, members: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """The Gram matrix of each sample's members: (samples, width, width)."""
        if self._gram is None:
            return dictionary.gram_block(members, members)
        blocks = dictionary.device.xp.empty((*members.shape, members.shape[1]), dictionary.dtype)
        _gather(blocks, self._gram, members, counts)
        return blocks


def _review(
    problem: Problem, correlation: np.ndarray, codes: np.ndarray, status: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's next working set, which is empty once it is done, and the updated status."""
    objective, device = problem.objective, problem.dictionary.device
    is_member, status = device.xp.empty(codes.shape, bool), device.put(status)
    _choose_members(
        linear=problem.linear,
        correlation=correlation,
        codes=codes,
        constant=problem.constant,
        rounding=problem.rounding,
        threshold=objective.threshold,
        alpha=objective.alpha,
        tol=objective.tol,
        max_sweeps=objective.max_iter,
        excess=device.xp.empty_like(correlation),
        is_member=is_member,
        status=status,
    )
    return is_member, device.fetch(status)


@vectorized()
def _choose_members(
    linear: RealMatrix,
    correlation: RealMatrix,
    codes: RealMatrix,
    constant: Float64Vector,
    rounding: Float64Matrix,
    threshold: float,
    alpha: float,
    tol: float,
    max_sweeps: int,
    excess: Written[RealMatrix],
    is_member: Written[BoolMatrix],
    status: Written[Float64Matrix],
) -> None:
    for s in range(team(), team_stop(codes)):
        code, own_status = codes[s], status[s]
        gap, allowance = relative_gap(
            linear[s], correlation[s], code, constant[s], rounding[s], threshold, alpha
        )
        best_gap = own_status[_BEST_GAP]
        stalled = count_stalled(int(own_status[_STALLED]), gap, best_gap)
        count, target = 0, 0.0
        if not is_over(gap, allowance, tol, stalled) and own_status[_SWEEPS] < max_sweeps:
            level, count, support_violation, new_violation = find_violators(
                correlation[s], code, threshold, alpha, _NEW_ROWS, _NEW_SHARE, excess[s]
            )
            target = round_target(gap, tol, alpha, support_violation, new_violation)
            for i in range(lane(), len(code), lanes()):
                is_member[s, i] = (code[i] != 0) | (excess[s, i] > level)
        wait()
        own_status[_GAP], own_status[_BEST_GAP] = gap, min(best_gap, gap)
        own_status[_STALLED] = stalled
        own_status[_N_MEMBERS], own_status[_TARGET] = count, target


@vectorized()
def _gather(
    blocks: Written[RealStack], gram: RealMatrix, members: IntMatrix, counts: IntVector
) -> None:
    for s in range(team(), team_stop(blocks)):
        row_numbers, count = members[s], counts[s]
        for j in range(lane(), count, lanes()):
            column = row_numbers[j]
            # Two reads at once hide some of the wait for memory.
            for k in range(0, count, 2):
                other = min(k + 1, count - 1)
                first, second = gram[row_numbers[k], column], gram[row_numbers[other], column]
                blocks[s, k, j], blocks[s, other, j] = first, second
