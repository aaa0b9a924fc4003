import numpy as np
import pytest
from sklearn.datasets import make_circles
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from llknn.baselines import fit_baseline, knn, svm
from llknn.categories import category_codes
from llknn.training_set import TrainingSet
from support.oracles import clustered


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("knn", 0.95, 1), ("svm", 0.95, 1), ("src", 0.9, 1), ("logreg", 0.3, 0.7)],
)
def test_baselines_choose_their_own_scaling_and_kernel(name, low, high):
    rows, labels = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    rows *= [1, 1000]
    baseline = fit_baseline(name, TrainingSet.of_array(rows[:200], labels[:200], 2), seed=0)
    assert low <= np.mean(baseline.label(rows[200:]).labels == labels[200:]) <= high


@pytest.mark.parametrize("name", ["knn", "logreg", "svm", "src", "boosting"])
def test_baselines_use_categories_and_bear_gaps(name):
    random = np.random.default_rng(0)
    town, size = random.integers(12, size=240), random.normal(size=240)
    labels = ((town % 2 == 0) | (size > 1.2)).astype(int)
    size[::17] = np.nan
    rows = np.c_[1000 * size, category_codes(map(str, town)), np.full(240, np.nan)]
    rows[-1, 1] = category_codes(["never seen"])[0]
    training = TrainingSet.of_array(rows[:160], labels[:160], 2, categorical=(1,))
    found = fit_baseline(name, training, seed=0).label(rows[160:])
    assert np.mean(found.labels == labels[160:]) > 0.88
    assert roc_auc_score(labels[160:], found.margins) > 0.9


def test_shared_work_gives_scikit_learns_own_answers():
    (rows, labels), (samples, _) = (clustered(90, 5, 2, seed, spread=2) for seed in (0, 1))
    rows, samples = rows / 4, samples / 4
    machines = [svm._Machine("linear", None, 1)]
    machines += [svm._Machine("rbf", 3, C) for C in (1, 1000, 10_000)]
    for each, label in zip(machines, svm._fit_each(rows, labels, machines), strict=True):
        own = SVC(kernel=each.kernel, gamma=each.gamma or 1, C=each.C).fit(rows, labels)
        np.testing.assert_allclose(
            label(samples).margins, own.decision_function(samples), atol=0.02
        )
    votes = [knn._Vote(3, "uniform"), knn._Vote(9, "distance")]
    for vote, label in zip(votes, knn._fit_each(rows, labels, votes), strict=True):
        own = KNeighborsClassifier(vote.k, weights=vote.weights).fit(rows, labels)
        np.testing.assert_allclose(label(samples).margins, own.predict_proba(samples) @ [-1, 1])
