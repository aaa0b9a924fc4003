import numpy as np
import pytest
from llknn.tuning.search import Search, tune
from sklearn.datasets import make_circles, make_classification
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold, PredefinedSplit, ShuffleSplit

from llknn import LLKNNClassifier, LLKNNClassifierCV
from llknn.baselines import fit_baseline
from llknn.settings import AskedSettings, ask_settings
from llknn.training_set import TrainingSet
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
    given = {"reduce": "mfa", "n_components": 3, "mfa_pca": 100, "power": 1}
    assert tune(noise, ask_settings(given), frozenset(given), Search()).merit < 0.45


def test_trials_go_through_the_given_map_and_thin_out():
    rounds = []

    def spread(function, trials):
        rounds.append(len({number for trial in trials for number in trial.points}))
        return map(function, trials)

    training, given = (
        TrainingSet.of_array(*clustered(600, 5), 4),
        {"scale": "none", "whiten": 0, "lam": 0.2},
    )
    tune(training, ask_settings(given), frozenset(given), Search(spread))
    assert rounds[1] < rounds[0] / 2


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("knn", 0.95, 1), ("knn3", 0.95, 1), ("svm", 0.95, 1), ("src", 0.9, 1), ("logreg", 0.3, 0.7)],
)
def test_baselines_choose_their_own_scaling_and_kernel(name, low, high):
    rows, labels = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    rows *= [1, 1000]
    baseline = fit_baseline(
        name, TrainingSet.of_array(rows[:200], labels[:200], 2), AskedSettings()
    )
    assert low <= np.mean(baseline.predict(rows[200:]) == labels[200:]) <= high


# With these, only `gamma`, `top_k` and the rule are left to choose.
MOSTLY_FIXED = {"power": 1, "scale": "none", "reduce": "none", "lift": True, "kernel": "rbf"}
MOSTLY_FIXED |= {"lam": 0.05, "beta": 1.5}


def test_the_best_score_is_the_scorers_on_the_given_split():
    rows, is_rare = make_classification(900, 6, weights=[0.85], random_state=0)
    labels, is_test = np.where(is_rare, "rare", "usual"), np.arange(900) >= 630

    def f1_of_rare(model, X, y):
        return f1_score(y, model.predict(X), pos_label="rare")

    cv = PredefinedSplit(np.where(is_test, 0, -1))
    tuned = LLKNNClassifierCV(cv=cv, scoring=f1_of_rare, **MOSTLY_FIXED).fit(rows, labels)
    plain = LLKNNClassifier(**MOSTLY_FIXED | tuned.best_params_).fit(rows[:630], labels[:630])
    # Tuning solves roughly, which may turn a row or two.
    assert tuned.best_score_ == pytest.approx(f1_of_rare(plain, rows[630:], labels[630:]), abs=0.03)
    assert tuned.best_score_ < plain.score(rows[630:], labels[630:]) - 0.05


def test_scoring_decides_the_choice():
    rows, labels = make_circles(300, noise=0.1, factor=0.5, random_state=0)
    free = MOSTLY_FIXED | {"kernel": "auto", "lift": "auto", "cv": 3}
    best = LLKNNClassifierCV(scoring="balanced_accuracy", **free).fit(rows, labels)
    worst = LLKNNClassifierCV(scoring=lambda model, X, y: -model.score(X, y), **free).fit(
        rows, labels
    )
    assert best.best_score_ > 0.95
    assert -worst.best_score_ < 0.7


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss", "f1_macro"])
@pytest.mark.parametrize("cv", [2, GroupKFold(3), ShuffleSplit(2, random_state=0)])
def test_scikit_learns_splitters_and_scorers_work(cv, scoring):
    rows, labels = make_circles(200, noise=0.05, factor=0.5, random_state=0)
    groups = np.arange(200) // 4 if isinstance(cv, GroupKFold) else None
    tuned = LLKNNClassifierCV(cv=cv, scoring=scoring, **MOSTLY_FIXED).fit(rows, labels, groups)
    assert tuned.best_score_ > (-0.2 if scoring == "neg_log_loss" else 0.95)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": []}, "no split"),
        ({"scoring": "acuracy"}, "not a valid scoring"),
        ({"scoring": ["f1", "accuracy"]}, "one name or a callable"),
        ({"scoring": lambda model, X, y: model.score(X[:2], y[:2])}, "only about the rows"),
    ],
)
def test_a_bad_cv_or_scoring_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        LLKNNClassifierCV(**options, **MOSTLY_FIXED).fit(*clustered(60, 4))
