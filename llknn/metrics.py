"""Counts that add up over blocks of test rows, and the figures made from them.

Confusion counts are sparse, so their size follows the rows and not the classes squared. The counts
are plain numbers and lists, so that they can be stored as they are.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

CONFIDENCE_BINS = 15
TOP = 5


class ClassCounts(NamedTuple):
    support: np.ndarray  # Each class's test rows.
    right: np.ndarray  # Those of them that were labelled right.
    predicted: np.ndarray  # All rows that were given its label.


@dataclass(frozen=True)
class RuleTally:
    """One classifier's labels against the truth."""

    confusion: list[tuple[int, int, int]]  # True class, predicted class and count, sorted.
    top_hits: int
    # For each bin of confidence: the rows, their summed confidence, and how many were right.
    bins: list[list[float]]

    @classmethod
    def count(
        cls,
        truth: np.ndarray,
        predicted: np.ndarray,
        leaders: np.ndarray | None = None,
        confidence: np.ndarray | None = None,
    ) -> "RuleTally":
        """`leaders` (rows, TOP) are the best classes that had support, padded with -1."""
        pairs = Counter(zip(truth.tolist(), predicted.tolist(), strict=True))
        top_hits = 0 if leaders is None else int((leaders == truth[:, None]).sum())
        bins = np.zeros((3, CONFIDENCE_BINS))
        if confidence is not None:
            bin_of = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
            for total, weights in zip(bins, (None, confidence, truth == predicted), strict=True):
                total[:] = np.bincount(bin_of, weights, CONFIDENCE_BINS)
        return cls(_as_confusion(pairs), top_hits, bins.tolist())

    def __add__(self, other: "RuleTally") -> "RuleTally":
        pairs: Counter[tuple[int, int]] = Counter()
        for true, predicted, count in self.confusion + other.confusion:
            pairs[true, predicted] += count
        bins = np.add(self.bins, other.bins).tolist()
        return RuleTally(_as_confusion(pairs), self.top_hits + other.top_hits, bins)

    def per_class(self, n_classes: int = 0) -> ClassCounts:
        true, predicted, count = np.array(self.confusion, np.int64).T
        size = max(n_classes, true.max() + 1, predicted.max() + 1)
        return ClassCounts(
            support=np.bincount(true, count, size).astype(np.int64),
            right=np.bincount(true, count * (true == predicted), size).astype(np.int64),
            predicted=np.bincount(predicted, count, size).astype(np.int64),
        )

    def accuracy(self) -> float:
        counts = self.per_class()
        return float(counts.right.sum() / counts.support.sum())

    def mean_class_accuracy(self) -> float:
        counts = self.per_class()
        is_tested = counts.support > 0
        return float(np.mean(counts.right[is_tested] / counts.support[is_tested]))

    def macro_f1(self) -> float:
        """Over the classes that are some row's true or predicted one."""
        counts = self.per_class()
        mentions = counts.support + counts.predicted
        return float(np.mean(2 * counts.right[mentions > 0] / mentions[mentions > 0]))

    def top_accuracy(self) -> float:
        return self.top_hits / sum(count for _, _, count in self.confusion)

    def calibration_error(self) -> float | None:
        """The expected calibration error of the predicted class's probability."""
        rows, confidence, right = np.array(self.bins)
        return float(np.abs(confidence - right).sum() / rows.sum()) if rows.sum() else None


def _as_confusion(pairs: Counter[tuple[int, int]]) -> list[tuple[int, int, int]]:
    return sorted((true, predicted, count) for (true, predicted), count in pairs.items())


@dataclass
class Tally:
    """One point's results on some test rows."""

    rules: dict[str, RuleTally] = field(default_factory=dict)  # Empty without true labels.
    max_gap: float = 0.0
    n_rows: int = 0
    neighbors: int = 0  # The training rows that the codes could use, summed.
    unconverged: int = 0
    by_nearest_row: int = 0
    seen_in_training: int = 0
    n_novel: int = 0
    n_accepted: int = 0
    n_accepted_right: int = 0
    # The codes' non-zeros in the true class, and in all others, before the cut-off.
    true_active: int = 0
    false_active: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        rules = {rule: tally + other.rules[rule] for rule, tally in self.rules.items()}
        counts = {
            name: count + getattr(other, name)
            for name, count in vars(self).items()
            if name not in ("rules", "max_gap")
        }
        return Tally(rules or other.rules, max(self.max_gap, other.max_gap), **counts)

    def true_activation_ratio(self) -> float:
        """TAR, the first paper's equation 12."""
        return self.true_active / self.n_rows

    def false_activation_ratio(self, n_classes: int) -> float:
        """FAR, its equation 13."""
        return self.false_active / self.n_rows / (n_classes - 1)


def margins(scores: np.ndarray) -> np.ndarray:
    """Of two classes' scores (rows, 2), the second's less the first's."""
    return scores[:, 1] - scores[:, 0]


class Separation(NamedTuple):
    """How well a score puts the rows of one class above the others."""

    auc: float
    average_precision: float

    @classmethod
    def of(cls, is_positive: np.ndarray, scores: np.ndarray) -> "Separation | None":
        """None unless there are rows of both kinds. Rows with equal scores pass together."""
        if is_positive.all() or not is_positive.any():
            return None
        n_passed, n_positive = counts_above_thresholds(is_positive, scores)
        recall, n_negative = n_positive / n_positive[-1], n_passed - n_positive
        auc = np.trapezoid(np.r_[0, recall], np.r_[0, n_negative / n_negative[-1]])
        return cls(float(auc), float(np.diff(recall, prepend=0) @ (n_positive / n_passed)))


def counts_above_thresholds(
    is_hit: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each distinct score, falling: the rows with at least that, and the hits among them."""
    order = np.argsort(-scores)
    falling = scores[order]
    ends = np.flatnonzero(np.r_[falling[1:] != falling[:-1], True])
    return ends + 1, np.cumsum(is_hit[order])[ends]
