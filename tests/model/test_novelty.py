"""Rows of no known class stand out, and known rows do so only as often as they should."""

import numpy as np
import pytest
from scipy.stats import betabinom, kstest
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from llknn import LLKNNClassifier
from llknn.novelty import OVERLAP, Familiarity, is_novel
from support.oracles import clustered


@pytest.mark.parametrize("neighbors", ["all", 32])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_overlap_is_the_samples_product_with_its_reconstruction(kernel, neighbors):
    rows, labels = clustered(220, 24)
    classifier = LLKNNClassifier(kernel=kernel, gamma=2, neighbors=neighbors, calibration_rows=0)
    model = classifier.fit(rows[:200], labels[:200])._model
    samples, training = model.preprocess(rows[200:]), model.rows.gather(np.arange(200))
    (found,) = model.predict(samples, keep_codes=True)
    products = rbf_kernel(samples, training, gamma=1) if kernel == "rbf" else samples @ training.T
    expected = np.sum(found.codes.toarray() * products, axis=1)
    np.testing.assert_allclose(found.cues[:, OVERLAP], expected, atol=1e-5)
    assert np.isnan(found.novelty).all()  # No row was held out.
    assert found.accepted.all()


@pytest.mark.parametrize("settings", [{}, {"neighbors": 128, "alpha": 3, "beta": 0.2}])
def test_digits_that_were_left_out_and_blanks_are_novel(settings):
    rows, labels = load_digits(return_X_y=True)
    is_trained = (labels < 8) & (np.random.default_rng(0).random(len(rows)) < 0.6)
    model = LLKNNClassifier(kernel="rbf", **settings).fit(rows[is_trained], labels[is_trained])
    novelty, is_stranger = model._predict(rows[~is_trained]).novelty, labels[~is_trained] >= 8
    assert roc_auc_score(is_stranger, novelty) > 0.9
    assert kstest(novelty[~is_stranger], "uniform").statistic < 0.15
    blank = model._predict(np.zeros((1, 64)))
    assert (blank.novelty[0], blank.accepted[0]) == (1, False)


def test_a_row_that_is_only_far_out_is_novel():
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    centres = 2 * random.normal(size=(3, 8))
    rows = centres[labels] + random.normal(size=(300, 8))
    model = LLKNNClassifier(lift=True, scale="none").fit(rows[:150], labels[:150])
    far_out = rows + 3 * (centres - centres.mean(axis=0))[labels]
    assert is_novel(model._predict(far_out).novelty).mean() > 0.97
    assert model._predict(rows[150:]).accepted.mean() > 0.9


def test_drift_allows_for_the_few_rows_that_set_the_limit():
    familiarity = Familiarity.of(np.random.default_rng(0).normal(size=(101, 3)))
    # The limit is the second strangest of 101 rows.
    most_by_chance = int(betabinom.isf(1e-3, 1000, 2, 100))
    assert familiarity.drift(0, 1000).usual_share == pytest.approx(2 / 102)
    assert not familiarity.drift(most_by_chance, 1000).has_drifted
    assert familiarity.drift(most_by_chance + 1, 1000).has_drifted
    assert not familiarity.drift(1, 1).has_drifted
    assert not familiarity.drift(0, 0).has_drifted
