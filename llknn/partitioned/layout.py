"""Where each cell's rows lie. A row's number is its place in the parts, one after another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from llknn.held_out import NO_GROUP
from llknn.search.cells import Lists

# The columns of a row's *keys*, which are int64. `INPUT_ROW` is its place in the training data.
LABEL, INPUT_ROW, DIGEST, GROUP = range(4)
N_KEYS = 4


def make_keys(
    labels: np.ndarray, input_rows: np.ndarray, digests: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    groups = np.full(len(labels), NO_GROUP, np.uint64) if groups is None else groups
    return np.column_stack([labels, input_rows, digests.view(np.int64), groups.view(np.int64)])


@dataclass(frozen=True)
class Layout:
    """An *extent* is a run of one cell's rows in one part. Only added rows give a cell a second."""

    centres: np.ndarray
    # For each extent, in the order of the rows:
    parts: np.ndarray
    cells: np.ndarray
    sizes: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        """Each extent's first row, and then the number of rows."""
        return np.r_[0, np.cumsum(self.sizes)]

    @cached_property
    def part_starts(self) -> np.ndarray:
        """Likewise."""
        return self.starts[np.searchsorted(self.parts, np.arange(self.parts[-1] + 2))]

    @cached_property
    def cell_sizes(self) -> np.ndarray:
        return np.bincount(self.cells, self.sizes, len(self.centres)).astype(np.int64)

    def extents_of_cell(self, cell: int) -> list[int]:
        numbers, starts = self._by_cell
        return numbers[starts[cell] : starts[cell + 1]].tolist()

    @cached_property
    def _by_cell(self) -> Lists:
        return Lists.of(self.cells, len(self.centres))

    def extents_of_rows(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, numbers, side="right") - 1

    def split(self, numbers: np.ndarray) -> dict[int, slice]:
        """For ascending row numbers, each extent that has some, and which those are."""
        extents = self.extents_of_rows(numbers)
        bounds = [*np.flatnonzero(np.diff(extents, prepend=-1)).tolist(), len(numbers)]
        pieces = map(slice, bounds[:-1], bounds[1:])
        return dict(zip(extents[bounds[:-1]].tolist(), pieces, strict=True))


class ExtentReader(Protocol):
    """Both give the extents in the order in which they are asked for."""

    def rows(self, extents: Sequence[int]) -> Iterator[np.ndarray]: ...

    def keys(self, extents: Sequence[int]) -> Iterator[np.ndarray]: ...
