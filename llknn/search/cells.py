"""The index: training rows divided into cells by k-means, so that a search can skip most."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from llknn.devices.arguments import IntVector
from llknn.parallel import batches
from llknn.search.exact import ExactSearch

_SAMPLED_ROWS_A_CELL = 32
_ROUNDS = 6
# A cell that k-means cannot divide, such as one of identical rows, is cut at this many times the
# mean size, so that no probe is dear.
_LARGEST_CELL = 8
_ROWS_A_PART = 1 << 14


class Lists(NamedTuple):
    """A list of numbers for each cell, one after another."""

    numbers: IntVector
    starts: IntVector  # (cells + 1,)

    @classmethod
    def of(cls, cell_of: np.ndarray, n_cells: int) -> "Lists":
        """The positions in `cell_of` that name each cell, ascending."""
        small = cell_of.astype(np.min_scalar_type(n_cells))  # Sorted by counting, up to 16 bits.
        sizes = np.bincount(cell_of, minlength=n_cells)
        return cls(np.argsort(small, kind="stable"), np.r_[0, np.cumsum(sizes)])


@dataclass(frozen=True)
class Cells:
    centres: np.ndarray  # (cells, width)
    of_row: np.ndarray  # (rows,)

    def __len__(self) -> int:
        return len(self.centres)

    @cached_property
    def members(self) -> Lists:
        return Lists.of(self.of_row, len(self))

    def subset(self, row_numbers: np.ndarray) -> "Cells":
        return _evened(self.centres, self.of_row[row_numbers], len(self))

    def extended(self, rows: np.ndarray) -> "Cells":
        return _evened(self.centres, np.r_[self.of_row, _assign(rows, self.centres)], len(self))


def suitable_cell_count(n_rows: int) -> int:
    """Choosing among the cells then costs a sample about as much as scanning those it probes."""
    return math.ceil(math.sqrt(n_rows))


def make_cells(rows: np.ndarray, n_cells: int | None = None) -> Cells:
    """The same rows always give the same cells."""
    n_cells = n_cells or suitable_cell_count(len(rows))
    centres = k_means(rows, n_cells, _SAMPLED_ROWS_A_CELL)
    return _evened(centres, _assign(rows, centres), n_cells)


def k_means(
    rows: np.ndarray, n_centres: int, sampled_rows_each: int, n_rounds: int = _ROUNDS
) -> np.ndarray:
    """At most `n_centres`, from a few rounds on a sample."""
    sample = rows[np.random.default_rng(0).permutation(len(rows))[: n_centres * sampled_rows_each]]
    centres = sample[:n_centres]
    for _ in range(n_rounds):
        cell_of = _assign(sample, centres)
        sizes = np.bincount(cell_of)
        shares = (1 / sizes[cell_of]).astype(rows.dtype)
        means = scipy.sparse.csr_matrix((shares, (cell_of, np.arange(len(sample))))) @ sample
        centres = means[sizes > 0]
    return centres


def _assign(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    search, only_nearest = ExactSearch(centres), np.array([1])
    parts = batches(rows, _ROWS_A_PART)
    return np.concatenate([search.nearest(part, only_nearest)[:, 0] for part in parts])


def _evened(centres: np.ndarray, cell_of_row: np.ndarray, n_wanted: int) -> Cells:
    """Without empty cells, and with each large one cut into several of the same centre."""
    members = Lists.of(cell_of_row, len(centres))
    sizes = np.diff(members.starts)
    largest = math.ceil(_LARGEST_CELL * len(cell_of_row) / n_wanted)
    n_pieces = -(-sizes // largest)
    place_in_cell = np.arange(len(cell_of_row)) - np.repeat(members.starts[:-1], sizes)
    of_row = np.empty(len(cell_of_row), np.int32)
    of_row[members.numbers] = (
        np.repeat(np.cumsum(n_pieces) - n_pieces, sizes) + place_in_cell // largest
    )
    return Cells(np.repeat(centres, n_pieces, axis=0), of_row)
