"""Counts that add up over blocks of test rows, and the figures made from them.

Confusion counts are sparse, so their size follows the rows and not the classes squared.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

CONFIDENCE_BINS = 15
TOP = 5


@dataclass
class RuleTally:
    """One classifier's labels against the truth."""

    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)  # (true, predicted)
    top_hits: int = 0
    # For each bin of confidence: rows, their summed confidence, and how many were right.
    bins: np.ndarray = field(default_factory=lambda: np.zeros((3, CONFIDENCE_BINS)))

    @classmethod
    def count(
        cls,
        truth: np.ndarray,
        predicted: np.ndarray,
        leaders: np.ndarray | None = None,
        confidence: np.ndarray | None = None,
    ) -> "RuleTally":
        """`leaders` (rows, TOP) are the best classes that had support, padded with -1."""
        tally = cls(Counter(zip(truth.tolist(), predicted.tolist(), strict=True)))
        if leaders is not None:
            tally.top_hits = int((leaders == truth[:, None]).sum())
        if confidence is not None:
            which = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
            weights = (None, confidence, truth == predicted)
            tally.bins = np.array([np.bincount(which, w, CONFIDENCE_BINS) for w in weights], float)
        return tally

    def __add__(self, other: "RuleTally") -> "RuleTally":
        return RuleTally(
            self.confusion + other.confusion, self.top_hits + other.top_hits, self.bins + other.bins
        )

    def to_json(self) -> list[Any]:
        return [self.confusion_rows().tolist(), self.top_hits, self.bins.tolist()]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "RuleTally":
        rows, top_hits, bins = stored
        confusion = Counter({(true, predicted): count for true, predicted, count in rows})
        return cls(confusion, top_hits, np.array(bins))

    def confusion_rows(self) -> np.ndarray:
        """(pairs, 3): true class, predicted class, count."""
        rows = sorted((*pair, count) for pair, count in self.confusion.items())
        return np.array(rows, np.int64).reshape(-1, 3)

    def per_class(self, n_classes: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: its test rows, those labelled right, and all rows given its label."""
        true, predicted, count = self.confusion_rows().T
        size = max(n_classes, true.max() + 1, predicted.max() + 1)
        support, right, chosen = (
            np.bincount(label, weight, size).astype(np.int64)
            for label, weight in (
                (true, count),
                (true, count * (true == predicted)),
                (predicted, count),
            )
        )
        return support, right, chosen

    def figures(self) -> dict[str, float]:
        support, right, _ = self.per_class()
        tested = support > 0
        return {
            "accuracy": float(right.sum() / support.sum()),
            "mean_class_accuracy": float(np.mean(right[tested] / support[tested])),
            "top5_accuracy": self.top_hits / int(support.sum()),
        }

    def calibration_error(self) -> float | None:
        """The expected calibration error of the predicted class's probability."""
        rows, confidence, right = self.bins
        return float(np.abs(confidence - right).sum() / rows.sum()) if rows.sum() else None


@dataclass
class Tally:
    """One head's results on some test rows."""

    rules: dict[str, RuleTally] = field(default_factory=dict)  # Empty without true labels.
    max_gap: float = 0.0
    # rows, unconverged, by_nearest_row, seen_in_training, true_active, false_active
    counts: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        rules = {rule: tally + other.rules[rule] for rule, tally in self.rules.items()}
        return Tally(
            rules or other.rules, max(self.max_gap, other.max_gap), self.counts + other.counts
        )

    def to_json(self) -> list[Any]:
        rules = {rule: tally.to_json() for rule, tally in self.rules.items()}
        return [rules, self.max_gap, dict(self.counts)]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Tally":
        rules, max_gap, counts = stored
        return cls(
            {rule: RuleTally.from_json(t) for rule, t in rules.items()}, max_gap, Counter(counts)
        )

    def activation_ratios(self, n_classes: int) -> dict[str, float]:
        """The first paper's equations 12 and 13, counted before the cut-off."""
        rows = self.counts["rows"]
        return {
            "tar": self.counts["true_active"] / rows,
            "far": self.counts["false_active"] / rows / (n_classes - 1),
        }
