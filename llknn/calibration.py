"""Probabilities from class scores: a softmax whose shape is fitted on held-out rows.

A class's logit is `sharpness * sign(s) |s|^power`, with the score `s` over the sample's total
positive score to the power `share`. That total counts as at least `least_total`, so that a faint
code is not blown up into a sure one. Each step keeps the order of a sample's classes, so the most
probable class is the predicted one.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from llknn.rules import NO_EVIDENCE, Scores, winners

_POWERS = (0.5, 1.0)
_SHARES = (0.0, 0.5, 1.0)
_LOG_SHARPNESS, _LOG_PRECISION = (-2.0, 7.0), 0.01
# Nearly all held-out rows have a total above `least_total`. Models of format 1 did not measure it.
_FAINT_QUANTILE = 0.02
_FAINT_TOTAL = 0.05


@dataclass(frozen=True)
class Calibration:
    sharpness: float
    power: float
    share: float
    least_total: float = _FAINT_TOTAL

    def probabilities(self, scores: Scores) -> tuple[Scores, np.ndarray]:
        """The probability of each stored score's class, and of any other class of each sample."""
        softmax = _Softmax(scores, self.power, self.share, self.least_total)
        stored, other, total = softmax.weights(self.sharpness)
        values = stored / total[softmax.sample]
        return Scores((values, scores.indices, scores.indptr), shape=scores.shape), other / total

    def confidence(self, scores: Scores) -> np.ndarray:
        """The probability of each sample's predicted class."""
        softmax = _Softmax(scores, self.power, self.share, self.least_total)
        return 1 / softmax.weights(self.sharpness)[2]

    def dense(self, scores: Scores) -> np.ndarray:
        stored, other = self.probabilities(scores)
        table = np.repeat(other[:, None], scores.shape[1], axis=1)
        table[_samples_of(scores), scores.indices] = stored.data
        return table

    def of_classes(self, scores: Scores, classes: np.ndarray) -> np.ndarray:
        """The probabilities of `classes` (samples, k), and 0 where a class is -1."""
        stored, other = self.probabilities(scores)
        stored.data += 1  # Tells a stored probability that underflowed from one not stored.
        samples = np.repeat(np.arange(len(classes)), classes.shape[1])
        found = np.asarray(stored[samples, classes.ravel()]).reshape(classes.shape)
        return np.where(found > 0, found - 1, other[:, None]) * (classes >= 0)


def fit_calibration(
    scores: Scores, labels: np.ndarray, n_distinct: int, *, is_balanced: bool = False
) -> Calibration:
    """The softmax whose confidence best predicts whether the predicted class is right.

    Rows may have been held out more than once: `n_distinct` of them differ. If `is_balanced`, each
    class counts the same.
    """
    totals = _positive_totals(scores)
    has_evidence = totals > 1000 * NO_EVIDENCE
    if not has_evidence.any():
        return Calibration(1.0, 1.0, 0.0)
    least_total = float(np.quantile(totals[has_evidence], _FAINT_QUANTILE))
    scores, labels = scores[has_evidence], labels[has_evidence]
    n_rows = n_distinct * has_evidence.mean()
    is_right = winners(scores) == labels
    # Platt's soft targets: a few held-out rows without an error are no proof of certainty.
    target = np.where(is_right, 1 - 1 / (n_rows * is_right.mean() + 2), 1 / (n_rows + 2))
    row_weights = 1 / np.bincount(labels)[labels] if is_balanced else None
    fits = []
    # With two classes, scikit-learn expects probabilities to rise with the scores' difference.
    for power, share in product(_POWERS, _SHARES) if scores.shape[1] > 2 else [(1.0, 0.0)]:
        softmax = _Softmax(scores, power, share, least_total)
        loss, sharpness = _fit_sharpness(softmax, target, row_weights)
        fits.append((loss, Calibration(sharpness, power, share, least_total)))
    return min(fits, key=lambda fit: fit[0])[1]


def _samples_of(scores: Scores) -> np.ndarray:
    return np.repeat(np.arange(scores.shape[0]), np.diff(scores.indptr))


def _positive_totals(scores: Scores) -> np.ndarray:
    return np.bincount(_samples_of(scores), np.maximum(scores.data, 0), scores.shape[0])


class _Softmax:
    """Logits at sharpness 1, less each sample's largest."""

    def __init__(self, scores: Scores, power: float, share: float, least_total: float) -> None:
        n_classes = scores.shape[1]
        self.sample = _samples_of(scores)
        total = np.maximum(_positive_totals(scores), least_total)
        scaled = scores.data / total[self.sample] ** share
        logits = np.copysign(np.abs(scaled) ** power, scaled)
        self._n_other = n_classes - np.diff(scores.indptr)
        peak = np.where(self._n_other > 0, 0, -np.inf)
        np.maximum.at(peak, self.sample, logits)
        self.typical_peak = float(np.median(np.abs(peak))) or 1.0
        self._stored, self._other = logits - peak[self.sample], np.minimum(-peak, 0)

    def weights(self, sharpness: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Unnormalised probabilities of stored and other classes, and their sums. The top is 1."""
        stored, other = np.exp(sharpness * self._stored), np.exp(sharpness * self._other)
        return stored, other, np.bincount(self.sample, stored, len(other)) + self._n_other * other


def _fit_sharpness(
    softmax: _Softmax, target: np.ndarray, row_weights: np.ndarray | None
) -> tuple[float, float]:
    """The least log loss, and its sharpness."""
    from scipy.optimize import minimize_scalar

    def loss(log_sharpness: float) -> float:
        total = softmax.weights(np.exp(log_sharpness) / softmax.typical_peak)[2]
        losses = np.log(total) - (1 - target) * np.log(np.maximum(total - 1, 1e-12))
        return float(np.average(losses, weights=row_weights))

    best = minimize_scalar(loss, bounds=_LOG_SHARPNESS, options={"xatol": _LOG_PRECISION})
    return float(best.fun), float(np.exp(best.x) / softmax.typical_peak)
