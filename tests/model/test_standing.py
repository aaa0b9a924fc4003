"""Rare classes get their due, and a model that is of no use says so."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import NearestNeighbors

from llknn import LLKNNClassifier

PLAIN = {"kernel": "rbf", "gamma": 2, "lam": 0.02, "alpha": 0.1, "beta": 1.5, "reduce": "none"}


def standing_of(model):
    return model._model.points[0].standing


@pytest.fixture(scope="module")
def rare():
    random = np.random.default_rng(0)
    labels = (random.random(6000) < 0.04).astype(int)
    return random.normal(size=(6000, 4)) + 1.2 * labels[:, None], labels


@pytest.mark.parametrize("settings", [{"neighbors": 512}, {"neighbors": 32, "rule": "mean"}])
def test_balanced_classes_are_found_equally_often(rare, settings):
    (train, test), (labels, truth) = (np.split(part, 2) for part in rare)
    plain = LLKNNClassifier(**PLAIN, **settings).fit(train, labels)
    model = LLKNNClassifier(class_weight="balanced", **PLAIN, **settings).fit(train, labels)
    answers, chances = model.predict(test), model.predict_proba(test)
    class_accuracy = balanced_accuracy_score(truth, answers)
    assert class_accuracy > balanced_accuracy_score(truth, plain.predict(test)) + 0.08
    np.testing.assert_array_equal(chances.argmax(axis=1), answers)
    confidence = np.mean([chances[truth == label].max(axis=1).mean() for label in (0, 1)])
    assert confidence == pytest.approx(class_accuracy, abs=0.08)
    for explanation in model.explain(test[truth == 1][:10]):
        for evidence in explanation.classes:
            total = sum(neighbor.contribution for neighbor in evidence.neighbors)
            assert total == pytest.approx(evidence.score)
    for standing in standing_of(plain), standing_of(model):
        assert standing.majority_accuracy > 0.94
        assert not standing.is_near_chance
    assert not standing_of(model).is_behind_knn


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_labels_that_are_noise_are_near_chance(share):
    random = np.random.default_rng(1)
    rows, labels = random.normal(size=(1000, 4)), random.random(1000) < share
    assert standing_of(LLKNNClassifier(**PLAIN).fit(rows, labels)).is_near_chance


def test_a_model_that_blurs_a_chessboard_is_behind_knn():
    rows = np.random.default_rng(0).uniform(-2, 2, (250, 2))
    labels = np.floor(rows).sum(axis=1).astype(int) % 2
    blurring = PLAIN | {"alpha": 100, "lam": 0, "neighbors": "all", "lift": True}
    model = LLKNNClassifier(**blurring).fit(rows, labels)
    standing = standing_of(model)
    search = NearestNeighbors(n_neighbors=standing.knn_k).fit(model._model.preprocess(rows))
    votes = labels[search.kneighbors(return_distance=False)].mean(axis=1)
    assert standing.knn_accuracy == pytest.approx(np.mean((votes > 0.5) == labels))
    assert standing.is_behind_knn
