"""The cells of a partitioned model, found in steps of which none holds all rows.

A small sample gives the centres of a few *regions*. A larger sample is divided among those, and
each region's share gives its cells. Every row then goes to the nearest of all cells, and the rows
of some neighbouring cells become one part.
"""

import math
from typing import NamedTuple

import numpy as np

from llknn.search.cells import Lists, k_means, make_cells

PART_BYTES = 64 << 20
# A cell is what is read at a time.
_CELL_BYTES, _FEWEST_CELL_ROWS, _MOST_CELL_ROWS = 512 << 10, 256, 1024
_CELLS_A_REGION = 300
SAMPLED_ROWS_A_REGION, SAMPLED_ROWS_A_CELL = 64, 32
# Rows do not join a cell that would then be this many times the usual size.
_LARGEST_GROWN_CELL = 4
NEW_CELL = -1


class Part(NamedTuple):
    """How the rows of a part are stored."""

    order: np.ndarray  # Of the rows.
    cells: np.ndarray  # Each extent's cell, or `NEW_CELL`.
    sizes: np.ndarray
    new_centres: np.ndarray  # Of the new cells, in the order of their extents.


def part_rows(width: int) -> int:
    return max(1, PART_BYTES // (4 * width))


def region_count(n_rows: int, width: int) -> int:
    return math.ceil(n_rows / usual_cell_rows(n_rows, width) / _CELLS_A_REGION)


def usual_cell_rows(n_rows: int, width: int) -> int:
    by_size = np.clip(_CELL_BYTES // (4 * width), _FEWEST_CELL_ROWS, _MOST_CELL_ROWS)
    return int(min(by_size, math.isqrt(n_rows)))


def centres_in_order(sample: np.ndarray, count: int) -> np.ndarray:
    centres = k_means(sample, count, sampled_rows_each=4 * SAMPLED_ROWS_A_REGION)
    return centres[_along_a_path(centres)]


def divide(rows: np.ndarray, nearest: np.ndarray, sizes: np.ndarray, cell_rows: int) -> Part:
    """`nearest` holds each row's cell, and `sizes` the rows that each cell has so far."""
    given, of_row = np.unique(nearest, return_inverse=True)
    members, starts = Lists.of(of_row, len(given))
    pieces = []
    for centre, own in zip(given, np.split(members, starts[1:-1]), strict=True):
        is_few = len(own) <= max(_LARGEST_GROWN_CELL * cell_rows - sizes[centre], cell_rows / 8)
        if is_few:
            pieces.append(Part(own, np.array([centre]), np.array([len(own)]), rows[:0]))
            continue
        cells = make_cells(rows[own], math.ceil(len(own) / cell_rows))
        path = _along_a_path(cells.centres)
        order, bounds = Lists.of(np.argsort(path)[cells.of_row], len(cells))
        new = np.full(len(cells), NEW_CELL)
        pieces.append(Part(own[order], new, np.diff(bounds), cells.centres[path]))
    return Part(*map(np.concatenate, zip(*pieces, strict=True)))


def _along_a_path(centres: np.ndarray) -> np.ndarray:
    """An order in which near centres tend to follow each other, so that a cache serves well."""
    from scipy.cluster import hierarchy

    if len(centres) < 3:
        return np.arange(len(centres))
    # The best order of the leaves takes cubic time.
    tree = hierarchy.linkage(centres, "ward", optimal_ordering=len(centres) <= 1000)
    return hierarchy.leaves_list(tree)
