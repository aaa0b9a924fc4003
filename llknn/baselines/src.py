"""The sparse representation classifier: the lasso's code, and the smallest class residual."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from llknn.baselines.baseline import Baseline, Labelled, Labeller
from llknn.baselines.choosing import Method, fit_tuned
from llknn.defaults import resolve_coding
from llknn.model import Model
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.settings import AskedCoding
from llknn.training_rows import TrainingRows
from llknn.training_set import TrainingSet

_COMPONENTS = 256
# In a table of up to this many columns a row's length matters, and a constant column keeps it.
_TABLE_COLUMNS = 128


class _Sparsity(NamedTuple):
    lam: float


def fit(training: TrainingSet, seed: int) -> Baseline:
    steps = Preprocessor(0, 1, False, lift=1.0 if training.width <= _TABLE_COLUMNS else None)
    method = Method(
        partial(_fit_each, steps),
        grid=[_Sparsity(0.2), _Sparsity(0.05)],
        middling=[_Sparsity(0.2)],
        n_components=lambda n_rows: _COMPONENTS,
    )
    return fit_tuned(method, training, seed)


def _fit_each(
    steps: Preprocessor, rows: np.ndarray, labels: np.ndarray, grid: Sequence[_Sparsity]
) -> Iterator[Labeller]:
    model = Model(steps, TrainingRows(steps.finish(rows)), labels, labels.max() + 1)

    def label(lam: float, samples: np.ndarray) -> Labelled:
        lasso = resolve_coding(AskedCoding(kernel="linear", alpha=0.0, lam=lam, tol=1e-3))
        scores = model.solve(lasso, None, steps.finish(samples)).scores("mean", None)
        return Labelled.by_scores(scores.toarray())

    return (partial(label, each.lam) for each in grid)
