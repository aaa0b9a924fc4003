"""Searching through the index: a sample probes the cells whose centres are nearest to it."""

import numpy as np

from llknn.search.cells import Cells, Lists, make_cells
from llknn.search.exact import ExactSearch
from llknn.search.rounded import NO_KIN, RoundedRows, scan_cells
from llknn.search.shortlists import NO_ROW, Shortlists

# More centres than this get an index of their own.
_EXACT_CENTRES = 2048
# It is probed widely, since a lost centre is a thousand lost rows: this many of its cells, and
# enough to hold the wanted centres this many times.
_FEWEST_CENTRE_PROBES, _CENTRES_SCANNED_FOR_EACH = 24, 16


class CellFinder:
    def __init__(self, centres: np.ndarray) -> None:
        self._n_cells, self._exact = len(centres), ExactSearch(centres)
        self._indexed = None
        if len(centres) > _EXACT_CENTRES:
            self._indexed = IndexedSearch(centres, make_cells(centres))

    def nearest(self, samples: np.ndarray, count: int) -> np.ndarray:
        """(samples, at most `count`) cells, the nearest first, padded with `NO_ROW`."""
        counts = np.array([min(count, self._n_cells)])
        if self._indexed is None:
            return self._exact.nearest(samples, counts)
        wide_enough = int(_CENTRES_SCANNED_FOR_EACH * count / np.sqrt(self._n_cells))
        n_probes = max(_FEWEST_CENTRE_PROBES, wide_enough)
        return self._indexed.nearest(samples, counts, np.full(len(samples), NO_ROW), n_probes)

    def visits(self, samples: np.ndarray, n_probes: int) -> list[Lists]:
        """Each cell's visitors, in two passes. The first gives bounds that few later rows beat."""
        probed, passes = self.nearest(samples, n_probes), []
        probed[probed == NO_ROW] = self._n_cells  # A cell that no scan reaches.
        for part in (probed[:, :1], probed[:, 1:]):
            places, starts = Lists.of(part.ravel(), self._n_cells + 1)
            passes.append(Lists(places // max(1, part.shape[1]), starts[:-1]))
        return passes


class IndexedSearch:
    def __init__(self, rows: np.ndarray, cells: Cells) -> None:
        self._cells, self._finder = cells, CellFinder(cells.centres)
        self._rounded = RoundedRows.of(rows, cells.centres, cells.members)

    def nearest(
        self, samples: np.ndarray, counts: np.ndarray, forbidden: np.ndarray, n_probes: int
    ) -> np.ndarray:
        """As `Shortlists.nearest`, among the rows of each sample's `n_probes` nearest cells."""
        centres, members = self._cells.centres, self._cells.members
        shortlists = Shortlists.empty(forbidden, int(counts[-1]), samples.dtype)
        for visitors in self._finder.visits(samples, n_probes):
            scan_cells(samples, centres, members, self._rounded, visitors, NO_KIN, shortlists)
        return shortlists.nearest(counts)
