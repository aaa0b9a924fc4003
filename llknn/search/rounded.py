"""The rows of each cell as bytes, and the scan through them.

A vector is measured from the cell's centre, and rounded to 255 levels of its own scale. That is a
quarter of the memory to read, four products an instruction, and an error of about a thousandth of
the cell's radius. It only chooses the rows: a code is solved on their full values.

The scan goes cell by cell, so that a cell's rows are read once for all the samples that visit it.
"""

from typing import NamedTuple

import numpy as np

from llknn.devices.arguments import (
    Int32Matrix,
    IntMatrix,
    IntVector,
    RealMatrix,
    RealVector,
    Written,
)
from llknn.devices.compiled import Kernel
from llknn.devices.lanes import IS_FLOAT32, real
from llknn.devices.tiles import (
    PANEL_COLUMNS,
    TILE_ROWS,
    fill_panel,
    make_panels,
    make_tile,
    multiply_tile,
    prefetch_row,
)
from llknn.search.cells import Lists
from llknn.search.shortlists import STRIP_ROWS, Shortlists, offer

_LARGEST_LEVEL = 127
_UNSIGNED_ZERO = 128  # A panel's bytes are unsigned.
_BYTES_A_WORD = 4
# A sum of more products could overflow, so further columns are not searched by.
_MOST_COLUMNS = 1 << 16
_ROWS_AHEAD = 4


class RoundedRows(NamedTuple):
    """In the order of the cells' members."""

    words: Written[Int32Matrix]  # Four levels each.
    steps: Written[RealVector]  # The size of a level.
    half_norms: Written[RealVector]
    level_sums: Written[IntVector]

    @classmethod
    def of(cls, rows: np.ndarray, centres: np.ndarray, members: Lists) -> "RoundedRows":
        n_words = -(-min(rows.shape[1], _MOST_COLUMNS) // _BYTES_A_WORD)
        words, sums = np.zeros((len(rows), n_words), np.int32), np.empty(len(rows), np.int64)
        rounded = cls(words, np.empty(len(rows), rows.dtype), np.empty(len(rows), rows.dtype), sums)
        _round_rows(rows, centres, members, rounded)
        return rounded


class Kin(NamedTuple):
    """Two numbers for each row and each sample. A sample takes no row that shares one with it."""

    of_rows: IntMatrix
    of_samples: IntMatrix


NO_KIN = Kin(*np.empty((2, 0, 2), np.int64))


def _round(
    vectors: np.ndarray, number: int, centre: np.ndarray, zero: int, words: np.ndarray
) -> tuple[float, float, int]:
    """Write the levels of one vector, plus `zero`. Returns its step, half norm and their sum."""
    levels, width = words.view(np.int8), min(len(centre), _MOST_COLUMNS)
    largest_bits = np.int32(0) if IS_FLOAT32 else np.int64(0)
    for j in range(width):  # The largest of integers vectorises, and that of floats does not.
        size = abs(vectors[number, j] - centre[j])
        bits = np.float32(size).view(np.int32) if IS_FLOAT32 else np.float64(size).view(np.int64)
        largest_bits = max(largest_bits, bits)
    if IS_FLOAT32:
        largest = np.int32(largest_bits).view(np.float32)
    else:
        largest = np.int64(largest_bits).view(np.float64)
    step = max(real(largest / _LARGEST_LEVEL), np.finfo(real).tiny)
    inverse, squares, total = real(1) / step, real(0), real(0)
    for j in range(width):
        level = np.rint((vectors[number, j] - centre[j]) * inverse)
        levels[j] = np.int32(level) + zero
        squares += level * level
        total += level
    return step, squares * step * step / 2, int(total)


@Kernel
def _round_rows(
    rows: RealMatrix, centres: RealMatrix, members: Lists, rounded: RoundedRows
) -> None:
    (numbers, starts), (words, steps, half_norms, level_sums) = members, rounded
    for cell in range(len(centres)):
        for at in range(starts[cell], starts[cell + 1]):
            prefetch_row(rows, numbers[min(at + _ROWS_AHEAD, len(numbers) - 1)])
            facts = _round(rows, numbers[at], centres[cell], 0, words[at])
            steps[at], half_norms[at], level_sums[at] = facts


def _hide_kin(
    of_rows: np.ndarray, of_samples: np.ndarray, group: np.ndarray, distances: np.ndarray
) -> None:
    for column, sample in enumerate(group):
        for row in range(len(of_rows)):
            if of_rows[row, 0] == of_samples[sample, 0] or of_rows[row, 1] == of_samples[sample, 1]:
                distances[row, column] = np.inf


@Kernel
def scan_cells(
    samples: RealMatrix,
    centres: RealMatrix,
    members: Lists,
    rounded: RoundedRows,
    visitors: Lists,
    kin: Kin,
    shortlists: Shortlists,
) -> None:
    """Offer each cell's rows to its `visitors`."""
    words, row_steps, row_half_norms, level_sums = rounded
    panel, tile = make_panels(1, words.shape[1], np.int32)[0], make_tile(TILE_ROWS, np.int32)
    sample_words = np.zeros((PANEL_COLUMNS, words.shape[1]), np.int32)
    steps, half_norms = make_tile(1, real)[0], make_tile(1, real)[0]
    distances, places = make_tile(STRIP_ROWS + 1, real), np.arange(STRIP_ROWS)
    for cell in range(len(centres)):
        start, stop = members.starts[cell], members.starts[cell + 1]
        for at in range(visitors.starts[cell], visitors.starts[cell + 1], PANEL_COLUMNS):
            group = visitors.numbers[at : min(at + PANEL_COLUMNS, visitors.starts[cell + 1])]
            for column, sample in enumerate(group):
                ahead = min(at + column + _ROWS_AHEAD, len(visitors.numbers) - 1)
                prefetch_row(samples, visitors.numbers[ahead])
                facts = _round(samples, sample, centres[cell], _UNSIGNED_ZERO, sample_words[column])
                steps[column], half_norms[column], _ = facts
            fill_panel(panel, sample_words, places[: len(group)])

            for first_row in range(start, stop, STRIP_ROWS):
                n_rows = min(STRIP_ROWS, stop - first_row)
                strip, listed = words[first_row:], places[:n_rows]
                for first in range(0, n_rows, TILE_ROWS):
                    multiply_tile(strip, listed, first, panel, tile)
                    for row in range(min(TILE_ROWS, n_rows - first)):
                        place, own = np.uint64(first + row), np.uint64(first_row + first + row)
                        surplus = np.int32(_UNSIGNED_ZERO * level_sums[own])
                        row_step, row_half_norm = row_steps[own], row_half_norms[own]
                        for column in range(PANEL_COLUMNS):
                            levels = real(np.int32(tile[row, column] - surplus))
                            product = levels * steps[column] * row_step
                            distance = (half_norms[column] - product) + row_half_norm
                            distances[place, column] = max(distance, real(0))
                if len(kin.of_rows):
                    _hide_kin(kin.of_rows[first_row:][:n_rows], kin.of_samples, group, distances)
                offer(shortlists, group, members.numbers[first_row : first_row + n_rows], distances)
