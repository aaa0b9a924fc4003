from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler, normalize

from llknn import LLKNNClassifier
from llknn.baselines import fit_baseline
from llknn.errors import InputError
from llknn.preprocessing import sparse_scaling
from llknn.preprocessing.sparse_pca import PASSES, sparse_components
from llknn.preprocessing.sparse_scaling import SparseScaling, are_counts
from llknn.raw_rows import in_order, sparse
from llknn.training_set import TrainingSet, row_digests
from support.counts import word_counts


def scaling_of(rows, scale):
    return SparseScaling.fit(lambda: [rows[:7], rows[7:]], rows.shape[1], scale, 1, np.float64)


def per_10_000(rows):
    return np.log1p(1e4 * rows / rows.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("scale", "oracle"),
    [
        ("tfidf", lambda rows: TfidfTransformer().fit_transform(np.log1p(rows)).toarray()),
        ("cells", lambda rows: StandardScaler(with_mean=False).fit_transform(per_10_000(rows))),
        ("standard", StandardScaler(with_mean=False).fit_transform),
        ("unit", normalize),
    ],
)
def test_scalings_match_their_definitions_on_the_columns_that_occur(scale, oracle):
    rows = word_counts(40, 300)[0].toarray().astype(float)
    scaling, occurs = scaling_of(sparse(rows), scale), rows.any(axis=0)
    expected = oracle(rows)[:, occurs]
    assert 0 < occurs.sum() < 300
    np.testing.assert_allclose(scaling.apply(rows, 1).toarray(), expected)
    np.testing.assert_allclose(scaling.centre, expected.mean(axis=0))


def test_cells_keeps_the_genes_that_vary_most_for_their_level(monkeypatch):
    monkeypatch.setattr(sparse_scaling, "_VARIABLE_GENES", 40)
    random = np.random.default_rng(0)
    levels = np.tile(random.uniform(0.2, 3, 800), (400, 1))
    levels[:, :20] *= np.where(np.arange(400) % 4, 0.1, 3.7)[:, None]
    slots = scaling_of(sparse(random.poisson(levels)), "cells").slots
    assert (slots >= 0).sum() == 40
    assert (slots[:20] >= 0).all()


def test_absent_genes_neither_inflate_the_others_nor_count_as_zeros():
    counts = np.random.default_rng(0).poisson(np.linspace(20, 200, 60), (50, 60)).astype(float)
    counts[:10] *= np.linspace(0.5, 1.5, 60)
    scaling, order = scaling_of(sparse(counts), "cells"), np.r_[:30, [-1] * 30]
    scaling = replace(scaling, weights=np.ones(60))  # So that nothing is clipped.
    whole = scaling.apply(counts[10:], 1).toarray()
    partial = scaling.apply(in_order(sparse(counts[10:]), order), 1).toarray()
    assert np.abs(partial - whole)[:, :30].mean() < 0.1  # Uncorrected, it would be log(3.4).
    assert (partial[:, 30:] == scaling.means[30:]).all()


def test_rare_columns_share_slots_and_keep_their_products(monkeypatch):
    monkeypatch.setattr(sparse_scaling, "MOST_SLOTS", 512)
    rows = sparse(word_counts(200, 20_000)[0])
    scaled = scaling_of(rows, "unit").apply(rows, 1).toarray()
    exact = normalize(rows.toarray())
    assert scaled.shape[1] == 512 < exact.any(axis=0).sum()
    errors = scaled @ scaled.T - exact @ exact.T
    assert abs(errors.mean()) < 0.003
    assert errors.std() < 0.05


@pytest.mark.parametrize(("n_rows", "count", "tolerance"), [(30, None, 1e-6), (400, 3, 1e-3)])
def test_sparse_pca_is_scikit_learns(n_rows, count, tolerance):
    rows = sparse(normalize(word_counts(n_rows, 500)[0].astype(float)))
    blocks, oracle = [rows[:20], rows[20:]], PCA(count or n_rows - 1, svd_solver="full")
    found, _ = (
        sparse_components(blocks, rows.mean(axis=0), count, PASSES),
        oracle.fit(rows.toarray()),
    )
    np.testing.assert_allclose(found.variances, oracle.explained_variance_, rtol=10 * tolerance)
    np.testing.assert_allclose(np.abs(np.diag(oracle.components_ @ found.axes)), 1, atol=tolerance)


@pytest.mark.parametrize("width", [50, 70_000])
def test_a_digest_does_not_depend_on_the_holding(width):
    rows = np.zeros((5, width))
    rows[1, 3], rows[2, 4], rows[3, [3, 9]], rows[4] = 2, 2, [2, np.nan], 1
    held = scipy.sparse.coo_array(rows.astype(np.float32))
    # A stored zero, and a value in two parts.
    more = np.r_[held.data, 0, 1, -1], (np.r_[held.row, 0, 1, 1], np.r_[held.col, 7, 3, 3])
    digests = row_digests(rows)
    assert len(set(digests)) == 5
    assert (row_digests(sparse(scipy.sparse.coo_array(more, held.shape))) == digests).all()


@pytest.mark.parametrize("width", [200, 5000])
def test_either_holding_gives_one_model_which_takes_either(width):
    rows, labels = word_counts(160, width)
    models = [
        LLKNNClassifier().fit(own, labels[:120]) for own in (rows[:120], rows[:120].toarray())
    ]
    assert models[0].settings_ == models[1].settings_
    expected = models[0].decision_function(rows[120:])
    for model, samples in zip(models, (rows[120:].toarray(), rows[120:].tocsc()), strict=True):
        np.testing.assert_allclose(model.decision_function(samples), expected, atol=1e-3)
    assert models[0].score(rows[120:], labels[120:]) > 0.9


def test_naming_what_was_chosen_changes_nothing():
    rows, labels = word_counts(80, 5000)
    model = LLKNNClassifier(calibration_rows=0).fit(rows, labels)
    for name in ("scale", "power", "n_components", "lift"):
        named = LLKNNClassifier(calibration_rows=0, **{name: model.settings_[name]})
        assert named.fit(rows, labels).settings_ == model.settings_


def test_a_small_model_of_a_million_columns_learns_new_words():
    rows, labels = word_counts(150, 1_000_000, n_classes=3)
    old, new = np.flatnonzero(labels[:120] < 2), np.flatnonzero(labels[:120] == 2)
    model = LLKNNClassifier(scale="tfidf").fit(rows[old], labels[old])
    assert model.partial_fit(rows[new], labels[new]).score(rows[120:], labels[120:]) > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"scale": "robust"},
        {"scale": "tfidf", "reduce": "none"},
        {"scale": "tfidf", "project": 300},
        {"scale": "unit", "reduce": "mfa", "n_components": 3},
    ],
)
def test_every_kind_of_preprocessing_takes_sparse_rows(settings):
    rows, labels = word_counts(120, 5000)
    model = LLKNNClassifier(kernel="linear", power=1, calibration_rows=0, **settings)
    assert model.fit(rows[:90], labels[:90]).score(rows[90:], labels[90:]) > 0.8


def test_bad_sparse_input_is_refused_by_its_cause():
    rows, labels = word_counts(40, 5000)
    with pytest.raises(InputError, match="is for counts, but the rows hold -"):
        LLKNNClassifier(scale="cells").fit(-rows, labels)
    rows.data[rows.indptr[3]] = np.inf
    with pytest.raises(InputError, match=f"infinity at row 3, column {rows[[3]].indices[0]}"):
        LLKNNClassifier().fit(rows, labels)


def test_pixels_are_no_counts():
    counts = word_counts(50, 300)[0].toarray()
    assert are_counts(counts)
    assert not any(map(are_counts, [np.minimum(counts * 90, 255), counts / 3, counts + 1]))


def test_baselines_take_sparse_rows_or_say_why_not():
    rows, labels = word_counts(90, 100_000)
    training = TrainingSet.of_array(sparse(rows[:60]), labels[:60], 4)
    for name in ("knn", "logreg", "svm", "src"):
        found = fit_baseline(name, training, 0).label(sparse(rows[60:])).labels
        assert np.mean(found == labels[60:]) > 0.8, name
    with pytest.raises(InputError, match="boosting takes no sparse rows"):
        fit_baseline("boosting", training, 0)


def test_the_first_class_does_not_decide_whether_rows_are_sparse():
    random, labels = np.random.default_rng(0), np.arange(900) // 300
    rows = (random.random((900, 8000)) < np.array([0.05, 0.6, 0.6])[labels, None]).astype("f4")
    assert TrainingSet.of_array(rows[:300], labels[:300], 1).is_sparse
    assert not TrainingSet.of_array(rows, labels, 3).is_sparse


def test_rows_with_few_zeros_to_save_are_dense():
    rows = (np.random.default_rng(0).random((20, 4200)) < 0.3).astype("f4")
    assert not TrainingSet.of_array(rows, np.arange(20) % 2, 2).is_sparse
