"""Each sample keeps a short list of candidates, and a bound that a row must beat to join it.

A candidate is one integer, its distance above its row number, so candidates are ordered without
ties. A distance is always half the squared one.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from llknn.devices.arguments import IntMatrix, IntVector, RealVector, Written
from llknn.devices.compiled import Kernel
from llknn.devices.tiles import PANEL_COLUMNS, TILE_ROWS

NO_ROW = -1
STRIP_ROWS = 8 * TILE_ROWS  # Offered at a time.
_NUMBER_MASK = (1 << 32) - 1
_LEAST_ROOM = 8


class Shortlists(NamedTuple):
    candidates: Written[IntMatrix]  # (samples, room)
    lengths: Written[IntVector]
    bounds: Written[RealVector]
    forbidden: IntVector  # The row that each may not take, or `NO_ROW`.
    n_wanted: int

    @classmethod
    def empty(cls, forbidden: np.ndarray, n_wanted: int, dtype: np.dtype) -> "Shortlists":
        n_samples, room = len(forbidden), n_wanted + max(n_wanted, _LEAST_ROOM)
        lengths, bounds = np.zeros(n_samples, np.int64), np.full(n_samples, np.inf, dtype)
        return cls(np.empty((n_samples, room), np.int64), lengths, bounds, forbidden, n_wanted)

    def nearest(self, counts: np.ndarray) -> np.ndarray:
        """Each sample's nearest rows, (samples, n_wanted), padded with `NO_ROW`.

        The nearest comes first, and for each of the ascending `counts`, the first that many are
        the nearest.
        """
        nearest = np.empty((len(self.lengths), self.n_wanted), np.int64)
        _pick_nearest(nearest, self.candidates, self.lengths, np.r_[1, counts])
        return nearest


def offer(
    shortlists: Shortlists, samples: np.ndarray, row_numbers: np.ndarray, distances: np.ndarray
) -> None:
    """Within a kernel. `distances` has a row for each of these rows, and a panel's columns."""
    candidates, lengths, bounds, forbidden, n_wanted = shortlists
    limits = distances[STRIP_ROWS]  # A spare row, which saves an allocation.
    for column in range(PANEL_COLUMNS):
        limits[column] = bounds[samples[column]] if column < len(samples) else -np.inf
    for place, number in enumerate(row_numbers):
        is_near = np.uint32(0)  # A bit for each column.
        for column in range(PANEL_COLUMNS):
            is_near |= np.uint32(np.uint32(distances[place, column] < limits[column]) << column)
        while is_near:
            column = trailing_zeros(is_near)  # type: ignore[call-arg]
            is_near &= is_near - np.uint32(1)
            sample = np.uint64(samples[column])
            bits = np.float64(distances[place, column]).view(np.int64)
            candidates[sample, np.uint64(lengths[sample])] = bits & ~_NUMBER_MASK | number
            lengths[sample] += number != forbidden[sample]
            if lengths[sample] == candidates.shape[1]:
                _move_smallest_first(candidates[sample], n_wanted)
                lengths[sample], last = n_wanted, candidates[sample, n_wanted - 1]
                bounds[sample] = limits[column] = np.int64(last & ~_NUMBER_MASK).view(np.float64)


def _move_smallest_first(keys: np.ndarray, count: int) -> None:
    """Quickselect: the `count`-th smallest of distinct `keys` ends at `count - 1`."""
    low, high = 0, len(keys) - 1
    while low < high:
        middle = (low + high) // 2
        a, b, c = keys[low], keys[middle], keys[high]
        pivot = max(min(a, b), min(max(a, b), c))
        keys[low if pivot == a else middle if pivot == b else high] = c
        # Without a branch, since no CPU could predict it.
        edge = np.uint64(low)
        for i in range(np.uint64(low), np.uint64(high)):
            key = keys[i]
            keys[i], keys[edge] = keys[edge], key
            edge += np.uint64(key < pivot)
        keys[high], keys[edge] = keys[edge], pivot
        place = int(np.int64(edge))
        if place >= count - 1:
            high = place - 1
        if place <= count - 1:
            low = place + 1


@Kernel
def _pick_nearest(
    nearest: Written[IntMatrix],
    candidates: Written[IntMatrix],
    lengths: IntVector,
    counts: IntVector,
) -> None:
    for sample in range(len(nearest)):
        keys = candidates[sample, : lengths[sample]]
        for count in counts[::-1]:
            if count < len(keys):
                _move_smallest_first(keys, count)
                keys = keys[:count]
        for place in range(nearest.shape[1]):
            is_found = place < lengths[sample]
            nearest[sample, place] = (
                candidates[sample, place] & _NUMBER_MASK if is_found else NO_ROW
            )
