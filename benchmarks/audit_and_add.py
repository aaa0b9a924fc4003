"""The label audit beside five-fold logistic regression, and `partial_fit` beside a refit."""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from llknn import LLKNNClassifier, PerClassSplit
from measure import hardware, print_table, timed
from real_data import read


def audit_precisions(features, labels, random):
    n_classes, flipped = labels.max() + 1, random.permutation(len(labels)) < len(labels) // 10
    noisy = np.where(
        flipped, (labels + random.integers(1, n_classes, len(labels))) % n_classes, labels
    )
    found = LLKNNClassifier(n_jobs=-1).fit(features, noisy).audit()
    theirs, rows = [], np.arange(len(labels))
    unit_rows = normalize(np.sqrt(features))
    # Logistic regression gets the best of three strengths and two scores, judged on the answers.
    for strength in (1, 10, 100):
        # A weight of C on every row is the same objective in each version of scikit-learn.
        chances = cross_val_predict(
            LogisticRegression(max_iter=300),
            unit_rows,
            noisy,
            method="predict_proba",
            params={"sample_weight": np.full(len(noisy), strength, unit_rows.dtype)},
        )
        own = chances[rows, noisy]
        chances[rows, noisy] = 0
        theirs += [average_precision_score(flipped, s) for s in (-own, chances.max(axis=1) - own)]
    return average_precision_score(flipped[found.id], found.suspicion), max(theirs)


def add_and_refit(features, labels, train, test, random):
    is_new = np.isin(labels, random.permutation(labels.max() + 1)[:10])
    old, new, test = train[~is_new[train]], train[is_new[train]], test[is_new[test]]
    grown = LLKNNClassifier().fit(features[old], labels[old])
    add_seconds, _ = timed(grown.partial_fit, features[new], labels[new])
    fit_seconds, refit = timed(LLKNNClassifier().fit, features[train], labels[train])
    scores = [100 * model.score(features[test], labels[test]) for model in (grown, refit)]
    return *scores, add_seconds, fit_seconds


def main(data):
    features, labels = read(data / "caltech101_resnet50.npz")
    random, rows = np.random.default_rng(7), []
    for train, test in PerClassSplit(30, 50, repeats=3, seed=7).split(features, labels):
        precisions = audit_precisions(features[train], labels[train], random)
        rows.append([*precisions, *add_and_refit(features, labels, train, test, random)])
    print(hardware(), "\n")
    header = ["audit AP", "logistic AP", "added %", "refit %", "add s", "refit s"]
    print_table(header, np.round([*rows, np.mean(rows, axis=0)], 3).tolist())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
