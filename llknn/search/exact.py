"""The search through all rows."""

import numpy as np

from llknn.devices.arguments import RealMatrix, RealVector
from llknn.devices.compiled import Kernel
from llknn.devices.lanes import real
from llknn.devices.tiles import (
    PANEL_COLUMNS,
    TILE_ROWS,
    fill_panel,
    make_panels,
    make_tile,
    multiply_tile,
)
from llknn.search.shortlists import NO_ROW, STRIP_ROWS, Shortlists, offer


class ExactSearch:
    def __init__(self, rows: np.ndarray) -> None:
        self._rows = np.ascontiguousarray(rows)
        self._half_norms = _half_norms(self._rows)

    def nearest(
        self, samples: np.ndarray, counts: np.ndarray, forbidden: np.ndarray | None = None
    ) -> np.ndarray:
        """As `Shortlists.nearest`. Of rows at one distance, the first are taken."""
        samples = np.ascontiguousarray(samples)
        forbidden = np.full(len(samples), NO_ROW) if forbidden is None else forbidden
        shortlists = Shortlists.empty(forbidden, int(counts[-1]), samples.dtype)
        _scan(self._rows, self._half_norms, samples, _half_norms(samples), shortlists)
        return shortlists.nearest(counts)


def _half_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows) / 2


@Kernel
def _scan(
    rows: RealMatrix,
    row_half_norms: RealVector,
    samples: RealMatrix,
    sample_half_norms: RealVector,
    shortlists: Shortlists,
) -> None:
    panel, tile = make_panels(1, rows.shape[1], real)[0], make_tile(TILE_ROWS, real)
    half_norms, distances = make_tile(1, real)[0], make_tile(STRIP_ROWS + 1, real)
    numbers = np.arange(max(len(rows), len(samples)))
    for first_sample in range(0, len(samples), PANEL_COLUMNS):
        group = numbers[first_sample : min(first_sample + PANEL_COLUMNS, len(samples))]
        fill_panel(panel, samples, group)
        for column, sample in enumerate(group):
            half_norms[column] = sample_half_norms[sample]
        for first_row in range(0, len(rows), STRIP_ROWS):
            strip = numbers[first_row : min(first_row + STRIP_ROWS, len(rows))]
            for first in range(0, len(strip), TILE_ROWS):
                multiply_tile(rows, strip, first, panel, tile)
                for row in range(min(TILE_ROWS, len(strip) - first)):
                    row_half_norm, place = (
                        row_half_norms[strip[first + row]],
                        np.uint64(first + row),
                    )
                    for column in range(PANEL_COLUMNS):
                        distance = (half_norms[column] - tile[row, column]) + row_half_norm
                        distances[place, column] = max(distance, real(0))
            offer(shortlists, group, strip, distances)
