"""Choosing how many cells a search probes, by its recall on some of the training rows.

Such a row finds itself first, so each search here is for one more row, and drops the nearest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from llknn.devices.product import FixedOrderProduct
from llknn.search.exact import ExactSearch
from llknn.search.shortlists import NO_ROW
from llknn.solvers.plan import Probing

# The share of a sample's nearest rows that a search must find, on average. The last search is for
# the close votes, in which a lost row counts most.
RECALL, LAST_RECALL = 0.95, 0.98
MEASURED_ROWS = 256
# Rounding loses a few of the rows that the probed cells hold, so the cells may have to hold more:
# in turn, all but these parts of the share that may be lost.
_PARTS_LOST = np.array([0.9, 0.7, 0.5, 0.3, 0.1])
_FEWEST_PROBES = 2  # One cell might hold only a forbidden row.

# From a number of rows and of probes, to the distances of the rows that each sample then finds.
DistancesFound = Callable[[int, int], np.ndarray]


class TrueNeighbors(NamedTuple):
    """Each sample's nearest rows, nearest first."""

    distances: np.ndarray
    row_numbers: np.ndarray

    @classmethod
    def among(
        cls, rows: np.ndarray, samples: np.ndarray, count: int, first_number: int = 0
    ) -> "TrueNeighbors":
        found = ExactSearch(rows).nearest(samples, np.array([min(count + 1, len(rows))]))
        return cls.merge(cls(distances_to(samples, rows, found), first_number + found))

    @classmethod
    def merge(cls, *parts: "TrueNeighbors") -> "TrueNeighbors":
        distances, numbers = (np.hstack(each) for each in zip(*parts, strict=True))
        count = max(part.distances.shape[1] for part in parts)
        order = np.argsort(distances, axis=1, kind="stable")[:, :count]
        return cls(*(np.take_along_axis(each, order, axis=1) for each in (distances, numbers)))


def distances_to(samples: np.ndarray, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Squared, from each sample to its own `places` in `rows`; infinite for `NO_ROW`."""
    pairs = zip(samples, places, strict=True)
    distances = np.array([np.square(rows[own] - sample).sum(axis=1) for sample, own in pairs])
    return np.where(places == NO_ROW, np.inf, distances)


def turns_of(cells: np.ndarray, samples: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The probe, from 0, at which each sample would visit each of its `cells`."""
    farness = np.square(centres).sum(axis=1) / 2 - FixedOrderProduct(centres.T).times(samples)
    return np.take_along_axis(np.argsort(np.argsort(farness, kind="stable")), cells, axis=1)


def choose_probes(
    counts: list[int],
    truth: TrueNeighbors,
    turns: np.ndarray,
    distances_found: DistancesFound,
    most_probes: int,
) -> list[Probing]:
    """For each of the ascending `counts`, the fewest probes that find enough of that many rows."""
    chosen = []
    for count in counts:
        level, others = LAST_RECALL if count == counts[-1] else RECALL, slice(1, count + 1)
        # By distance, since of several rows that are equally near, any will do.
        radius = truth.distances[:, others].max(axis=1, keepdims=True)
        needed = 1 + np.quantile(turns[:, others], 1 - (1 - level) * _PARTS_LOST, method="higher")
        for n_probes in np.unique(needed.clip(_FEWEST_PROBES, most_probes)).tolist():
            n_right = np.sum(distances_found(count + 1, n_probes) <= radius, axis=1) - 1
            if (recall := float(n_right.clip(0).sum() / turns[:, others].size)) >= level:
                break
        chosen.append(Probing(count, n_probes, recall))
    return chosen
