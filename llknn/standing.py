"""How a model did on held-out training rows, beside guessing and plain kNN."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from llknn.significance import mcnemar

# A model is near chance unless it removes this share of a guess's errors, and more than noise.
_USEFUL_SHARE, _NOISE_DEVIATIONS = 0.1, 2
# With fewer held-out rows outside the commonest class, a useful model may get none of them right.
_FEWEST_TELLING_ROWS = 10
# The kNN is the best of several, so its lead must be this unlikely.
_KNN_CHANCE = 0.01


@dataclass(frozen=True)
class Standing:
    """Accuracies from 0 to 1, all on the same `n_rows` distinct held-out rows."""

    n_rows: int
    n_classes: int  # Among those rows.
    accuracy: float
    class_accuracy: float  # The mean over the classes.
    class_accuracy_noise: float  # Its standard deviation, had the answers been shuffled.
    majority_accuracy: float  # Of always answering the commonest class.
    knn_k: int
    knn_accuracy: float
    knn_class_accuracy: float
    knn_p_value: float  # McNemar's, for the difference between the model and kNN.
    is_balanced: bool = False  # The model aims at `class_accuracy`, and gives up `accuracy`.

    @property
    def is_near_chance(self) -> bool:
        """Whether neither accuracy is clearly above a guess's. Rare classes show in the second."""
        guess = self.majority_accuracy
        if (1 - guess) * self.n_rows < _FEWEST_TELLING_ROWS:
            return False
        noise = np.sqrt(guess * (1 - guess) / self.n_rows)
        return not (
            _beats(self.accuracy, guess, noise)
            or _beats(self.class_accuracy, 1 / self.n_classes, self.class_accuracy_noise)
        )

    @property
    def is_behind_knn(self) -> bool:
        """Whether plain kNN, in the model's own space, is better by more than noise."""
        if self.is_balanced and self.class_accuracy >= self.knn_class_accuracy:
            return False
        return self.knn_accuracy > self.accuracy and self.knn_p_value < _KNN_CHANCE


def _beats(accuracy: float, guess: float, noise: float) -> bool:
    return bool(accuracy - guess > max(_USEFUL_SHARE * (1 - guess), _NOISE_DEVIATIONS * noise))


def find_standing(
    truth: np.ndarray,
    answers: np.ndarray,
    knn_answers: Mapping[int, np.ndarray],
    commonest_class: int,
    *,
    is_balanced: bool,
) -> Standing:
    """From class indices, one for each held-out row. `knn_answers` are by their k."""
    k = max(knn_answers, key=lambda k: np.sum(knn_answers[k] == truth))
    is_right, knn_is_right = answers == truth, knn_answers[k] == truth
    classes, class_of, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    answered = np.bincount(answers, minlength=classes[-1] + 1)[classes] / len(truth)
    wins, losses = np.sum(is_right & ~knn_is_right), np.sum(knn_is_right & ~is_right)
    return Standing(
        n_rows=len(truth),
        n_classes=len(classes),
        accuracy=float(is_right.mean()),
        class_accuracy=float(np.mean(np.bincount(class_of, is_right) / sizes)),
        class_accuracy_noise=float(np.sqrt(np.sum(answered * (1 - answered) / sizes)) / len(sizes)),
        majority_accuracy=float(np.mean(truth == commonest_class)),
        knn_k=k,
        knn_accuracy=float(knn_is_right.mean()),
        knn_class_accuracy=float(np.mean(np.bincount(class_of, knn_is_right) / sizes)),
        knn_p_value=mcnemar(int(wins), int(losses)),
        is_balanced=is_balanced,
    )
