"""How a point's scores on held-out rows are judged."""

from typing import NamedTuple, Protocol

import numpy as np

from llknn.rules import Scores, leading_classes

# A margin this share of the typical one counts as three quarters right.
_SOFTNESS = 0.1


class Judgement(NamedTuple):
    """Both are sums over the rows, so that they add up over folds."""

    loss: float  # By which points are ranked.
    merit: float  # Whose mean is reported, such as the rows that were right.


class Judge(Protocol):
    def judge(self, scores: Scores, features: np.ndarray, labels: np.ndarray) -> Judgement: ...

    def noise(self, loss: float) -> float:
        """How far below this loss another may lie by chance."""


class SoftErrors:
    """Accuracy, ranked by errors in which a near-tie counts as half: far less noisy."""

    def judge(self, scores: Scores, features: np.ndarray, labels: np.ndarray) -> Judgement:
        leaders, leading_scores = leading_classes(scores, 2)
        is_right = leaders[:, 0] == labels
        own_score = np.asarray(scores[np.arange(len(labels)), labels]).ravel()
        margin = own_score - np.where(is_right, leading_scores[:, 1], leading_scores[:, 0])
        scale = _SOFTNESS * np.median(np.abs(margin)) or 1e-12
        return Judgement(float(np.sum(1 - np.tanh(margin / scale / 2)) / 2), float(is_right.sum()))

    def noise(self, loss: float) -> float:
        return float(np.sqrt(loss) / 2)
