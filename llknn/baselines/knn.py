"""A vote of the nearest rows: tuned, or as the papers have it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from llknn.baselines.baseline import Baseline, Labelled, Labeller
from llknn.baselines.choosing import Method, fit_tuned
from llknn.model import Model
from llknn.training_set import TrainingSet


class _Vote(NamedTuple):
    k: int
    weights: str


def fit(training: TrainingSet, seed: int) -> Baseline:
    grid = [_Vote(k, weights) for k in (1, 3, 5, 9, 15, 25) for weights in ("distance", "uniform")]
    # Angles between centred rows often make better neighbours than distances.
    return fit_tuned(Method(_fit_each, grid, middling=grid, tries_angles=True), training, seed)


def plain_knn(model: Model) -> Baseline:
    """The papers' KNN with K = 3, on the model's own preprocessed rows."""
    rows = model.rows.gather(np.arange(len(model.rows)))
    label = next(_fit_each(rows, model.labels, [_Vote(3, "uniform")]))
    return Baseline(lambda raw: label(model.preprocess(raw)), "k=3")


def _fit_each(rows: np.ndarray, labels: np.ndarray, grid: Sequence[_Vote]) -> Iterator[Labeller]:
    most, n_classes = min(max(vote.k for vote in grid), len(rows)), int(labels.max()) + 1
    search = NearestNeighbors(n_neighbors=most, algorithm="brute").fit(rows)
    searched, distances, nearest = np.empty(0), np.empty(0), np.empty(0, int)

    def label(vote: _Vote, samples: np.ndarray) -> Labelled:
        nonlocal searched, distances, nearest
        if samples is not searched:  # One search serves the whole grid.
            searched, (distances, nearest) = samples, search.kneighbors(samples)
        weights = 1 / np.maximum(distances[:, : vote.k], 1e-12)
        cells = np.arange(len(samples))[:, None] * n_classes + labels[nearest[:, : vote.k]]
        by_distance = weights.ravel() if vote.weights == "distance" else None
        votes = np.bincount(cells.ravel(), by_distance, len(samples) * n_classes)
        votes = votes.reshape(len(samples), n_classes)
        return Labelled.by_scores(votes / votes.sum(axis=1, keepdims=True))

    return (partial(label, vote) for vote in grid)
