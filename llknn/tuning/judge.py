"""How a candidate's scores on held-out rows are judged."""

from typing import Protocol

import numpy as np

from llknn.rules import Scores, leading_classes

# The slopes from a margin, in units of the typical one, to the log odds of being right.
_SLOPES = 2 ** np.arange(-1, 4.1, 0.5)


class Judge(Protocol):
    def marks(self, scores: Scores, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """One number for each row of a part: all that must be kept of it."""

    def losses(self, marks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each row's part of the sum by which candidates are ranked."""

    def merit(self, marks: np.ndarray) -> float:
        """The figure to report."""


class SoftErrors:
    """Accuracy, ranked by Brier's score of the margins, which is far less noisy."""

    def marks(self, scores: Scores, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The lead of each row's own class over the best other."""
        leaders, leading_scores = leading_classes(scores, 2)
        own_score = np.asarray(scores[np.arange(len(labels)), labels]).ravel()
        return own_score - np.where(leaders[:, 0] == labels, *leading_scores.T[::-1])

    def losses(self, marks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each candidate gets the slope that suits it best, so the scores' size does not count."""
        margins = marks / (np.median(np.abs(marks)) or 1)
        by_slope = weights * ((1 - np.tanh(_SLOPES[:, None] * margins / 2)) / 2) ** 2
        return by_slope[by_slope.sum(axis=1).argmin()]

    def merit(self, marks: np.ndarray) -> float:
        return float(np.mean(marks > 0))
