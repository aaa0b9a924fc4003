import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import (
    average_precision_score,
    balanced_accuracy_score,
    confusion_matrix,
    f1_score,
    roc_auc_score,
)

from llknn import InputError, PerClassSplit
from llknn.metrics import RuleTally, Separation
from llknn.significance import corrected_t_test, mcnemar
from llknn.splits import stratified_folds

LABELS = np.repeat(["a", "b", "c"], [6, 10, 30])


def test_per_class_splits_cap_the_test_rows_and_differ_between_repeats():
    splits = list(PerClassSplit(4, max_test_per_class=5, repeats=3, seed=1).split(None, LABELS))
    for train, test in splits:
        assert np.unique(LABELS[train], return_counts=True)[1].tolist() == [4, 4, 4]
        assert np.unique(LABELS[test], return_counts=True)[1].tolist() == [2, 5, 5]
        assert not set(train) & set(test)
    assert len({tuple(train) for train, _ in splits}) == 3
    assert set(next(PerClassSplit(2, seed=1).split(None, LABELS))[0]) < set(splits[0][0])


def test_a_class_that_is_too_small_is_named():
    with pytest.raises(InputError, match="class a has only 6"):
        next(PerClassSplit(7).split(None, LABELS))


@given(st.lists(st.integers(0, 5), min_size=5, max_size=60), st.integers(2, 5), st.integers(0, 9))
def test_stratified_folds_test_each_row_once_and_balance_each_class(labels, n_folds, seed):
    labels = np.array(labels)
    folds = stratified_folds(labels, n_folds, seed)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(labels)))
    assert all(sorted([*train, *test]) == list(range(len(labels))) for train, test in folds)
    assert np.ptp([np.bincount(labels[test], minlength=6) for _, test in folds], axis=0).max() <= 1


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2), st.data())
def test_tallies_of_parts_add_up_to_scikit_learns_figures(pairs, data):
    truth, predicted = np.array(pairs).T
    cut = data.draw(st.integers(1, len(pairs) - 1))
    tally = RuleTally.count(truth[:cut], predicted[:cut]) + RuleTally.count(
        truth[cut:], predicted[cut:]
    )
    dense, rows = np.zeros((5, 5), int), np.array(tally.confusion)
    dense[rows[:, 0], rows[:, 1]] = rows[:, 2]
    assert (dense == confusion_matrix(truth, predicted, labels=range(5))).all()
    assert tally.mean_class_accuracy() == pytest.approx(balanced_accuracy_score(truth, predicted))
    assert tally.macro_f1() == pytest.approx(f1_score(truth, predicted, average="macro"))


def test_top_5_and_calibration_error_by_hand():
    truth, predicted = np.array([0, 1, 2, 0]), np.array([0, 0, 0, 0])
    leaders = np.array([[0, -1], [0, 1], [0, -1], [0, 2]])
    tally = RuleTally.count(truth, predicted, leaders, np.array([1.0, 0.5, 0.5, 0.96]))
    assert tally.top_accuracy() == 0.75
    assert tally.calibration_error() == pytest.approx((0.04 + 1.0) / 4)


def test_paired_tests_match_scipy():
    assert mcnemar(15, 4) == pytest.approx(scipy.stats.binomtest(4, 19).pvalue)
    assert mcnemar(0, 0) == 1
    differences = [0.01, 0.03, 0.02, -0.005]
    assert corrected_t_test(differences, 0) == pytest.approx(
        scipy.stats.ttest_1samp(differences, 0).pvalue
    )
    assert corrected_t_test(differences, 0.5) > corrected_t_test(differences, 0)


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3)), min_size=1))
def test_auc_and_average_precision_are_scikit_learns_with_ties(pairs):
    is_positive, scores = (np.array(column) for column in zip(*pairs, strict=True))
    found = Separation.of(is_positive, scores)
    if len(set(is_positive)) == 1:
        assert found is None
    else:
        oracles = roc_auc_score, average_precision_score
        assert found == pytest.approx([oracle(is_positive, scores) for oracle in oracles])
