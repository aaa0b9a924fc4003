"""scikit-learn's input checks, then ours, which name the row and column of a bad value."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from llknn.validation import as_rows

_OPTIONS = {"accept_sparse": ["csr", "csc"], "ensure_all_finite": False}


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
