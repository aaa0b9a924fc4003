"""The working-set solver as a GPU wants it: a whole batch goes through each round together.

A round is one product with all training rows, which certifies every code and ranks the other
rows. Each sample then sweeps the Gram matrix of its support and its worst violators.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from llknn.devices.compiled import vectorized
from llknn.devices.lanes import lane, lanes, team, team_stop, wait
from llknn.solvers.certificate import relative_gap
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.fista import Fista
from llknn.solvers.problem import Problem, Solution
from llknn.solvers.rounds import count_stalled, find_violators, is_over, round_target
from llknn.solvers.tile_sweeps import TILE, sweep

# The working sets' Gram matrices take this much for each sample of the batch.
BLOCK_BYTES = 2 << 20
_FEWEST_BLOCKS = 128
# A round costs more than on the CPU, so it adds more rows.
_NEW_ROWS = 128
_NEW_SHARE = 0.6
# A larger working set leaves most of the card idle, and FISTA on all rows does better.
_MOST_MEMBERS = 4096
# The columns of a batch's ledger.
_GAP, _BEST, _STALLED, _SWEEPS, _MEMBERS, _TARGET = range(6)


class Lockstep:
    def __init__(self, dictionary: Dictionary, use_gram: bool) -> None:
        self._gram = dictionary.gram if use_gram else None

    def solve(self, problem: Problem, start: scipy.sparse.csr_matrix) -> Solution:
        device, dtype = problem.dictionary.device, problem.dictionary.dtype
        codes, ledger = device.to_dense(start, dtype), np.zeros((len(problem), 6))
        ledger[:, _BEST] = np.inf
        room = max(len(problem), _FEWEST_BLOCKS) * BLOCK_BYTES
        pending, part, moving = np.arange(len(problem)), problem, codes
        slope = problem.slope(codes if start.nnz else None)
        while True:
            is_member, ledger[pending] = _review(part, slope, moving, ledger[pending])
            counts = ledger[pending, _MEMBERS]
            goes_on = (counts > 0) & (counts <= _MOST_MEMBERS)
            if not goes_on.all():
                codes[pending[~goes_on]] = moving[np.flatnonzero(~goes_on)]
                if not len(keep := np.flatnonzero(goes_on)):
                    break
                pending, part, moving = pending[keep], part.take(keep), moving[keep]
                slope, is_member = slope[keep], is_member[keep]
            sweeps = self._improve(part, slope, moving, is_member, ledger[pending], room)
            ledger[pending, _SWEEPS] += sweeps
            slope = part.slope(moving)
        gap, n_iter = ledger[:, _GAP], ledger[:, _SWEEPS].astype(np.int64)
        solution = Solution(device.to_sparse(codes), gap, n_iter)
        if not len(crowded := np.flatnonzero(ledger[:, _MEMBERS])):
            return solution
        rest = replace(problem.take(crowded), objective=problem.objective.after(n_iter[crowded]))
        found = Fista(problem.dictionary).solve(rest, solution.codes[crowded])
        return solution.continued(crowded, found)

    def _improve(
        self,
        problem: Problem,
        slope: np.ndarray,
        codes: np.ndarray,
        is_member: np.ndarray,
        ledger: np.ndarray,
        room: int,
    ) -> np.ndarray:
        """Sweep each sample's working set, as many at once as fit in `room`; count the sweeps."""
        dictionary, objective = problem.dictionary, problem.objective
        device, xp = dictionary.device, dictionary.device.xp
        counts = ledger[:, _MEMBERS].astype(np.int64)
        width = -(-int(counts.max()) // TILE) * TILE
        firsts, lasts = device.put(counts.cumsum() - counts), device.put(counts - 1)
        places = firsts[:, None] + xp.minimum(xp.arange(width), lasts[:, None])
        members = xp.flatnonzero(is_member)[places] % dictionary.size
        stalled, spent = (device.put(ledger[:, c].astype(np.int64)) for c in (_STALLED, _SWEEPS))
        counts, targets = device.put(counts), device.put(ledger[:, _TARGET].copy())
        block_bytes = width * width * dictionary.dtype.itemsize
        if self._gram is None:
            block_bytes += width * (width + dictionary.width) * dictionary.product_rows.itemsize
        step = max(1, room // block_bytes)
        sweeps = xp.empty(len(problem), np.int64)
        work = xp.empty((min(step, len(problem)), 4, width), dictionary.dtype)
        for first in range(0, len(problem), step):
            part = slice(first, first + step)
            blocks = self._blocks(dictionary, members[part], counts[part])
            sweep(
                blocks.reshape(-1, width * width), members[part], counts[part],
                slope[part], codes[part], objective.lam / 2, objective.alpha, objective.max_iter,
                targets[part], stalled[part], spent[part], work, sweeps[part],
            )  # fmt: skip
            del blocks
        return device.fetch(sweeps)

    def _blocks(
        self, dictionary: Dictionary, members: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        if self._gram is None:
            return dictionary.gram_block(members, members)
        blocks = dictionary.device.xp.empty((*members.shape, members.shape[1]), dictionary.dtype)
        _gather(blocks, self._gram, members, counts)
        return blocks


def _review(
    problem: Problem, slope: np.ndarray, codes: np.ndarray, ledger: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's next working set, which is empty once it is done, and the updated ledger."""
    objective, device = problem.objective, problem.dictionary.device
    is_member, ledger = device.xp.empty(codes.shape, bool), device.put(ledger)
    _choose_members(
        problem.linear, slope, codes, problem.constant, problem.noise, objective.lam / 2,
        objective.alpha, objective.tol, objective.max_iter, device.xp.empty_like(slope),
        is_member, ledger,
    )  # fmt: skip
    return is_member, device.fetch(ledger)


@vectorized(
    "real[,] real[,] real[,] float64[] float64[,] float64 float64 float64 int64 "
    "real[,]! boolean[,]! float64[,]!"
)
def _choose_members(
    linear: np.ndarray,
    slope: np.ndarray,
    codes: np.ndarray,
    constant: np.ndarray,
    noise: np.ndarray,
    half: float,
    alpha: float,
    tol: float,
    max_sweeps: int,
    excess: np.ndarray,
    is_member: np.ndarray,
    ledger: np.ndarray,
) -> None:
    for s in range(team(), team_stop(codes)):
        code, entry = codes[s], ledger[s]
        gap, allowance = relative_gap(linear[s], slope[s], code, constant[s], noise[s], half, alpha)
        best, stalled = entry[_BEST], count_stalled(int(entry[_STALLED]), gap, entry[_BEST])
        count, target = 0, 0.0
        if not is_over(gap, allowance, tol, stalled) and entry[_SWEEPS] < max_sweeps:
            level, count, held, added = find_violators(
                slope[s], code, half, alpha, _NEW_ROWS, _NEW_SHARE, excess[s]
            )
            target = round_target(gap, tol, alpha, held, added)
            for i in range(lane(), len(code), lanes()):
                is_member[s, i] = (code[i] != 0) | (excess[s, i] > level)
        wait()
        entry[_GAP], entry[_BEST], entry[_STALLED] = gap, min(best, gap), stalled
        entry[_MEMBERS], entry[_TARGET] = count, target


@vectorized("real[,,]! real[,] int64[,] int64[]")
def _gather(blocks: np.ndarray, gram: np.ndarray, members: np.ndarray, counts: np.ndarray) -> None:
    for s in range(team(), team_stop(blocks)):
        rows, count = members[s], counts[s]
        for j in range(lane(), count, lanes()):
            column = rows[j]
            # Two reads at once hide some of the wait for memory.
            for k in range(0, count, 2):
                other = min(k + 1, count - 1)
                first, second = gram[rows[k], column], gram[rows[other], column]
                blocks[s, k, j], blocks[s, other, j] = first, second
