"""scikit-learn's input checks, then ours, which name the row and column of a bad value."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from llknn.estimators.frames import InputColumns, holds_only_numbers, is_frame
from llknn.precision import needs_float64
from llknn.validation import as_raw_rows, as_rows

_OPTIONS = {"accept_sparse": ["csr", "csc"], "ensure_all_finite": False}
_PROBED_ROWS = 512


class CheckingEstimator(BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_rows(self, X: Any) -> np.ndarray:
        return as_rows(validate_data(self, X, **_OPTIONS), "X")

    def _labelled_rows(
        self, X: Any, y: Any, *, reset: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        X, y = validate_data(self, X, y, reset=reset, **_OPTIONS)
        check_classification_targets(y)
        return as_rows(X, "X"), y

    def _new_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return as_rows(validate_data(self, X, reset=False, **_OPTIONS), "X")


class TableEstimator(CheckingEstimator):
    """It also takes gaps, and DataFrames with columns of categories."""

    _columns = InputColumns()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _labelled_rows(
        self, X: Any, y: Any, *, reset: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        if reset:
            self._columns = InputColumns.of(X) if is_frame(X) else InputColumns()
        if (frame := self._frame_to_read(X)) is None:
            X, y = validate_data(self, X, y, reset=reset, **_OPTIONS)
        else:
            X, y = check_X_y(self._read(frame, reset=reset), y, estimator=self, **_OPTIONS)
        check_classification_targets(y)
        rows = as_raw_rows(X, "X")
        if reset:
            self._columns = replace(self._columns, in_float64=needs_float64(rows[:_PROBED_ROWS]))
        return self._columns.rounded(rows), y

    def _new_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if (frame := self._frame_to_read(X)) is None:
            X = validate_data(self, X, reset=False, **_OPTIONS)
        else:
            X = self._read(frame, reset=False)
        return self._columns.rounded(as_raw_rows(X, "X"))

    def _frame_to_read(self, X: Any) -> Any:
        """`X` as a DataFrame, or None if it is plain numbers, which scikit-learn reads."""
        columns = self._columns
        is_table = bool(columns.categorical or columns.left_out)
        if is_frame(X):
            if columns.find and not all(isinstance(name, int) for name in X.columns):
                X = X.iloc[:, columns.find(list(map(str, X.columns)))]
                return X.set_axis(self.feature_names_in_, axis=1)
            return X if is_table or not holds_only_numbers(X) else None
        if not is_table:
            return None
        import pandas

        cells = check_array(X, dtype=object, ensure_all_finite=False)
        return pandas.DataFrame(cells).infer_objects()

    def _read(self, frame: Any, *, reset: bool) -> np.ndarray:
        validate_data(self, frame, reset=reset, skip_check_array=True)
        return self._columns.raw_rows(frame)
