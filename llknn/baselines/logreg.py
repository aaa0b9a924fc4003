"""Logistic regression."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from llknn.baselines.baseline import Baseline, Labelled, Labeller
from llknn.baselines.choosing import Method, fit_tuned
from llknn.training_set import TrainingSet


class _Penalty(NamedTuple):
    C: float


def fit(training: TrainingSet, seed: int) -> Baseline:
    grid = [_Penalty(C) for C in (1, 10, 100, 1000)]
    return fit_tuned(Method(_fit_each, grid, middling=[_Penalty(30)]), training, seed)


def _fit_each(rows: np.ndarray, labels: np.ndarray, grid: Sequence[_Penalty]) -> Iterator[Labeller]:
    model = LogisticRegression(warm_start=True, max_iter=300)
    for penalty in grid:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # A weight of C on every row is the same objective in each version of scikit-learn.
            model.fit(rows, labels, sample_weight=np.full(len(rows), penalty.C, rows.dtype))
        yield partial(Labelled.by_estimator, model)
