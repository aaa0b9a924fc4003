import numpy as np
import pytest
from sklearn.datasets import make_circles

from llknn import LLKNNClassifier, LLKNNClassifierCV
from llknn.baselines import fit_baseline
from llknn.settings import Settings
from llknn.training_set import TrainingSet
from llknn.tuning.search import tune
from support.oracles import clustered


def test_tuning_beats_defaults_that_do_not_suit_the_data():
    # The classes differ along one direction of tiny variance, which only whitening or MFA finds.
    random = np.random.default_rng(0)
    labels = np.arange(500) % 2
    rows = np.c_[labels + 0.2 * random.normal(size=500), 8 * random.normal(size=(500, 7))]
    rows = rows @ np.linalg.qr(random.normal(size=(8, 8)))[0]
    tuned = LLKNNClassifierCV(power=1, scale="none").fit(rows[:200], labels[:200])
    assert tuned.score(rows[200:], labels[200:]) > 0.93
    assert LLKNNClassifier().fit(rows[:200], labels[:200]).score(rows[200:], labels[200:]) < 0.85
    assert not {"power", "scale"} & tuned.best_params_.keys()
    again = LLKNNClassifier(power=1, scale="none", **tuned.best_params_).fit(
        rows[:200], labels[:200]
    )
    assert (again.decision_function(rows[200:]) == tuned.decision_function(rows[200:])).all()


def test_mfa_gets_no_credit_for_labels_that_it_has_seen():
    random = np.random.default_rng(0)
    noise = TrainingSet.of_array(random.normal(size=(120, 150)), np.arange(120) % 4, 4)
    assert (
        tune(noise, {"reduce": "mfa", "n_components": 3, "mfa_pca": 100, "power": 1}).accuracy
        < 0.45
    )


def test_trials_go_through_the_given_map_and_thin_out():
    rounds = []

    def spread(function, trials):
        rounds.append(len({number for trial in trials for number in trial.candidates}))
        return map(function, trials)

    tune(
        TrainingSet.of_array(*clustered(600, 5), 4),
        {"scale": "none", "whiten": 0, "lam": 0.2},
        spread,
    )
    assert rounds[1] < rounds[0] / 2


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("knn", 0.95, 1), ("knn3", 0.95, 1), ("svm", 0.95, 1), ("src", 0.9, 1), ("logreg", 0.3, 0.7)],
)
def test_baselines_choose_their_own_scaling_and_kernel(name, low, high):
    rows, labels = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    rows *= [1, 1000]
    baseline = fit_baseline(name, TrainingSet.of_array(rows[:200], labels[:200], 2), Settings())
    assert low <= np.mean(baseline.predict(rows[200:]) == labels[200:]) <= high
