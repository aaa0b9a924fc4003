"""A small matrix product for CPU kernels: a few rows times a *panel* give a *tile*.

BLAS would do the arithmetic as fast, but it wants its rows side by side, costs microseconds a
call, and rounds differently for each shape of matrix. Here rows are picked by number, and every
product is summed in one fixed order. So a sample gets the same bits whatever is solved beside it.
"""

from typing import Any

import numpy as np

from llknn.devices.allocation import aligned
from llknn.devices.vector_code import (
    PANEL_COLUMNS,
    REGISTER_VALUES,
    TILE_ROWS,
    multiply_tile,
    prefetch,
    transpose_squares,
)

__all__ = ["PANEL_COLUMNS", "TILE_ROWS", "multiply_tile"]


def _aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    zeros = aligned(count, np.empty(0, dtype))
    zeros[:] = 0
    return zeros


def make_panels(n_vectors: int, width: int, dtype: Any) -> np.ndarray:
    """Room for the right side of a product. A panel is a few vectors, side by side."""
    n_panels = (n_vectors + PANEL_COLUMNS - 1) // PANEL_COLUMNS
    zeros = _aligned_zeros(n_panels * width * PANEL_COLUMNS, dtype)
    return zeros.reshape(n_panels, width, PANEL_COLUMNS)


def make_tile(n_rows: int, dtype: Any) -> np.ndarray:
    return _aligned_zeros(n_rows * PANEL_COLUMNS, dtype).reshape(n_rows, PANEL_COLUMNS)


def fill_panel(panel: np.ndarray, matrix: np.ndarray, row_numbers: np.ndarray) -> None:
    """These rows become its first columns. The others are left with finite values of no use."""
    for first in range(0, len(row_numbers), REGISTER_VALUES):
        transpose_squares(matrix, row_numbers, first, panel)
    for j in range(len(panel) - len(panel) % REGISTER_VALUES, len(panel)):
        for column in range(len(row_numbers)):
            panel[j, column] = matrix[row_numbers[column], j]


def prefetch_row(matrix: np.ndarray, row_number: int) -> None:
    for column in range(0, matrix.shape[1], 64 // matrix.itemsize):
        prefetch(matrix, row_number, column)
