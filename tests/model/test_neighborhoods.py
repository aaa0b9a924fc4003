"""Codes over nearest rows against the oracles, and the classifier that widens them."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llknn import (
    InputError,
    LLKNNClassifier,
    LLKNNClassifierCV,
    LLKNNCoder,
    encode,
    training_rows,
)
from llknn.defaults import ALL_ROWS, KERNEL_ROWS, resolve_neighbors
from llknn.settings import ask_settings
from support.oracles import (
    class_scores,
    clustered,
    squared_distances,
    stacked_lasso,
    unit,
    value_and_gap,
)

ROWS, LABELS = clustered(1100, 20, spread=2.2)
TRAINING, SAMPLES = unit(ROWS[:900]).astype(np.float32), unit(ROWS[900:]).astype(np.float32)
AS_GIVEN = {"power": 1, "scale": "none", "reduce": "none", "lift": False}


@pytest.fixture(params=["exact", "indexed"])
def search(request, monkeypatch):
    if request.param == "indexed":
        monkeypatch.setattr(training_rows, "EXACT_SEARCH_ROWS", 500)
    return request.param


def nearest(sample, count, training=TRAINING):
    return np.argsort(squared_distances(sample[None], training)[0], kind="stable")[:count]


@pytest.mark.parametrize(
    "settings",
    [
        {"lam": 0.05},
        {"lam": 0.02, "gamma": 3.0},
        {"lam": 0.05, "alpha": 0},
        {"lam": 0.02, "gamma": 1.0, "sigma": 0.3, "normalize_prior": False},
    ],
)
@pytest.mark.parametrize("count", [1, 33, 150])
def test_a_code_is_the_optimum_over_the_nearest_rows(count, settings):
    found = encode(TRAINING, SAMPLES[:4], neighbors=count, tol=1e-10, **settings)
    assert found.n_neighbors.tolist() == [count] * 4
    assert found.codes.has_sorted_indices
    for sample, code in zip(SAMPLES, found.codes.toarray(), strict=False):
        expected, own = np.zeros(len(TRAINING)), nearest(sample, count)
        expected[own] = stacked_lasso(TRAINING[own], sample, **settings)
        assert np.allclose(code, expected, atol=1e-4)


@given(
    st.integers(1, 80),
    st.integers(1, 40),
    st.sampled_from([None, 0.5, 8.0]),
    st.sampled_from([1e-9, 1.0, 30.0]),
    st.sampled_from([np.float32, np.float64]),
)
def test_the_gap_holds_when_recomputed(count, width, gamma, scale, dtype):
    rows = (scale * clustered(63, width, seed=count)[0]).astype(dtype)
    settings = {"lam": 0.03} | ({"gamma": gamma} if gamma else {})
    found = encode(rows[:60], rows[60:], neighbors=count, **settings)
    assert found.gap.max() <= 1e-6
    for sample, code, gap in zip(rows[60:], found.codes.toarray(), found.gap, strict=True):
        own = nearest(sample, count, rows[:60])
        assert not np.delete(code, own).any()
        value, true_gap = value_and_gap(rows[own], sample, code[own], **settings)
        assert true_gap / value <= gap + 1e-10


def test_as_many_neighbors_as_rows_give_the_code_over_all():
    codes = [
        LLKNNCoder(gamma=2.0, neighbors=neighbors, tol=1e-10).fit(TRAINING).transform(SAMPLES[:9])
        for neighbors in ("all", 2000)
    ]
    assert abs(codes[0] - codes[1]).max() < 1e-4


def test_a_sample_that_overflows_float32_is_still_solved():
    samples = np.vstack([SAMPLES[:1], 1e30 * SAMPLES[1:2].astype(float)])
    found = encode(TRAINING, samples, neighbors=20, alpha=1, beta=0)
    assert found.gap.max() <= 1e-6
    assert np.isfinite(found.codes.data).all()


@pytest.mark.parametrize("top_k", [None, 3])
def test_both_rules_score_the_rows_that_a_sample_stayed_at(top_k):
    settings = {"lam": 0.02, "gamma": 2.0, "alpha": 0.1, "beta": 1.5}
    scores = {}
    for rule in ("vote", "mean"):
        model = LLKNNClassifier(neighbors=200, rule=rule, top_k=top_k, **settings, **AS_GIVEN)
        scores[rule] = model.fit(TRAINING, LABELS[:900]).decision_function(SAMPLES[:25])
    sizes = model._predict(SAMPLES[:25]).n_neighbors
    assert set(sizes) == {16, 128, 200}
    for at, (sample, size) in enumerate(zip(SAMPLES, sizes, strict=False)):
        own = nearest(sample, size)
        # A row of each class with no part in the code, so that the oracle scores them all.
        rows, labels = TRAINING[np.r_[own, :16]], LABELS[np.r_[own, :16]]
        code = np.r_[stacked_lasso(TRAINING[own], sample, **settings), np.zeros(16)]
        votes, residuals = class_scores(rows, labels, sample, code, top_k, gamma=2.0)
        assert np.allclose(scores["vote"][at], votes, atol=3e-3)
        assert np.allclose(scores["mean"][at], 1 - residuals, atol=3e-3)


def test_only_close_votes_are_widened_and_few_labels_differ_from_all_rows(search):
    near, whole = (
        LLKNNClassifier(neighbors=neighbors, alpha=0.1)
        .fit(ROWS[:900], LABELS[:900])
        ._predict(ROWS[900:])
        for neighbors in (512, "all")
    )
    votes = np.sort(near.chosen.scores.toarray().clip(0), axis=1)
    leads = (votes[:, -1] - votes[:, -2]) / votes.sum(axis=1)
    assert 0.3 < np.mean(near.n_neighbors == 16) < 0.9
    assert leads[near.n_neighbors == 16].min() > 0.4
    assert np.mean(near.chosen.labels == whole.chosen.labels) >= 0.97


def test_a_code_that_averages_starts_with_more_rows(search):
    model = LLKNNClassifier(neighbors=512, alpha=1).fit(ROWS[:900], LABELS[:900])
    assert set(model._predict(ROWS[900:]).n_neighbors) == {128, 512}


def test_an_answer_has_the_same_bits_in_any_batch_and_after_pickling(search):
    wide = np.abs(ROWS @ np.random.default_rng(0).normal(size=(20, 300))).astype(np.float32)
    model = LLKNNClassifier(neighbors=512).fit(wide[:900], LABELS[:900])
    assert bool(model._model.points[0].plan.searches) == (search == "indexed")
    together = model.predict_proba(wide[900:])
    assert np.array_equal(model.predict_proba(wide[:899:-1])[::-1], together)
    for at in range(0, 200, 23):
        assert np.array_equal(model.predict_proba(wide[[900 + at]])[0], together[at])
    copy = pickle.loads(pickle.dumps(model)).set_params(n_jobs=3)
    assert np.array_equal(copy.predict_proba(wide[900:]), together)


def test_explanations_add_up_to_the_scores(search):
    model = LLKNNClassifier(neighbors=200, rule="mean").fit(ROWS[:900], LABELS[:900])
    scores = model.decision_function(ROWS[900:930])
    for explanation, own in zip(model.explain(ROWS[900:930]), scores, strict=True):
        best = explanation.classes[0]
        assert sum(each.contribution for each in best.neighbors) == pytest.approx(own.max())
        assert {LABELS[each.id] for each in best.neighbors} == {own.argmax()}


@pytest.mark.parametrize("grouped", [False, True])
def test_the_audit_finds_changed_labels(search, grouped):
    rows, labels = clustered(900, 20)
    labels[::30] = (labels[::30] + 1) % 4
    groups = np.arange(900) // 3 if grouped else None
    found = LLKNNClassifier(neighbors=512).fit(rows, labels, groups=groups).audit()
    assert np.mean(found.id[:30] % 30 == 0) > 0.9


def test_added_rows_are_found_and_a_grown_model_turns_to_neighborhoods(monkeypatch):
    monkeypatch.setattr(training_rows, "EXACT_SEARCH_ROWS", 4500)
    rows, labels = clustered(5200, 20)
    model = LLKNNClassifier().fit(rows[:3000], labels[:3000])
    assert model.settings_["neighbors"] == "all"
    assert model.partial_fit(rows[3000:5000], labels[3000:5000]).settings_["neighbors"] == 512
    model.partial_fit(rows[5000:5100] + 6, np.full(100, 9))
    assert (model.predict(rows[5100:] + 6) == 9).all()
    assert np.mean(model.predict(rows[5100:]) == labels[5100:]) > 0.95


def test_tuning_keeps_a_linear_winner_on_neighborhoods():
    rows, labels = clustered(ALL_ROWS + 100, 6, spread=0.5)
    tuned = LLKNNClassifierCV(lam=0.05, neighbors=64, **AS_GIVEN).fit(rows, labels)
    assert tuned.settings_["neighbors"] == 64
    assert LLKNNClassifierCV(**AS_GIVEN).fit(rows, labels).settings_["neighbors"] == 512


@pytest.mark.parametrize("kind", ["identical", "sentinel", "heavy tails"])
def test_the_work_a_sample_stays_bounded(search, kind):
    rows, labels = clustered(4300, 12, spread=2.0)
    if kind == "identical":
        rows[:4000] = rows[-100:] = rows[0]
    elif kind == "sentinel":
        rows[::97, 2] = 1e7
    else:
        rows *= np.random.default_rng(0).pareto(0.5, (len(rows), 1))
    found = LLKNNClassifier().fit(rows[:4200], labels[:4200])._predict(rows[4200:])
    assert found.gap.max() <= 1e-6
    assert found.n_neighbors.max() <= 512
    assert found.n_iter.max() < 1000


@pytest.mark.parametrize(
    ("settings", "n_rows", "n_classes", "device", "expected"),
    [
        ({}, ALL_ROWS, 10, "cpu", "all"),
        ({}, ALL_ROWS + 1, 10, "cpu", 512),
        ({}, 9000, 300, "cpu", "all"),
        ({}, KERNEL_ROWS + 1, 3000, "cpu", 512),
        ({}, 10**6, 10, "cuda", "all"),
        ({"kernel": "linear"}, 10**6, 10, "cpu", "all"),
        ({"solver": "fista"}, 10**6, 10, "cpu", "all"),
        ({"kernel": "linear", "neighbors": 50}, 100, 10, "cuda", 50),
    ],
)
def test_what_auto_becomes(settings, n_rows, n_classes, device, expected):
    assert resolve_neighbors(ask_settings(settings), n_rows, n_classes, device) == expected


def test_a_solver_over_all_rows_is_refused_a_number_of_neighbors():
    with pytest.raises(InputError, match="solver admm codes over all rows"):
        LLKNNClassifier(neighbors=50, solver="admm").fit(ROWS, LABELS)
