"""A classifier's accuracies, on one split and over all."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from llknn.metrics import RuleTally, Separation
from llknn_pipeline.results import Accuracies


def of_split(tally: RuleTally, *, with_top: bool = True) -> Accuracies:
    figures = Accuracies(
        accuracy=tally.accuracy(),
        mean_class_accuracy=tally.mean_class_accuracy(),
        macro_f1=tally.macro_f1(),
    )
    if with_top:
        figures["top5_accuracy"] = tally.top_accuracy()
    return figures


def of_margins(truth: np.ndarray, margins: np.ndarray, positive_class: int) -> Accuracies:
    """Of two classes, 0 and 1. Test rows that are all of one have no such figures."""
    found = Separation.of(truth == positive_class, margins if positive_class else -margins)
    return {"auc": found.auc, "average_precision": found.average_precision} if found else {}


def over_splits(splits: Sequence[Accuracies]) -> Accuracies:
    """Each figure's mean and sample standard deviation, over the splits that have it."""
    by_split, figures = cast(Sequence[dict[str, float]], splits), {}
    for name in dict.fromkeys(name for split in by_split for name in split):
        values = [split[name] for split in by_split if name in split]
        figures[name] = float(np.mean(values))
        figures[f"{name}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
    return cast(Accuracies, figures)
