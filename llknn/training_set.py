"""Labelled raw training rows that can be read again and again, a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xxhash

from llknn.held_out import Families
from llknn.parallel import batches

_BLOCK_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class TrainingSet:
    read: Callable[[np.ndarray], Iterable[np.ndarray]]  # Ascending row numbers to blocks of rows.
    row_numbers: np.ndarray  # Those that belong to this set, ascending.
    labels: np.ndarray  # Their class indices.
    width: int
    n_classes: int
    groups: np.ndarray | None = None  # The `text_digests` of their groups' names.
    digests: np.ndarray | None = None  # Their `row_digests`, once those have been taken.
    n_all_rows: int | None = None  # Of the training rows, where these are only a sample of them.
    categorical: tuple[int, ...] = ()  # The columns whose values stand for categories.

    @classmethod
    def of_array(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        groups: np.ndarray | None = None,
        categorical: tuple[int, ...] = (),
    ) -> "TrainingSet":
        read, (n_rows, width) = partial(_read_array, features), features.shape
        return cls(
            read, np.arange(n_rows), labels, width, n_classes, groups, categorical=categorical
        )

    def __len__(self) -> int:
        return len(self.row_numbers)

    def blocks(self) -> Iterable[np.ndarray]:
        return self.read(self.row_numbers)

    def load(self) -> np.ndarray:
        return np.concatenate(list(self.blocks()))

    def subset(self, positions: np.ndarray) -> "TrainingSet":
        """The rows at these ascending positions."""
        return replace(
            self,
            row_numbers=self.row_numbers[positions],
            labels=self.labels[positions],
            groups=None if self.groups is None else self.groups[positions],
            digests=None if self.digests is None else self.digests[positions],
        )

    def sample(self, count: int) -> "TrainingSet":
        """At most `count` of the rows, drawn at random but the same each time."""
        if count >= len(self):
            return self
        return self.subset(
            np.sort(np.random.default_rng(0).choice(len(self), count, replace=False))
        )

    def after(self, features: np.ndarray) -> "TrainingSet":
        """`features` and then these rows. The caller gives the whole its labels."""
        numbers = np.arange(len(features) + len(self))
        return replace(self, read=partial(_read_joined, features, self), row_numbers=numbers)

    def with_digests(self) -> "TrainingSet":
        if self.digests is not None:
            return self
        return replace(self, digests=np.concatenate(list(map(row_digests, self.blocks()))))

    def families(self) -> Families:
        return Families(np.asarray(self.with_digests().digests), self.groups)


def row_digests(features: np.ndarray) -> np.ndarray:
    """One number a row, equal for rows of equal values, whatever their type."""
    with np.errstate(over="ignore"):
        rows = np.add(features, 0, dtype=np.float32, order="C")  # Adding 0 turns -0 into 0.
    if np.isnan(rows.min(initial=0)):  # A gap is a gap, whatever its bits.
        rows[np.isnan(rows)] = np.nan
    digests = np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, len(rows))
    if not np.can_cast(features.dtype, np.float32):
        inexact = np.flatnonzero(((rows != features) & ~np.isnan(rows)).any(axis=1))
        fine = np.add(features[inexact], 0, dtype=np.float64, order="C")
        fine[np.isnan(fine)] = np.nan
        digests[inexact] = np.fromiter(map(xxhash.xxh3_64_intdigest, fine), np.uint64, len(fine))
    return digests


def text_digests(values: Iterable[object]) -> np.ndarray:
    return np.fromiter((xxhash.xxh3_64_intdigest(str(v).encode()) for v in values), np.uint64)


def _read_joined(first: np.ndarray, rest: TrainingSet, numbers: np.ndarray) -> Iterator[np.ndarray]:
    yield from _read_array(first, numbers[numbers < len(first)])
    yield from rest.read(rest.row_numbers[numbers[numbers >= len(first)] - len(first)])


def _read_array(features: np.ndarray, numbers: np.ndarray) -> Iterator[np.ndarray]:
    for part in batches(numbers, max(1, _BLOCK_ELEMENTS // features.shape[1])):
        is_consecutive = part[-1] - part[0] == len(part) - 1
        yield features[part[0] : part[-1] + 1] if is_consecutive else features[part]
