import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from llknn import (
    InputError,
    LLKNNClassifier,
    LLKNNClassifierCV,
    LLKNNCoder,
    MarginalFisherAnalysis,
    PerClassSplit,
    ShiftedPowerTransformer,
)
from support.oracles import class_scores, clustered, stacked_lasso, unit

AS_GIVEN = {"power": 1, "scale": "none", "reduce": "none"}
SMALL_SEARCH = {"power": 1, "scale": "standard", "reduce": "pca", "whiten": 0, "lift": True}
SMALL_SEARCH |= {"kernel": "linear", "beta": 1.5, "top_k": None}


@parametrize_with_checks(
    [
        LLKNNClassifier(),
        LLKNNClassifierCV(**SMALL_SEARCH),
        LLKNNCoder(),
        ShiftedPowerTransformer(),
        MarginalFisherAnalysis(),
    ],
    expected_failed_checks=lambda _: {"check_class_weight_classifiers": "it takes no dict"},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rule", ["vote", "mean"])
@pytest.mark.parametrize("kernel", [{}, {"gamma": 1.5}], ids=["linear", "rbf"])
def test_the_whole_model_matches_the_papers(rule, kernel):
    rows, labels = clustered(130, 50, spread=2.5)
    rows, labels = rows + 1, labels[:120]
    settings = {"power": 0.5, "scale": "none", "n_components": 40, "lam": 0.05, "top_k": 4}
    settings |= {"reduce": "pca", "whiten": 0, "lift": False, "alpha": 0.1, "beta": 1.5}
    settings |= {"kernel": "rbf" if kernel else "linear", "within_ridge": None, "between_power": 0}
    model = LLKNNClassifier(**settings, **kernel, rule=rule, mean_beta=0.5).fit(rows[:120], labels)
    powered = np.sign(rows) * abs(rows) ** 0.5
    reduced = unit(PCA(40, svd_solver="full").fit(powered[:120]).transform(powered))
    for sample, scores in zip(reduced[120:], model.decision_function(rows[120:]), strict=True):
        code = stacked_lasso(
            reduced[:120], sample, 0.05, beta=1.5 if rule == "vote" else 0.5, **kernel
        )
        sums, residuals = class_scores(reduced[:120], labels, sample, code, 4, **kernel)
        np.testing.assert_allclose(scores, sums if rule == "vote" else 1 - residuals, atol=3e-3)


@pytest.mark.parametrize("rule", ["vote", "mean"])
def test_an_empty_code_takes_the_nearest_rows_class(rule):
    rows, labels = clustered(40, 6)
    model = LLKNNClassifier(**AS_GIVEN, lam=10, rule=rule).fit(rows, labels)
    samples = clustered(20, 6, seed=1)[0]
    nearest = labels[(unit(samples) @ unit(rows).T).argmax(axis=1)]
    assert (model.predict(samples) == nearest).all()
    assert (model.decision_function(samples) == 1e-9 * np.eye(4)[nearest]).all()
    np.testing.assert_allclose(model.predict_proba(samples), 0.25, atol=0.01)
    assert (model.predict_proba(samples).argmax(axis=1) == nearest).all()
    assert model.explain(samples[:1])[0].by_nearest_row


def test_they_work_in_a_pipeline_and_a_grid_search():
    rows, labels = load_digits(return_X_y=True)
    steps = make_pipeline(
        ShiftedPowerTransformer(), MarginalFisherAnalysis(n_components=20), LLKNNClassifier()
    )
    grid = {"llknnclassifier__lam": np.array([0.05, 0.2])}
    search = GridSearchCV(steps, grid, cv=PerClassSplit(15, 10, repeats=2)).fit(
        rows[:400], labels[:400]
    )
    assert search.best_score_ > 0.9
    coded = make_pipeline(PCA(20), LLKNNCoder(lam=50), LogisticRegression(C=100))
    assert coded.fit(rows[:300], labels[:300]).score(rows[300:400], labels[300:400]) > 0.5


@pytest.mark.parametrize(
    ("load", "least"), [(load_iris, 0.93), (load_wine, 0.96), (load_digits, 0.96)]
)
def test_defaults_suit_tables_and_images(load, least):
    assert (
        cross_val_score(LLKNNClassifier(calibration_rows=0), *load(return_X_y=True)).mean() > least
    )


def test_a_fit_resolves_every_setting_and_keeps_those_that_were_named():
    found = LLKNNClassifier(lam=0.05).fit(*load_wine(return_X_y=True)).settings_
    assert found["lam"] == 0.05
    assert "auto" not in (found | {"solver": None}).values()


@pytest.mark.parametrize("settings", [{}, {"rule": "mean"}, {"reduce": "mfa", "lam": 0.1}], ids=str)
def test_probabilities_are_calibrated_on_unseen_rows(settings):
    rows, labels = clustered(4000, 12, spread=2.2)
    model = LLKNNClassifier(**settings).fit(rows[:1500], labels[:1500])
    chances, predicted = model.predict_proba(rows[1500:]), model.predict(rows[1500:])
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (chances.argmax(axis=1) == predicted).all()
    confidence, is_right = chances.max(axis=1), predicted == labels[1500:]
    assert is_right.mean() < 0.85
    for third in np.array_split(np.argsort(confidence), 3):
        assert abs(confidence[third].mean() - is_right[third].mean()) < 0.08


def test_without_calibration_there_are_no_probabilities():
    assert not hasattr(LLKNNClassifier(calibration_rows=0), "predict_proba")


@pytest.mark.parametrize(
    "settings", [{"top_k": 3}, {"rule": "mean"}, {"rule": "mean", "lam": 0.05}], ids=str
)
def test_explanations_add_up_to_the_scores(settings):
    rows, labels = clustered(130, 40, spread=3)
    model = LLKNNClassifier(**settings).fit(rows[:120], labels[:120])
    scores = model.decision_function(rows[120:])
    for own, why in zip(scores, model.explain(rows[120:], top=2), strict=True):
        assert why.label == why.classes[0].label == own.argmax()
        for evidence in why.classes:
            assert sum(n.contribution for n in evidence.neighbors) == pytest.approx(
                own[evidence.label]
            )
            assert {labels[n.id] for n in evidence.neighbors} == {evidence.label}


def test_the_audit_finds_flipped_labels_and_conflicting_twins():
    rows, labels = load_digits(return_X_y=True)
    rows, labels = (
        np.vstack([rows[:700], rows[[20, 21]]]),
        np.r_[labels[:700], labels[20] + 1, labels[21]],
    )
    flipped = np.arange(702) % 20 == 3
    found = LLKNNClassifier().fit(rows, np.where(flipped, (labels + 3) % 10, labels)).audit()
    assert average_precision_score(flipped[found.id], found.suspicion) > 0.9
    assert (found.suggested == labels[found.id])[flipped[found.id]].mean() > 0.9
    assert (labels[found.evidence[0]] == found.suggested[0]).all()
    assert found.conflicts == [[20, 700]]


def test_partial_fit_adds_classes_as_a_fit_on_all_rows_would():
    rows, labels = clustered(160, 30, spread=1.5)
    names, is_old = np.array(["d", "b", "a", "a longer name"])[labels], labels < 2
    settings = AS_GIVEN | {"lam": 0.05}
    grown = LLKNNClassifier(**settings).fit(rows[is_old], names[is_old])
    grown.partial_fit(rows[~is_old], names[~is_old])
    whole, samples = LLKNNClassifier(**settings).fit(rows, names), clustered(30, 30, seed=1)[0]
    assert grown.classes_.tolist() == whole.classes_.tolist()
    np.testing.assert_allclose(
        grown.decision_function(samples), whole.decision_function(samples), atol=5e-3
    )


def test_a_pickle_holds_no_gram_matrix_and_predicts_the_same():
    rows, labels = clustered(1000, 8)
    model = LLKNNClassifier().fit(rows, labels)
    pickled = pickle.dumps(model)
    assert len(pickled) < 200_000
    assert (
        pickle.loads(pickled).decision_function(rows[:9]) == model.decision_function(rows[:9])
    ).all()


def test_degenerate_training_data_works():
    rows, labels = clustered(40, 6, spread=0.3)
    rows = np.c_[np.vstack([rows, rows, np.zeros((1, 6))]), np.ones(81)]
    labels = np.r_[labels, labels, 9]
    for settings in ({}, {"reduce": "mfa"}, {"whiten": 1, "scale": "standard"}):
        assert LLKNNClassifier(**settings).fit(rows, labels).score(rows[:40], labels[:40]) == 1
    assert LLKNNClassifier().fit(np.ones((6, 3)), [0, 0, 0, 0, 1, 1]).predict([[1, 1, 1]]) == [0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"top_k": 0}, "top_k must be a whole number from 1 or none, not 0"),
        ({"rule": "median"}, "vote or mean"),
        ({"sigma": float("nan")}, "sigma"),
        ({"whiten": 2}, "up to 1"),
        ({"reduce": "none", "n_components": 3}, "need reduce"),
    ],
)
def test_settings_are_checked_at_fit(settings, cause):
    with pytest.raises(InputError, match=cause):
        LLKNNClassifier(**settings).fit(*clustered(12, 3))


def mixed_frame(n_rows=60):
    """The class follows `colour`, and the numbers are noise."""
    rng, labels = np.random.default_rng(0), np.arange(n_rows) % 3
    columns = {
        "colour": np.array(["grey", "white", "red"])[labels],
        "size": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
        "zone": pd.Categorical(rng.integers(1, 3, n_rows)),
        "flag": pd.array(rng.choice([True, False, None], n_rows), "boolean"),
    }
    return pd.DataFrame(columns), labels


@pytest.mark.parametrize("estimator", [LLKNNClassifier(), LLKNNClassifierCV(**SMALL_SEARCH)])
def test_a_frame_may_have_categories_and_gaps(estimator):
    frame, labels = mixed_frame(90)
    model = estimator.fit(frame[:75], labels[:75])
    assert model.feature_names_in_.tolist() == list(frame)
    assert model.score(frame[75:], labels[75:]) > 0.9
    respelled = frame.astype(object).assign(colour=frame.colour.str.upper())
    assert (model.decision_function(respelled) == model.decision_function(frame)).all()
    assert len(model.predict(frame[:2].assign(colour=["blue", None], size=None))) == 2


@pytest.mark.parametrize("cells", [[1.5] * 59 + ["big"], ["12 cm", "3 cm"] * 30])
def test_text_among_a_frames_numbers_is_an_error(cells):
    frame, labels = mixed_frame()
    with pytest.raises(InputError, match=r"column 'size': '(big|12 cm)' is not a number"):
        LLKNNClassifier().fit(frame.assign(size=cells), labels)


def test_only_the_classifiers_take_gaps_and_none_takes_infinity():
    rows, labels = clustered(20, 3)
    rows[4, 1] = np.nan
    with pytest.raises(InputError, match="NaN at row 4, column 1"):
        LLKNNCoder().fit(rows)
    rows[6, 2] = np.inf
    with pytest.raises(InputError, match="infinity at row 6, column 2"):
        LLKNNClassifier().fit(rows, labels)


def test_explanations_and_audits_name_rows_by_their_ids():
    rows, labels = clustered(40, 5)
    plain = LLKNNClassifier().fit(rows, labels)
    named = LLKNNClassifier().fit(rows, labels, ids=[f"r{row}" for row in range(40)])
    assert named.audit().id.tolist() == [f"r{row}" for row in plain.audit().id]
    own, number = (each.explain(rows[:1])[0].classes[0].neighbors[0].id for each in (named, plain))
    assert own == f"r{number}"
    assert {"40", "41"} < set(named.partial_fit(rows[:2] + 1, labels[:2]).audit().id)
