"""Multiplying rows by one matrix, with the same bits for a row in a batch of any size."""

import numpy as np

from llknn.devices.allocation import aligned
from llknn.devices.arguments import RealMatrix, RealStack, Written
from llknn.devices.compiled import Kernel
from llknn.devices.lanes import real
from llknn.devices.tiles import PANEL_COLUMNS, TILE_ROWS, make_tile, multiply_tile


class FixedOrderProduct:
    def __init__(self, matrix: np.ndarray) -> None:
        width, self._n_columns = matrix.shape
        padded = np.pad(matrix, ((0, 0), (0, -self._n_columns % PANEL_COLUMNS)))
        self._panels = aligned(padded.size, padded[0, :0]).reshape(-1, width, PANEL_COLUMNS)
        self._panels[:] = padded.reshape(width, -1, PANEL_COLUMNS).swapaxes(0, 1)

    def times(self, rows: np.ndarray) -> np.ndarray:
        """`rows @ matrix`"""
        dtype = np.result_type(rows, self._panels)
        out = np.empty((len(rows), len(self._panels) * PANEL_COLUMNS), dtype)
        _multiply(np.ascontiguousarray(rows, dtype), self._panels.astype(dtype, copy=False), out)
        return np.ascontiguousarray(out[:, : self._n_columns])


@Kernel
def _multiply(rows: RealMatrix, panels: RealStack, out: Written[RealMatrix]) -> None:
    numbers, tile = np.arange(len(rows)), make_tile(TILE_ROWS, real)
    for panel in range(len(panels)):
        at = np.uint64(panel * PANEL_COLUMNS)
        for first in range(0, len(rows), TILE_ROWS):
            multiply_tile(rows, numbers, first, panels[panel], tile)
            for row in range(min(TILE_ROWS, len(rows) - first)):
                for column in range(np.uint64(PANEL_COLUMNS)):
                    out[first + row, at + column] = tile[row, column]
