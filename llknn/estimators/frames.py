"""A pandas DataFrame as raw rows, by the rules that a file's table is read by."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn.preprocessing.column_sample import ColumnSample
from llknn.preprocessing.table_cells import as_text, codes_of_cells, number_or_gap
from llknn.raw_rows import RawRows
from llknn.validation import as_raw_rows

_N_SAMPLED_ROWS = 1000


def is_frame(X: Any) -> bool:
    """pandas is no dependency. Whoever has a DataFrame has imported it."""
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def holds_only_numbers(frame: Any) -> bool:
    return all(dtype.kind in "biufc" for dtype in frame.dtypes)


@dataclass(frozen=True)
class InputColumns:
    """How the columns of `X` become a raw row's."""

    left_out: tuple[int, ...] = ()  # Of the columns of `X`.
    categorical: tuple[int, ...] = ()  # Of the others.
    in_float64: bool = False  # Where float32 would blur the training rows.
    is_rounded: bool = False  # Unless it would, values are rounded to float32, as a file's are.
    # For a model from a store: where its columns are among these names.
    find: Callable[[list[str]], list[int]] | None = None

    @classmethod
    def of(cls, frame: Any) -> "InputColumns":
        left_out: list[int] = []
        categorical: list[int] = []
        for at, (name, column) in enumerate(frame.items()):
            if column.dtype.kind in "biuf":
                continue
            cells, indices = _distinct_cells(column.dropna().iloc[:_N_SAMPLED_ROWS])
            is_nominal = column.dtype.name == "category"
            sample = ColumnSample(str(name), [cells[i] for i in indices], is_nominal=is_nominal)
            if column.dtype.kind in "mM" or sample.holds_dates or sample.is_free_text:
                left_out.append(at)
            elif sample.holds_categories or (sample.is_text and not sample.holds_quantities):
                categorical.append(at - len(left_out))
        if left_out:
            fault = f"columns of X hold dates or free text: {frame.columns[left_out].tolist()}"
            if len(left_out) == frame.shape[1]:
                raise InputError(f"all {fault}")
            warnings.warn(f"{fault}; they are left out", UserWarning, stacklevel=4)
        return cls(tuple(left_out), tuple(categorical), is_rounded=not holds_only_numbers(frame))

    def rounded(self, rows: RawRows) -> RawRows:
        if self.in_float64 or not self.is_rounded:
            return rows
        with np.errstate(over="ignore"):
            return as_raw_rows(rows.astype(np.float32, copy=False), "X")

    def raw_rows(self, frame: Any) -> np.ndarray:
        used = np.delete(np.arange(frame.shape[1]), self.left_out).tolist()
        rows = np.empty((len(frame), len(used)), order="F")
        for place, at in enumerate(used):
            read = _codes if place in self.categorical else _numbers
            rows[:, place] = read(frame.iloc[:, at])
        return np.ascontiguousarray(rows)


def _distinct_cells(column: Any) -> tuple[list[str], np.ndarray]:
    """As text, and each row's index into them. The last stands for a gap."""
    try:
        indices, distinct = column.factorize()
    except TypeError:
        raise InputError(f"column {column.name!r} of X holds lists or the like") from None
    return [*as_text(distinct.tolist()), ""], indices


def _codes(column: Any) -> np.ndarray:
    cells, indices = _distinct_cells(column)
    return codes_of_cells(cells)[indices]


def _numbers(column: Any) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    cells, indices = _distinct_cells(column)
    numbers = list(map(number_or_gap, cells))
    if None in numbers:
        word = numbers.index(None)
        raise InputError(
            f"X, row {np.argmax(indices == word)}, column {column.name!r}: {cells[word]!r} is not "
            "a number; a column of categories can be given to `fit` with .astype('category')"
        )
    return np.array(numbers, np.float64)[indices]
