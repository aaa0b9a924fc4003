"""Accepted answers are right as often as `min_precision` promises."""

import numpy as np
import pytest
from scipy.stats import binomtest

from llknn import LLKNNClassifier
from llknn.acceptance import find_acceptance
from llknn.calibrating import reserve_for_test
from llknn.held_out import Families
from support.oracles import clustered

PLAIN = {"kernel": "rbf", "neighbors": 32, "reduce": "none"}


def acceptance_of(model):
    return model._model.points[0].acceptance


def test_the_true_precision_falls_short_no_more_often_than_promised():
    # A row of confidence c is right with chance c, so from t on the precision is (1 + t) / 2.
    random, thresholds = np.random.default_rng(0), []
    for _ in range(300):
        confidence = random.random(4000)
        is_right = random.random(4000) < confidence
        thresholds.append(find_acceptance(confidence, is_right, confidence < 0, 0.8).threshold)
    assert np.mean(np.array(thresholds) < 0.6) <= 0.05
    assert np.median(thresholds) < 0.67


def test_a_level_out_of_reach_leaves_the_one_that_is_not():
    confidence, is_right, none = np.linspace(0, 1, 100), np.ones(100, bool), np.zeros(100, bool)
    found = find_acceptance(confidence, is_right, none, 0.99)
    # The last of four sequences starts at 80 rows.
    bound = binomtest(80, 80, alternative="greater").proportion_ci(1 - 0.05 / 4).low
    assert found.threshold is None
    assert found.reachable == pytest.approx(bound)
    assert find_acceptance(confidence, is_right, none, found.reachable).threshold == 0


def test_tested_rows_are_one_a_family_and_shape_nothing():
    rows, labels = clustered(40, 6)
    settings = LLKNNClassifier(min_precision=0.9).fit(rows, labels)._model.points[0].settings
    groups = 1 + np.arange(500) % 50
    tested, others = reserve_for_test(Families(np.arange(500), groups), np.arange(500), [settings])
    assert len(tested) == len(set(groups[tested])) == 40
    assert set(groups[others]) == set(groups) - set(groups[tested])


@pytest.fixture(scope="module")
def overlapping():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=9000)
    return random.normal(size=(9000, 6)) + 2 * np.eye(6)[labels], labels


def test_accepted_answers_keep_the_level(overlapping):
    rows, labels = overlapping
    model = LLKNNClassifier(min_precision=0.93, **PLAIN).fit(rows[:3000], labels[:3000])
    found = model._predict(rows[3000:])
    is_right = found.chosen.labels == labels[3000:]
    assert is_right.mean() < 0.9
    assert is_right[found.accepted].mean() >= 0.93
    assert found.accepted.mean() > 0.4
    confidence = found.chosen.probabilities().max(axis=1)
    assert confidence[found.accepted].min() >= acceptance_of(model).threshold - 1e-12


def test_copies_of_rows_prove_nothing_more(overlapping):
    rows, labels = (np.concatenate([part[:50]] * 20) for part in overlapping)
    model = LLKNNClassifier(min_precision=0.95, **PLAIN).fit(rows, labels)
    assert acceptance_of(model).n_rows == 40
    assert not model._predict(rows).accepted.any()


@pytest.mark.parametrize("reduce", ["none", "mfa"])
def test_a_few_added_rows_with_wrong_labels_void_the_threshold(reduce):
    rows, labels = clustered(2300, 8, spread=0.1)
    model = LLKNNClassifier(min_precision=0.98, **PLAIN | {"reduce": reduce})
    assert model.fit(rows[:2100], labels[:2100])._predict(rows[2100:]).accepted.mean() > 0.9
    threshold = acceptance_of(model).threshold
    model.partial_fit(rows[2100:], (labels[2100:] + 1) % 4)
    assert (acceptance_of(model).threshold or np.inf) > threshold
