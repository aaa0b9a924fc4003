import numpy as np
import pytest
from sklearn.datasets import load_wine, make_circles, make_classification
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold, PredefinedSplit, ShuffleSplit

from llknn import LLKNNClassifier, LLKNNClassifierCV
from llknn.settings import AskedSettings, ask_settings
from llknn.training_set import TrainingSet
from llknn.tuning.choosing import Chooser, Search, choose_settings
from support.oracles import clustered


def accuracy(rows, labels, n_train=400, **settings):
    model = LLKNNClassifier(calibration_rows=0, **settings).fit(rows[:n_train], labels[:n_train])
    return model.score(rows[n_train:], labels[n_train:])


def resolved(rows, labels, **settings):
    training = TrainingSet.of_array(rows, labels, labels.max() + 1)
    return choose_settings(training, [ask_settings(settings)], "cpu")[0]


def test_the_learnt_metric_finds_a_direction_of_tiny_variance():
    random = np.random.default_rng(0)
    labels = np.arange(800) % 2
    rows = np.c_[labels + 0.2 * random.normal(size=800), 8 * random.normal(size=(800, 7))]
    rows = rows @ np.linalg.qr(random.normal(size=(8, 8)))[0]
    assert accuracy(rows, labels, within_ridge=None, between_power=0) < 0.85
    assert accuracy(rows, labels) > 0.95


@pytest.mark.parametrize("outlier", [9999, 1e9, 1e30])
def test_one_wild_cell_changes_next_to_nothing(outlier):
    rows, labels = clustered(900, 8, spread=1.2)
    clean = accuracy(rows, labels)
    rows[1, 3] = outlier
    for scale in ("auto", "common", "robust", "learnt"):
        assert accuracy(rows, labels, scale=scale) > clean - 0.04
    assert (
        accuracy(rows, labels, scale="none", lift=True, reduce="none") < clean - 0.1
        or outlier < 1e5
    )


def test_a_useless_category_of_many_levels_does_no_harm():
    rows, labels = clustered(900, 8, spread=1.2)
    useless = np.eye(60)[np.random.default_rng(0).integers(0, 60, 900)]
    assert accuracy(np.c_[rows, useless], labels) > accuracy(rows, labels) - 0.04


@pytest.mark.parametrize("width", [128, 129, 300])
def test_classes_that_differ_only_in_length_stay_apart(width):
    labels = np.arange(600) % 3
    rows = 10 + 0.5 * labels[:, None] + np.random.default_rng(0).normal(size=(600, width))
    assert accuracy(rows, labels) > 0.97


def test_heavy_tails_and_overlap_come_near_the_best_possible():
    labels = np.arange(4000) % 2
    logarithms = np.random.default_rng(0).normal(size=(4000, 5)) + 0.8 * labels[:, None]
    best = np.mean((logarithms[2000:].mean(axis=1) > 0.4) == labels[2000:])
    assert accuracy(np.exp(2.5 * logarithms), labels, 2000) > best - 0.025
    assert resolved(logarithms, labels).alpha > 0.1


@pytest.mark.parametrize("data", [load_wine(return_X_y=True), clustered(200, 30, spread=3)])
def test_naming_a_resolved_value_changes_nothing(data):
    default = resolved(*data)
    assert default.kernel == "rbf"
    for name, value in vars(default).items():
        assert resolved(*data, **{name: value}) == default, name
    assert resolved(*data, **vars(default)) == default


def test_a_named_setting_holds_and_leaves_the_preprocessing_alone():
    wine = load_wine(return_X_y=True)
    default, named = resolved(*wine), resolved(*wine, lam=0.3, alpha=0.7, top_k=2)
    assert (named.lam, named.alpha, named.top_k, named.kernel) == (0.3, 0.7, 2, "rbf")
    assert (named.scale, named.within_ridge) == (default.scale, default.within_ridge)
    assert resolved(*wine, scale="unit").scale == "unit" != default.scale


def test_the_linear_kernel_means_the_papers_model():
    papers = resolved(*clustered(200, 30, spread=3), kernel="linear", scale="unit")
    assert (papers.lam, papers.alpha, papers.beta, papers.neighbors) == (0.05, 0.1, 1.5, "all")
    assert (papers.within_ridge, papers.between_power, papers.lift) == (None, 0, False)


def test_with_no_row_to_hold_out_no_column_drowns_the_others():
    random = np.random.default_rng(0)
    gallery = random.normal(size=(200, 24))
    rows = np.r_[gallery, gallery + 0.3 * random.normal(size=gallery.shape)] * np.r_[1e4, [1] * 23]
    assert accuracy(rows, np.r_[:200, :200], 200) == 1
    with pytest.raises(ValueError, match="no training row can be held out"):
        LLKNNClassifierCV().fit(gallery, np.arange(200))


def test_the_tuned_values_give_the_same_model():
    rows, labels = clustered(300, 12, spread=2.5)
    tuned = LLKNNClassifierCV(power=1).fit(rows[:200], labels[:200])
    assert "power" not in tuned.best_params_
    again = LLKNNClassifier(power=1, **tuned.best_params_).fit(rows[:200], labels[:200])
    assert (again.decision_function(rows[200:]) == tuned.decision_function(rows[200:])).all()


@pytest.mark.parametrize(
    "given",
    [{"reduce": "mfa", "mfa_pca": 100}, {"within_ridge": 0.01}, {"scale": "learnt"}],
    ids=str,
)
def test_no_step_gets_credit_for_labels_that_it_has_seen(given):
    noise = np.random.default_rng(0).normal(size=(120, 150))
    assert LLKNNClassifierCV(**given).fit(noise, np.arange(120) % 4).best_score_ < 0.45


def test_trials_go_through_the_given_map_and_thin_out():
    rounds = []

    def spread(function, candidates):
        rounds.append(len(candidates))
        return map(function, candidates)

    training = TrainingSet.of_array(*load_wine(return_X_y=True), 3)
    Chooser(training, AskedSettings(), "cpu", Search(spread=spread)).choose(AskedSettings())
    assert min(rounds[:5]) < rounds[0]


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


def test_a_code_that_averages_keeps_to_a_neighbourhood():
    overlapping = resolved(*clustered(1500, 12, spread=2.2))
    assert (overlapping.alpha >= 1, overlapping.neighbors) == (True, 512)
    assert resolved(*clustered(1500, 12, spread=2.2), alpha=0.1).neighbors == "all"


@pytest.mark.parametrize("scale", ["common", "robust", "learnt"])
def test_no_scaling_hides_a_far_row_or_an_empty_one(scale):
    labels = np.arange(300) % 2
    rows = np.random.default_rng(0).normal(size=(300, 10)) + np.outer(3 * labels, np.eye(10)[0])
    model = LLKNNClassifier(scale=scale).fit(rows, labels)
    assert model.accepts(rows[:50] + 0.1).mean() > 0.9
    assert not model.accepts(rows[:50] + 1000 * np.eye(10)[0]).any()
    empty = np.full((1, 10), np.nan)
    assert model.novelty(empty) == 1
    np.testing.assert_allclose(model.predict_proba(empty), 0.5, atol=0.01)
