import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

from llknn import InputError, general_knn, general_nearest_mean
from llknn.rules import leading_classes, mean_terms, rank_codes
from llknn.solvers import dictionary
from llknn.solvers.dictionary import Dictionary
from support.oracles import class_scores, clustered, cut_off


@given(
    st.integers(0, 10_000),
    st.sampled_from([None, 1, 2, 5]),
    st.floats(0, 1),
    st.sampled_from([None, 0.7]),
)
def test_scores_follow_the_dense_definition(seed, top_k, density, gamma):
    random = np.random.default_rng(seed)
    training, samples = random.normal(size=(18, 5)), random.normal(size=(3, 5))
    labels = np.r_[0:4, random.integers(4, size=14)]
    codes = random.normal(size=(3, 18)) * (random.random((3, 18)) < density)
    ranked = rank_codes(scipy.sparse.csr_matrix(codes), labels, np.bincount(labels))
    rows = Dictionary(training, gamma)
    votes = ranked.scores(ranked.value, top_k).toarray()
    gains = ranked.scores(mean_terms(ranked, rows, samples, top_k), top_k).toarray()
    for at, sample in enumerate(samples):
        sums, residuals = class_scores(training, labels, sample, codes[at], top_k, gamma)
        np.testing.assert_allclose(votes[at], sums, atol=1e-12)
        np.testing.assert_allclose(
            (1 if gamma else sample @ sample) - gains[at], residuals, atol=1e-9
        )


def test_the_kernel_residual_is_the_same_without_a_stored_gram(monkeypatch):
    training, labels = clustered(20, 3)
    ranked = rank_codes(
        scipy.sparse.csr_matrix(np.arange(40.0).reshape(2, 20)), labels, np.bincount(labels)
    )
    stored = mean_terms(ranked, Dictionary(training, 0.5), training[:2], None)
    monkeypatch.setattr(dictionary, "GRAM_BYTES", 0)
    np.testing.assert_allclose(
        mean_terms(ranked, Dictionary(training, 0.5), training[:2], None), stored
    )


def test_zeros_count_in_the_cut_off():
    labels = ["a", "a", "a", "b"]
    assert general_knn([[1.0, 0.0, -0.9, 0.5]], labels, top_k=2) == ["a"]
    assert general_knn([[1.0, 0.0, -0.9, 0.5]], labels, top_k=3) == ["b"]


def test_ties_go_to_the_first_class():
    assert general_knn([[0.5, 0.5, 0.1]], ["z", "b", "c"]) == ["b"]


def test_the_second_papers_example():
    assert general_knn([[0.6, 0.6, 0.0, 0.8]], [1, 1, 2, 2]) == [1]


def test_unit_weights_on_the_neighbours_give_knn():
    (training, labels), (samples, _) = (
        clustered(90, 4, spread=2),
        clustered(60, 4, seed=1, spread=2),
    )
    knn = KNeighborsClassifier(5).fit(training, labels)
    assert (general_knn(knn.kneighbors_graph(samples), labels) == knn.predict(samples)).all()


def test_inverse_class_sizes_give_the_nearest_mean():
    (training, labels), (samples, _) = (
        clustered(91, 4, spread=2),
        clustered(60, 4, seed=1, spread=2),
    )
    weights = np.tile(1 / np.bincount(labels)[labels], (60, 1))
    expected = NearestCentroid().fit(training, labels).predict(samples)
    assert (general_nearest_mean(weights, labels, training, samples) == expected).all()


def test_weights_of_another_shape_are_refused():
    with pytest.raises(InputError, match="3 columns"):
        general_knn(np.ones((1, 3)), [0, 1])
    with pytest.raises(InputError, match="do not fit"):
        general_nearest_mean(np.ones((1, 2)), [0, 1], np.eye(2), np.eye(2))


def test_leading_classes_leave_out_those_without_support():
    scores = scipy.sparse.csr_matrix([[0.2, 0, 0.7, -1], [0, 0, 0, 0], [0.3, 0.3, 0, 0]])
    classes, values = leading_classes(scores, 3)
    assert classes.tolist() == [[2, 0, -1], [-1, -1, -1], [0, 1, -1]]
    assert values[0].tolist() == [0.7, 0.2, 0]


@pytest.mark.parametrize("entries", [1, 7, 100])
def test_ranking_in_pieces_changes_nothing(monkeypatch, entries):
    random = np.random.default_rng(entries)
    dense = random.normal(size=(30, 25)) * (random.random((30, 25)) < random.random((30, 1)))
    dense[[0, 11, 12, 29]] = 0
    labels = np.arange(25) % 4
    monkeypatch.setattr("llknn.rules._CACHED_ENTRIES", entries)
    ranked = rank_codes(scipy.sparse.csr_matrix(dense), labels, np.bincount(labels))
    expected = [np.bincount(labels, cut_off(code, labels, 3)) for code in dense]
    np.testing.assert_allclose(ranked.scores(ranked.value, 3).toarray(), expected, atol=1e-12)
    assert ranked.has_positive().tolist() == (dense > 0).any(axis=1).tolist()
