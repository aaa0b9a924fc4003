"""A fitted baseline, and what it makes of some samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin

from llknn.metrics import margins


class Labelled(NamedTuple):
    labels: np.ndarray  # Class indices.
    margins: np.ndarray | None  # With two classes: how much the second is favoured.

    @classmethod
    def by_scores(cls, scores: np.ndarray) -> "Labelled":
        """From (samples, classes). Ties go to the first class."""
        return cls(scores.argmax(axis=1), margins(scores) if scores.shape[1] == 2 else None)

    @classmethod
    def by_estimator(cls, estimator: ClassifierMixin, samples: np.ndarray) -> "Labelled":
        """From a scikit-learn classifier that has a `decision_function`."""
        if len(estimator.classes_) > 2:
            return cls(estimator.predict(samples), None)
        decisions = estimator.decision_function(samples)
        return cls(estimator.classes_[(decisions > 0).astype(int)], decisions)

    @classmethod
    def stack(cls, parts: Sequence["Labelled"]) -> "Labelled":
        labels, decisions = zip(*parts, strict=True)
        has_margins = decisions[0] is not None
        return cls(np.concatenate(labels), np.concatenate(decisions) if has_margins else None)


Labeller = Callable[[np.ndarray], Labelled]


@dataclass(frozen=True)
class Baseline:
    label: Labeller  # Of raw rows.
    description: str  # What it chose.
