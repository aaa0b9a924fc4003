"""Gradient-boosted trees, which take categories and gaps as they are, and need no scaling.

A fit is dear, so one fold chooses, by its log loss: that varies less than its accuracy.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from llknn.baselines.baseline import Baseline, Labelled
from llknn.baselines.choosing import in_words, tuning_sample
from llknn.errors import InputError
from llknn.held_out import HeldOut
from llknn.preprocessing.columns import ColumnEncoding
from llknn.preprocessing.pca import gather
from llknn.raw_rows import RawRows, dense
from llknn.training_set import TrainingSet

_MOST_CATEGORIES = 255  # scikit-learn's limit.
_ROUNDS_A_STEP, _MOST_ROUNDS = 50, 500
_LEAST_GAIN = 0.005  # The log loss that a step must take off, for another to follow.


class _Trees(NamedTuple):
    max_leaf_nodes: int
    min_samples_leaf: int
    max_features: float
    max_iter: int = 100


_SHAPES = (_Trees(31, 20, 1.0), _Trees(6, 5, 0.5), _Trees(63, 2, 0.2))


def fit(training: TrainingSet, seed: int) -> Baseline:
    if training.is_sparse:
        raise InputError(
            f"boosting takes no sparse rows, and these have {training.width:,} columns; "
            "compare with logreg, svm or knn"
        )
    numbered = partial(_with_numbered_categories, ColumnEncoding.fit(training))
    trees = _SHAPES[0]
    sample, folds = tuning_sample(training, seed)
    if folds:
        rows = numbered(sample.load())
        _, trees = min(_grow(shape, sample, rows, folds[0], seed) for shape in _SHAPES)
        # More rows bear more rounds before they are overfitted.
        growth = np.sqrt(len(training) / (len(sample) - len(folds[0].judged)))
        trees = trees._replace(max_iter=min(2 * _MOST_ROUNDS, round(trees.max_iter * growth)))
    rows = gather(map(numbered, training.dense_blocks()), len(training))
    model = _classifier(trees, training, seed).fit(_without_empty_columns(rows), training.labels)
    return Baseline(lambda raw: Labelled.by_estimator(model, numbered(raw)), in_words(trees))


def _classifier(trees: _Trees, training: TrainingSet, seed: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        **trees._asdict(),
        l2_regularization=1.0,
        categorical_features=list(training.categorical) or None,
        early_stopping=False,  # Its own held-out rows would split groups.
        warm_start=True,
        random_state=seed,
    )


def _grow(
    shape: _Trees, sample: TrainingSet, rows: np.ndarray, fold: HeldOut, seed: int
) -> tuple[float, _Trees]:
    """The least held-out loss of trees of this shape, and those trees with its number of rounds."""
    kept, model = fold.kept(len(rows)), _classifier(shape, sample, seed)
    fitted_rows, labels = _without_empty_columns(rows[kept]), sample.labels[kept]
    judged = fold.judged[np.isin(sample.labels[fold.judged], labels)]
    if not len(judged):
        return np.inf, shape
    best = np.inf, shape
    for n_rounds in range(_ROUNDS_A_STEP, _MOST_ROUNDS + 1, _ROUNDS_A_STEP):
        model.set_params(max_iter=n_rounds).fit(fitted_rows, labels)
        true_column = np.searchsorted(model.classes_, sample.labels[judged])
        chances = model.predict_proba(rows[judged])[np.arange(len(judged)), true_column]
        loss = float(-np.log(np.maximum(chances, 1e-15)).mean())
        is_gaining = loss < best[0] - _LEAST_GAIN
        best = min(best, (loss, shape._replace(max_iter=n_rounds)))
        if not is_gaining:
            break
    return best


def _with_numbered_categories(encoding: ColumnEncoding, raw: RawRows) -> np.ndarray:
    """Each category that llknn has a column for gets a number from 0. Any other is a gap."""
    rows = dense(raw).astype(np.float64)
    for column in encoding.categorical:
        codes = encoding.known_codes(column)[:_MOST_CATEGORIES]
        matches = rows[:, [column]].astype(np.float32) == codes
        rows[:, column] = np.where(matches.any(axis=1), matches.argmax(axis=1), np.nan)
    return rows


def _without_empty_columns(rows: np.ndarray) -> np.ndarray:
    """In place, they become constant: scikit-learn cannot bin a column that is all gaps."""
    rows[:, np.isnan(rows).all(axis=0)] = 0
    return rows
