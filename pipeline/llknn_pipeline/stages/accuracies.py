"""A classifier's accuracies, on one split and over all."""

from collections.abc import Sequence

import numpy as np

from llknn.metrics import RuleTally
from llknn_pipeline.results import Accuracies


def of_split(tally: RuleTally) -> Accuracies:
    return {
        "accuracy": tally.accuracy(),
        "mean_class_accuracy": tally.mean_class_accuracy(),
        "top5_accuracy": tally.top_accuracy(),
    }


def over_splits(tallies: Sequence[RuleTally], *, with_top: bool = True) -> Accuracies:
    splits, figures = [of_split(tally) for tally in tallies], Accuracies()
    figures["accuracy"], figures["accuracy_std"] = _mean_and_deviation(
        [split["accuracy"] for split in splits]
    )
    figures["mean_class_accuracy"], figures["mean_class_accuracy_std"] = _mean_and_deviation(
        [split["mean_class_accuracy"] for split in splits]
    )
    if with_top:
        figures["top5_accuracy"], figures["top5_accuracy_std"] = _mean_and_deviation(
            [split["top5_accuracy"] for split in splits]
        )
    return figures


def _mean_and_deviation(values: list[float]) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
