"""The first step: gaps are filled, and each column of categories becomes columns of 0 and 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from llknn.raw_rows import RawRows, dense
from llknn.training_set import TrainingSet

# The commonest categories get a column each. Any other is like one that was never seen: all zeros.
_MOST_CATEGORIES, _MOST_INDICATORS = 256, 1024
_SAMPLED_VALUES, _FEWEST_SAMPLED_ROWS = 1 << 19, 128
_GAP_CODE = 0  # A gap among categories is a category of its own.


@dataclass(frozen=True)
class ColumnEncoding:
    """An encoded row has the columns of numbers, and then the indicators."""

    fills: np.ndarray  # For each raw column, what stands in for a gap.
    indicator_columns: np.ndarray  # For each indicator, its raw column
    indicator_codes: np.ndarray  # and the category there that switches it on.

    @classmethod
    def fit(cls, training: TrainingSet) -> "ColumnEncoding":
        """Medians and the commonest categories, of a sample of the rows."""
        n_rows = max(_FEWEST_SAMPLED_ROWS, _SAMPLED_VALUES // training.width)
        sample = training.sample(n_rows).load()
        fills = _medians(sample)
        fills[list(training.categorical)] = _GAP_CODE
        columns, codes = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for column in training.categorical:
            found, counts = np.unique(_codes_in(sample, column), return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[: _share_of(len(training.categorical))]
            codes.append(found[commonest])
            columns.append(np.full(len(commonest), column))
        return cls(fills, np.concatenate(columns), np.concatenate(codes))

    @cached_property
    def _number_columns(self) -> np.ndarray:
        return np.delete(np.arange(len(self.fills)), self.indicator_columns)

    @property
    def width(self) -> int:
        return len(self._number_columns) + len(self.indicator_codes)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """May return `rows` itself."""
        if has_gaps(rows):
            rows = np.where(np.isnan(rows), self.fills.astype(rows.dtype), rows)
        if not len(self.indicator_codes):
            return rows
        is_on = (
            rows.astype(np.float32, copy=False)[:, self.indicator_columns] == self.indicator_codes
        )
        return np.hstack([rows[:, self._number_columns], is_on])

    @property
    def categorical(self) -> tuple[int, ...]:
        return tuple(np.unique(self.indicator_columns).tolist())

    def known_codes(self, column: int) -> np.ndarray:
        """Those of a column's categories that have an indicator, the commonest first."""
        return self.indicator_codes[self.indicator_columns == column]

    def count_commonest_unknown(self, rows: RawRows) -> int:
        """The most of these `rows` that share a category which has no indicator."""
        counts = [0]
        for known, found in self._known_and_found(rows):
            counts += np.unique(found[~np.isin(found, known)], return_counts=True)[1].tolist()
        return max(counts)

    def has_unused_category(self, rows: RawRows) -> bool:
        """Whether an indicator is for a category that none of these `rows` has."""
        return any(not np.isin(known, found).all() for known, found in self._known_and_found(rows))

    def _known_and_found(self, rows: RawRows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each column of categories: the codes of its indicators, and those of the `rows`."""
        for column in self.categorical:
            yield self.known_codes(column), _codes_in(rows, column)


def _codes_in(rows: RawRows, column: int) -> np.ndarray:
    return np.nan_to_num(rows[:, column], nan=_GAP_CODE).astype(np.float32)


def has_gaps(rows: np.ndarray) -> bool:
    return bool(np.isnan(rows.min(initial=0)))


def most_encoded_columns(n_columns: int, n_categorical: int) -> int:
    """A bound on `ColumnEncoding.width`, known before any row is read."""
    return n_columns + n_categorical * (_share_of(n_categorical) - 1)


def _share_of(n_categorical: int) -> int:
    """The most indicators that each column of categories gets."""
    return int(np.clip(_MOST_INDICATORS // max(1, n_categorical), 8, _MOST_CATEGORIES))


def _medians(sample: RawRows) -> np.ndarray:
    """The lower median of each column's values, or 0 where it has none."""
    if not isinstance(sample, np.ndarray):
        medians = np.zeros(sample.shape[1])
        full = np.flatnonzero(2 * sample.column_sums(sample.data != 0) >= len(sample))
        medians[full] = _medians(dense(sample[:, full]))
        return medians
    in_order = np.sort(sample.T.copy(), axis=1)  # Gaps come last.
    n_values = len(sample) - np.isnan(in_order).sum(axis=1)
    middle = in_order[np.arange(len(in_order)), (n_values - 1) // 2]
    return np.nan_to_num(middle.astype(np.float64))
