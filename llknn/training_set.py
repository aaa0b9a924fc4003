"""Labelled raw training rows that can be read again and again, a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import xxhash

from llknn.held_out import Families
from llknn.parallel import batches
from llknn.raw_rows import (
    SPARSE_SHARE,
    RawRows,
    count_non_zeros,
    dense_blocks,
    joined,
    rows_a_block,
    sparse,
)

# Up to this width, dense arithmetic is exact and cheap enough, however many values are zeros.
WIDEST_DENSE = 4096
_PROBED_RUNS, _ROWS_A_RUN = 16, 16
# In a wider row that is mostly zeros, a digest reads only the other values.
_WIDEST_DIGESTED = 1 << 16


def must_stay_sparse(width: int, non_zeros_a_row: float) -> bool:
    """Rows whose zeros would fit in the widest dense ones gain too little by it."""
    return non_zeros_a_row <= SPARSE_SHARE * width and width - non_zeros_a_row > WIDEST_DENSE


@dataclass(frozen=True)
class TrainingSet:
    read: Callable[[np.ndarray], Iterable[RawRows]]  # Ascending row numbers to blocks of rows.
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
        features: RawRows,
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

    def blocks(self) -> Iterable[RawRows]:
        """As they are held."""
        return self.read(self.row_numbers)

    def dense_blocks(self) -> Iterable[np.ndarray]:
        return dense_blocks(self.blocks())

    def load(self) -> RawRows:
        """Sparse if they are `is_sparse`, and else dense, however they are held."""
        return joined(map(sparse, self.blocks()) if self.is_sparse else self.dense_blocks())

    @cached_property
    def non_zeros_a_row(self) -> float:
        """In a few runs of rows from all over the set, which may be in the order of its classes."""
        stretches = np.array_split(self.row_numbers, _PROBED_RUNS)
        probed = np.concatenate([stretch[:_ROWS_A_RUN] for stretch in stretches])
        return sum(map(count_non_zeros, self.read(probed))) / max(1, len(probed))

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are wide and mostly zeros, so that they must stay sparse."""
        is_wide = self.width > WIDEST_DENSE and not self.categorical
        return is_wide and must_stay_sparse(self.width, self.non_zeros_a_row)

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

    def after(self, features: RawRows) -> "TrainingSet":
        """`features` and then these rows. The caller gives the whole its labels."""
        numbers = np.arange(len(features) + len(self))
        return replace(self, read=partial(_read_joined, features, self), row_numbers=numbers)

    def with_digests(self) -> "TrainingSet":
        if self.digests is not None:
            return self
        return replace(self, digests=np.concatenate(list(map(row_digests, self.blocks()))))

    def families(self) -> Families:
        return Families(np.asarray(self.with_digests().digests), self.groups, self.labels)


def row_digests(features: RawRows) -> np.ndarray:
    """One number a row, equal for rows of equal values, whatever their type and their holding."""
    if features.shape[1] <= _WIDEST_DIGESTED:
        return _digests_of_all_values(features)
    if isinstance(features, np.ndarray):
        counts = np.count_nonzero(features, axis=1)
    else:
        counts = features.row_sums(features.data != 0)
    is_sparse = counts <= SPARSE_SHARE * features.shape[1]
    digests = np.empty(len(features), np.uint64)
    digests[~is_sparse] = _digests_of_all_values(features[~is_sparse])
    digests[is_sparse] = _digests_of_non_zeros(features[is_sparse])
    return digests


def _digests_of_non_zeros(features: RawRows) -> np.ndarray:
    rows = sparse(features).astype(np.float64)
    rows.eliminate_zeros()
    pairs = np.column_stack([rows.indices, np.where(np.isnan(rows.data), np.nan, rows.data)])
    by_row: list = np.split(pairs, rows.indptr[1:-1])
    return np.fromiter(map(xxhash.xxh3_64_intdigest, by_row), np.uint64, len(rows))


def _digests_of_all_values(features: RawRows) -> np.ndarray:
    if not isinstance(features, np.ndarray):
        parts = map(_digests_of_all_values, dense_blocks([features]))
        return np.concatenate([np.empty(0, np.uint64), *parts])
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


def _read_joined(first: RawRows, rest: TrainingSet, numbers: np.ndarray) -> Iterator[RawRows]:
    yield from _read_array(first, numbers[numbers < len(first)])
    yield from rest.read(rest.row_numbers[numbers[numbers >= len(first)] - len(first)])


def _read_array(features: RawRows, numbers: np.ndarray) -> Iterator[RawRows]:
    for part in batches(numbers, rows_a_block(features)):
        is_consecutive = part[-1] - part[0] == len(part) - 1
        yield features[part[0] : part[-1] + 1] if is_consecutive else features[part]
