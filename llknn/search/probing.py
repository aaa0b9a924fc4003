"""Searching through the index: a sample probes its nearest cells, as many as a recall needs."""

import numpy as np

from llknn.search.cells import Cells, Lists
from llknn.search.exact import ExactSearch
from llknn.search.rounded import RoundedRows, scan_cells
from llknn.search.shortlists import NO_ROW, Shortlists
from llknn.solvers.plan import Probing

# The share of a sample's nearest rows that a search must find, on average. The last search is for
# the close votes, in which a lost row counts most.
RECALL, LAST_RECALL = 0.95, 0.98
# Rounding loses a few of the rows that the probed cells hold, so the cells may have to hold more:
# in turn, all but these parts of the share that may be lost.
_PARTS_LOST = np.array([1, 0.8, 0.6, 0.4, 0.2, 0.1])
_MEASURED_ROWS = 256
_FEWEST_PROBES = 2  # One cell might hold only a forbidden row.


class IndexedSearch:
    def __init__(self, rows: np.ndarray, cells: Cells) -> None:
        self._rows, self._cells = rows, cells
        self._centres, self._rounded = ExactSearch(cells.centres), RoundedRows.of(rows, cells)

    def nearest(
        self, samples: np.ndarray, counts: np.ndarray, forbidden: np.ndarray, n_probes: int
    ) -> np.ndarray:
        """As `Shortlists.nearest`, among the rows of each sample's `n_probes` nearest cells."""
        cells = self._cells
        probed = self._centres.nearest(samples, np.array([min(n_probes, len(cells))]))
        shortlists = Shortlists.empty(forbidden, int(counts[-1]), samples.dtype)
        # The nearest cell goes first. It gives a bound that few rows of the others beat.
        for part in (probed[:, :1], probed[:, 1:]):
            places, starts = Lists.of(part.ravel(), len(cells))
            visitors = Lists(places // max(1, part.shape[1]), starts)
            scan_cells(samples, cells.centres, cells.members, self._rounded, visitors, shortlists)
        return shortlists.nearest(counts)

    def measure_probes(self, counts: list[int]) -> list[Probing]:
        """For each of the ascending `counts`, the fewest probes that find enough such rows.

        Some training rows stand in for samples, each held out of its own search.
        """
        held_out = np.random.default_rng(1).permutation(len(self._rows))[:_MEASURED_ROWS]
        samples = self._rows[held_out]
        truth = ExactSearch(self._rows).nearest(samples, np.array(counts), held_out)
        turn_of_cell = np.argsort(self._centres.nearest(samples, np.arange(len(self._cells)) + 1))
        turns = np.take_along_axis(turn_of_cell, self._cells.of_row[truth], axis=1)
        levels = [*[RECALL] * len(counts[1:]), LAST_RECALL]
        return [
            self._fewest_probes(held_out, truth[:, :count], turns[:, :count], level)
            for count, level in zip(counts, levels, strict=True)
        ]

    def _fewest_probes(
        self, held_out: np.ndarray, truth: np.ndarray, turns: np.ndarray, level: float
    ) -> Probing:
        """`turns` holds the probe, from 0, that would visit each of the `truth`."""
        samples, n_wanted = self._rows[held_out], truth.shape[1]
        # By distance, since of several rows that are equally near, any will do.
        radius = self._distances(samples, truth).max(axis=1, where=truth != NO_ROW, initial=0)
        shares_held = 1 - (1 - level) * _PARTS_LOST
        needed = np.quantile(turns[truth != NO_ROW], shares_held, method="higher") + 1
        for n_probes in np.unique(np.maximum(needed, _FEWEST_PROBES)).tolist():
            found = self.nearest(samples, np.array([n_wanted]), held_out, n_probes)
            is_right = (self._distances(samples, found) <= radius[:, None]) & (found != NO_ROW)
            if (recall := float(is_right.sum() / np.sum(truth != NO_ROW))) >= level:
                break
        return Probing(n_wanted, n_probes, recall)

    def _distances(self, samples: np.ndarray, row_numbers: np.ndarray) -> np.ndarray:
        pairs = zip(samples, row_numbers, strict=True)
        return np.array([np.square(self._rows[own] - sample).sum(axis=1) for sample, own in pairs])
