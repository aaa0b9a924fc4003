"""Letting a scikit-learn scorer judge the candidates of a race."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from llknn.calibration import fit_calibration
from llknn.errors import InputError
from llknn.estimators.classifier import decision_values
from llknn.rules import Scores, winners


@dataclass(frozen=True)
class ScorerJudge:
    scorer: Callable[[Any, np.ndarray, np.ndarray], float]
    classes: np.ndarray

    def marks(self, scores: Scores, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The part's score, for each of its rows."""
        answers = _KnownAnswers(scores, features, labels, self.classes)
        score = float(self.scorer(answers, features, self.classes[labels]))
        if not np.isfinite(score):
            raise InputError(f"scoring gave {score} on a fold; does every fold hold every class?")
        return np.full(len(labels), score)

    def losses(self, marks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return -marks

    def merit(self, marks: np.ndarray) -> float:
        return float(marks.mean())


@dataclass(eq=False, repr=False)
class _KnownAnswers(ClassifierMixin, BaseEstimator):
    """A classifier for a scorer to call, about the held-out rows that are solved already."""

    scores: Scores
    features: np.ndarray
    labels: np.ndarray
    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[winners(self._scores_of(X))]

    def decision_function(self, X: Any) -> np.ndarray:
        return decision_values(self._scores_of(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The softmax's shape, three numbers, is fitted on the same rows."""
        scores = self._scores_of(X)
        return fit_calibration(scores, self.labels, len(self.labels)).dense(scores)

    def _scores_of(self, X: Any) -> Scores:
        if X is not self.features and not np.array_equal(X, self.features, equal_nan=True):
            raise InputError("scoring may ask the classifier only about the rows that it is given")
        return self.scores
