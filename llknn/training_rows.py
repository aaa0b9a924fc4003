"""A model's training rows, after preprocessing. Nothing else knows how they are held."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from llknn.devices.cpu import Device
from llknn.memo import Memo
from llknn.parallel import batches
from llknn.search.cells import Cells, make_cells, suitable_cell_count
from llknn.search.exact import ExactSearch
from llknn.search.probing import IndexedSearch
from llknn.search.recall import MEASURED_ROWS, TrueNeighbors, choose_probes, distances_to, turns_of
from llknn.search.shortlists import NO_ROW
from llknn.settings import CodingSettings
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.engine import dictionary_form, make_dictionary
from llknn.solvers.plan import Probing

# Up to this many rows, an exact search costs no more than the solve that follows it.
EXACT_SEARCH_ROWS = 20_000
# Added rows join the cells that there are, until those are this share of what would suit all.
_FEWEST_CELLS_SHARE = 0.8


class SearchableRows(Protocol):
    """What coding over nearest rows needs of them. `TrainingRows` describes each part."""

    width: int
    dtype: np.dtype
    window_rows: int

    def __len__(self) -> int: ...

    def gather(self, numbers: np.ndarray) -> np.ndarray: ...

    def window(self, numbers: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]: ...

    def groups(self, samples: np.ndarray, n_probes: int) -> list[np.ndarray]: ...

    def search(
        self, samples: np.ndarray, counts: np.ndarray, forbidden: np.ndarray, n_probes: int | None
    ) -> np.ndarray: ...


def compact_window(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows among `numbers`, ascending, and each one's place there. `NO_ROW` stays."""
    distinct, places = np.unique(numbers, return_inverse=True)
    has_gaps = int(len(distinct) > 0 and distinct[0] == NO_ROW)
    return distinct[has_gaps:], places.reshape(numbers.shape) - has_gaps


class TrainingRows:
    """Rows of `width` values, known by their numbers from 0."""

    window_rows = 1 << 17  # The most to ask of `window` at a time.

    def __init__(self, rows: np.ndarray, cells: Cells | None = None) -> None:
        self._rows, self._memo = np.ascontiguousarray(rows), Memo()
        self.width, self.dtype = int(rows.shape[1]), rows.dtype
        self.cells = cells  # The index, once a search has needed one.

    def __reduce__(self) -> tuple[type, tuple]:
        return TrainingRows, (self._rows, self.cells)

    def __len__(self) -> int:
        return len(self._rows)

    def gather(self, numbers: np.ndarray) -> np.ndarray:
        """The rows with these numbers, (len(numbers), width)."""
        return self._rows[numbers]

    def window(self, numbers: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """An array that holds at least these rows, and their places in it. `NO_ROW` stays."""
        if dtype == self.dtype:
            return self._rows, numbers
        distinct, places = compact_window(numbers)
        return self.gather(distinct).astype(dtype), places

    def groups(self, samples: np.ndarray, n_probes: int) -> list[np.ndarray]:
        """The samples' positions, in the groups in which they are best solved."""
        return [np.arange(len(samples))]

    def scan(self, rows_a_part: int) -> Iterator[np.ndarray]:
        """All rows, in order, in parts that must not be changed."""
        return iter(batches(self._rows, rows_a_part))

    @staticmethod
    def needs_index(n_rows: int) -> bool:
        return n_rows > EXACT_SEARCH_ROWS

    def measure_probes(self, counts: list[int]) -> list[Probing]:
        """For searches of these ascending counts. None are needed where the search is exact."""
        if not self.needs_index(len(self)):
            return []
        return self._memo.get(("probes", *counts), lambda: self._measure_probes(counts))

    def _measure_probes(self, counts: list[int]) -> list[Probing]:
        rows, cells = self._rows, self._cells()
        samples = rows[np.random.default_rng(1).permutation(len(rows))[:MEASURED_ROWS]]
        truth = TrueNeighbors.among(rows, samples, counts[-1])
        turns = turns_of(cells.of_row[truth.row_numbers], samples, cells.centres)

        def distances_found(count: int, n_probes: int) -> np.ndarray:
            found = self.search(samples, np.array([count]), np.full(len(samples), NO_ROW), n_probes)
            return distances_to(samples, rows, found)

        return choose_probes(counts, truth, turns, distances_found, len(cells))

    def search(
        self, samples: np.ndarray, counts: np.ndarray, forbidden: np.ndarray, n_probes: int | None
    ) -> np.ndarray:
        """As `Shortlists.nearest` says: among `n_probes` cells, or exactly."""
        # A sample so far out is about as far from every row, but its distances must be finite.
        farthest = np.finfo(self.dtype).max ** 0.4
        if max(samples.max(), -samples.min()) > farthest:
            samples = samples.clip(-farthest, farthest)
        samples = np.ascontiguousarray(samples, self.dtype)
        if n_probes is not None:
            return self._indexed().nearest(samples, counts, forbidden, n_probes)
        exact = self._memo.get("exact", lambda: ExactSearch(self._rows))
        return exact.nearest(samples, counts, forbidden)

    def build_index(self) -> None:
        """If a search will need one."""
        if self.needs_index(len(self)):
            self._cells()

    def _cells(self) -> Cells:
        self.cells = self._memo.get("cells", lambda: self.cells or make_cells(self._rows))
        return self.cells

    def _indexed(self) -> IndexedSearch:
        return self._memo.get("indexed", lambda: IndexedSearch(self._rows, self._cells()))

    def subset(self, numbers: np.ndarray) -> "TrainingRows":
        return TrainingRows(self.gather(numbers), self.cells and self.cells.subset(numbers))

    def extended(self, parts: Iterable[np.ndarray]) -> "TrainingRows":
        rows = np.concatenate([self._rows, *parts])
        if self.cells and len(self.cells) >= _FEWEST_CELLS_SHARE * suitable_cell_count(len(rows)):
            return TrainingRows(rows, self.cells.extended(rows[len(self) :]))
        return TrainingRows(rows)

    def dictionary(self, settings: CodingSettings, device: Device) -> Dictionary:
        """All rows at once, as the solvers over all rows need them."""
        return make_dictionary(self._rows, settings, device)

    def dictionary_key(self, settings: CodingSettings) -> tuple[object, ...]:
        """Equal for settings that can share a `dictionary`."""
        return dictionary_form(self._rows, settings)
