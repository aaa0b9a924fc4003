"""The counterpart of `TrainingRows` for rows that are read when they are needed.

A sample meets the same rows in the same order as in memory, so its answer has the same bits.
"""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from llknn.held_out import NO_GROUP
from llknn.parallel import batches
from llknn.partitioned.layout import DIGEST, GROUP, LABEL, N_KEYS, ExtentReader, Layout
from llknn.search.cells import Lists
from llknn.search.probing import CellFinder
from llknn.search.rounded import NO_KIN, Kin, RoundedRows, scan_cells
from llknn.search.shortlists import NO_ROW, Shortlists
from llknn.training_rows import compact_window

LEAST_CACHE_BYTES = 64 << 20
WINDOW_BYTES = 64 << 20
_CELLS_READ_AT_ONCE = 16
_SAMPLES_A_STEP = 32
# Without a group that fits in the cache, a solve goes through the cells at least this often: two
# passes in each of two searches.
_SEARCH_PASSES = 4
_GATHERED_ROWS = 256  # For a sample, on average, in data that is that hard.


class _Extent(NamedTuple):
    rows: np.ndarray
    kin: np.ndarray  # (rows, 2)
    members: Lists  # Their numbers, as one cell.
    rounded: RoundedRows


def bytes_a_row(width: int) -> int:
    """In the cache: its values, their bytes, its keys and its scale."""
    return 5 * width + 48


def kin_of(keys: np.ndarray) -> np.ndarray:
    """Rows that agree in either column are of one family."""
    groups = np.where(keys[:, GROUP] == NO_GROUP, keys[:, DIGEST], keys[:, GROUP])
    return np.column_stack([keys[:, DIGEST], groups])


class CachedRows:
    """All threads share one cache. A forbidden row takes its whole family with it."""

    dtype = np.dtype(np.float32)

    def __init__(
        self, layout: Layout, reader: ExtentReader, n_classes: int, cache_bytes: int, threads: int
    ) -> None:
        self.layout, self._reader, self.width = layout, reader, layout.centres.shape[1]
        self.window_rows = WINDOW_BYTES // (self.width * self.dtype.itemsize)
        # Filled in as rows are read. Until then its pages take no memory.
        self.labels = np.zeros(len(self), np.min_scalar_type(n_classes))
        self._finder, self._lock = CellFinder(layout.centres), threading.Lock()
        capacity = max(cache_bytes // bytes_a_row(self.width), int(layout.sizes.max()))
        self._cache = LRUCache[int, _Extent](capacity, lambda extent: len(extent.rows))
        self._rows_a_thread = capacity // threads

    def __len__(self) -> int:
        return int(self.layout.starts[-1])

    def groups(self, samples: np.ndarray, n_probes: int) -> list[np.ndarray]:
        """The samples' positions, in groups whose cells stay in the cache while they are solved.

        Where samples share so few cells that the groups would be tiny, one group reads less.
        """
        probed, sizes = self._finder.nearest(samples, n_probes), self.layout.cell_sizes
        order = np.argsort(probed[:, 0], kind="stable")
        is_held, bounds, n_held, n_read = np.zeros(len(sizes), bool), [], 0, 0
        for first in range(0, len(order), _SAMPLES_A_STEP):
            cells = np.unique(probed[order[first : first + _SAMPLES_A_STEP]])
            if first and n_held + sizes[cells[~is_held[cells]]].sum() > self._rows_a_thread:
                bounds.append(first)
                is_held[:], n_held = False, 0
            n_new = sizes[cells[~is_held[cells]]].sum()
            is_held[cells], n_held, n_read = True, n_held + n_new, n_read + n_new
        n_passes = _SEARCH_PASSES + len(samples) * _GATHERED_ROWS / self.window_rows
        return (
            [order]
            if n_passes * sizes[np.unique(probed)].sum() < n_read
            else np.split(order, bounds)
        )

    def search(
        self, samples: np.ndarray, counts: np.ndarray, forbidden: np.ndarray, n_probes: int | None
    ) -> np.ndarray:
        assert n_probes, "there is no exact search through a cache"
        samples, layout = np.ascontiguousarray(samples, self.dtype), self.layout
        shortlists = Shortlists.empty(forbidden, int(counts[-1]), self.dtype)
        own_kin = kin_of(self.keys(forbidden)) if (forbidden != NO_ROW).all() else None
        for visitors in self._finder.visits(samples, n_probes):
            visited = np.flatnonzero(np.diff(visitors.starts)).tolist()
            extents = [extent for cell in visited for extent in layout.extents_of_cell(cell)]
            for cell, held in zip(
                layout.cells[extents].tolist(), self._fetch(extents), strict=True
            ):
                scan_cells(
                    samples,
                    layout.centres[cell : cell + 1],
                    held.members,
                    held.rounded,
                    Lists(visitors.numbers, visitors.starts[cell : cell + 2]),
                    NO_KIN if own_kin is None else Kin(held.kin, own_kin),
                    shortlists,
                )
        nearest = shortlists.nearest(counts)
        # A large family may fill the cells that were probed.
        is_short = nearest[:, -1] == NO_ROW
        if own_kin is not None and is_short.any() and n_probes < len(layout.centres):
            nearest[is_short] = self.search(
                samples[is_short], counts, forbidden[is_short], 2 * n_probes
            )
        return nearest

    def gather(self, numbers: np.ndarray) -> np.ndarray:
        rows, places = self.window(numbers, np.float32)
        return rows[places]

    def window(self, numbers: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        distinct, places = compact_window(numbers)
        rows: np.ndarray = np.empty((len(distinct), self.width), dtype)
        pieces = self.layout.split(distinct)
        with self._lock:  # Those at hand go first, before reading the others pushes them out.
            extents = sorted(pieces, key=lambda extent: extent not in self._cache)
        for extent, held in zip(extents, self._fetch(extents), strict=True):
            piece = pieces[extent]
            rows[piece] = held.rows[distinct[piece] - self.layout.starts[extent]]
        return rows, places

    def keys(self, numbers: np.ndarray) -> np.ndarray:
        """(len(numbers), N_KEYS). They are small, so they are read and not cached."""
        distinct, places = compact_window(numbers)
        keys, pieces = np.empty((len(distinct), N_KEYS), np.int64), self.layout.split(distinct)
        for (extent, piece), own in zip(
            pieces.items(), self._reader.keys(list(pieces)), strict=True
        ):
            keys[piece] = own[distinct[piece] - self.layout.starts[extent]]
        return keys[places]

    def _fetch(self, extents: Sequence[int]) -> Iterator[_Extent]:
        for part in batches(np.array(extents), _CELLS_READ_AT_ONCE):
            with self._lock:
                found = {extent: self._cache.get(extent) for extent in part.tolist()}
            if missing := [extent for extent, held in found.items() if held is None]:
                read = zip(self._reader.rows(missing), self._reader.keys(missing), strict=True)
                loaded = {at: self._hold(at, *own) for at, own in zip(missing, read, strict=True)}
                with self._lock:
                    self._cache.update(loaded)
                found |= loaded
            yield from (held for held in found.values() if held)

    def _hold(self, extent: int, rows: np.ndarray, keys: np.ndarray) -> _Extent:
        first, cell, bounds = (
            self.layout.starts[extent],
            self.layout.cells[extent],
            np.r_[0, len(rows)],
        )
        self.labels[first : first + len(rows)] = keys[:, LABEL]
        places, centre = np.arange(len(rows)), self.layout.centres[cell : cell + 1]
        rounded = RoundedRows.of(rows, centre, Lists(places, bounds))
        return _Extent(rows, kin_of(keys), Lists(first + places, bounds), rounded)
