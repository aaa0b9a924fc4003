"""Groups and identical rows stay together, and a confidence rests on evidence."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score

from llknn import InputError, LLKNNClassifier, LLKNNClassifierCV, PerClassSplit, fitting
from llknn.held_out import Families, family_folds
from support.oracles import clustered, patients


def confidence_and_accuracy(model, rows, labels):
    return model.predict_proba(rows).max(axis=1).mean(), model.score(rows, labels)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40), st.integers(0, 25)), min_size=1),
    st.integers(2, 5),
)
def test_folds_never_part_a_group_or_identical_rows(rows, n_folds):
    # Enough lone rows that no chain is too long to keep.
    rows = rows + [(0, 100 + at, 0) for at in range(4 * len(rows))]
    labels, digests, groups = np.array(rows).T
    families = Families(digests, groups).of_row
    # The oracle: rows that a chain of shared digests and groups joins. Group 0 is no group.
    joined = (digests[:, None] == digests) | ((groups[:, None] == groups) & (groups > 0))
    for _ in range(len(rows).bit_length()):
        joined = joined @ joined
    assert ((families[:, None] == families) == joined).all()
    if len(set(families)) < n_folds:
        with pytest.raises(InputError, match="folds need at least"):
            family_folds(labels, families, n_folds, 0)
        return
    folds = family_folds(labels, families, n_folds, 0)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(rows)))
    assert all(len(test) and not joined[np.ix_(train, test)].any() for train, test in folds)


def test_a_row_that_every_group_has_does_not_chain_them_into_one():
    groups = 1 + np.arange(100) // 10
    families = Families(np.where(np.arange(100) % 10, np.arange(100), 0), groups).of_row
    assert ((families[:, None] == families) == (groups[:, None] == groups)).all()


def test_folds_of_families_keep_the_classes_in_proportion():
    labels, families = np.arange(600) // 2 % 3, np.arange(600) // 2
    counts = [np.bincount(labels[test]) for _, test in family_folds(labels, families, 5, 0)]
    assert (np.array(counts) == 40).all()


def test_per_class_splits_test_only_on_other_groups():
    labels, groups = np.arange(120) % 3, np.arange(120) // 12
    for train, test in PerClassSplit(6, repeats=3).split(None, labels, groups):
        assert (len(train), len(test)) == (18, 96)
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("settings", [{}, {"reduce": "mfa", "n_components": 6}], ids=str)
def test_confidence_holds_for_new_groups(settings):
    (rows, labels, groups), (new_rows, new_labels, _) = patients(300, 4), patients(1500, 1, seed=1)
    model = LLKNNClassifier(**settings).fit(rows, labels, groups=groups)
    confidence, accuracy = confidence_and_accuracy(model, new_rows, new_labels)
    assert accuracy < 0.75
    assert abs(confidence - accuracy) < 0.05
    with pytest.raises(InputError, match="groups must have the shape of y"):
        model.fit(rows, labels, groups=groups[1:])


def test_confidence_holds_where_every_row_stands_twice():
    rows, labels, _ = patients(2000, 1)
    model = LLKNNClassifier().fit(rows[:500].repeat(2, axis=0), labels[:500].repeat(2))
    confidence, accuracy = confidence_and_accuracy(model, rows[500:], labels[500:])
    assert abs(confidence - accuracy) < 0.05


def test_tuning_scores_on_other_groups():
    rows, labels, groups = patients(120, 4)
    fixed = {"power": 1, "scale": "none", "reduce": "pca", "whiten": 0, "lam": 0.02}
    assert LLKNNClassifierCV(**fixed).fit(rows, labels, groups=groups).best_score_ < 0.8
    assert LLKNNClassifierCV(**fixed).fit(rows, labels).best_score_ > 0.95


@pytest.mark.parametrize("are_twins", [False, True], ids=["groups", "twins"])
def test_a_wrong_label_is_not_vouched_for_by_its_own_family(are_twins):
    rows, labels = clustered(100, 10, spread=0.5)
    is_wrong = np.arange(100) % 21 == 0
    rows, labels = rows.repeat(4, axis=0), ((labels + is_wrong) % 4).repeat(4)
    rows += 0.01 * np.random.default_rng(0).normal(size=rows.shape) * (not are_twins)
    groups = None if are_twins else np.arange(400) // 4
    found = LLKNNClassifier().fit(rows, labels, groups=groups).audit()
    assert set(found.id[found.suspicion > 0] // 4) == set(np.flatnonzero(is_wrong))


def test_mfa_does_not_hide_wrong_labels_from_the_audit():
    rows, labels = clustered(200, 150, spread=2)
    is_wrong = np.arange(200) % 11 == 0
    model = LLKNNClassifier(reduce="mfa", n_components=3, mfa_pca=120, mfa_ridge=0.01, whiten=0)
    found = pickle.loads(pickle.dumps(model.fit(rows, (labels + is_wrong) % 4))).audit()
    assert average_precision_score(is_wrong[found.id], found.suspicion) > 0.9


@pytest.mark.parametrize("settings", [{}, {"scale": "unit", "lam": 0.05}], ids=str)
def test_a_blank_image_gets_no_confidence_unless_blanks_are_a_class(settings):
    rows, labels = load_digits(return_X_y=True)
    model, blank = LLKNNClassifier(**settings).fit(rows[:500], labels[:500]), np.zeros((1, 64))
    assert model.predict_proba(blank).max() < 0.11
    assert model.predict_proba(blank).argmax() == model.predict(blank)[0]
    model.fit(np.r_[rows[:500], blank.repeat(5, axis=0)], np.r_[labels[:500], [10] * 5])
    assert model.predict_proba(blank)[0, 10] > 0.8


def test_a_faint_code_gets_less_confidence_than_a_real_row():
    rows, labels = load_digits(return_X_y=True)
    model = LLKNNClassifier(lam=1.0).fit(rows[:800], labels[:800])
    noise = np.random.default_rng(0).uniform(0, 16, (100, 64))
    assert model.predict_proba(noise).max(axis=1).mean() < 0.4
    assert model.predict_proba(rows[800:1000]).max(axis=1).mean() > 0.85


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_one_row_a_class_gives_labels_and_no_made_up_probabilities():
    rows = np.random.default_rng(0).normal(size=(30, 16))
    model = LLKNNClassifier().fit(rows, np.arange(30))
    assert model.score(rows + 0.1, np.arange(30)) == 1
    with pytest.raises(InputError, match="no probabilities"):
        model.predict_proba(rows)


def test_a_small_first_batch_does_not_cripple_the_model():
    rows, labels = load_digits(return_X_y=True)
    grown = LLKNNClassifier()
    for start, stop in ((0, 10), (10, 300), (300, 700), (700, 740)):
        grown.partial_fit(rows[start:stop], labels[start:stop])
    whole = LLKNNClassifier().fit(rows[:740], labels[:740])
    np.testing.assert_allclose(
        *(confidence_and_accuracy(model, rows[740:], labels[740:]) for model in (grown, whole)),
        atol=0.02,
    )


@pytest.mark.parametrize("settings", [{}, {"reduce": "mfa"}], ids=str)
def test_calibration_follows_a_model_that_keeps_its_preprocessing(monkeypatch, settings):
    monkeypatch.setattr(fitting, "SETTLED_ROWS", 0)
    easy, hard = clustered(200, 12, spread=0.5), clustered(2500, 12, spread=2.5, seed=1)
    model = LLKNNClassifier(**settings).fit(*easy)
    before = model._model.rows.gather(np.arange(200))
    model.partial_fit(hard[0][:1500], hard[1][:1500])
    assert (model._model.rows.gather(np.arange(200)) == before).all()
    confidence, accuracy = confidence_and_accuracy(model, hard[0][1500:], hard[1][1500:])
    assert accuracy < 0.8
    assert abs(confidence - accuracy) < 0.05


def test_rows_that_are_alike_by_chance_are_no_copies():
    random = np.random.default_rng(0)
    rows = random.integers(0, 2, (3000, 5)).astype(float)
    labels = (rows[:, 0] != rows[:, 1]) ^ (random.random(3000) < 0.15)
    model = LLKNNClassifier().fit(rows[:300], labels[:300])
    confidence = model.predict_proba(rows[300:]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(rows[300:], labels[300:]), abs=0.06)
    assert confidence > 0.75
    copies = Families(np.arange(300) // 3, None, np.arange(300) // 3 % 2)
    assert copies.count == 100
