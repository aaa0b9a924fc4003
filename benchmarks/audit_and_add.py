"""The label audit beside logistic regression and cleanlab, and `partial_fit` beside a refit.

python audit_and_add.py DATA [ranking] [flagging]. The second part needs `pip install cleanlab`.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from llknn import LLKNNClassifier, PerClassSplit
from measure import print_table, run_parts, timed
from real_data import read


def flip_a_tenth(labels, random):
    n_classes, flipped = labels.max() + 1, random.permutation(len(labels)) < len(labels) // 10
    others = (labels + random.integers(1, n_classes, len(labels))) % n_classes
    return flipped, np.where(flipped, others, labels)


def logistic_chances(rows, labels):
    """Five-fold probabilities at each of three strengths."""
    for strength in (1, 10, 100):
        # A weight of C on every row is the same objective in each version of scikit-learn.
        yield cross_val_predict(
            LogisticRegression(max_iter=300),
            rows,
            labels,
            method="predict_proba",
            params={"sample_weight": np.full(len(labels), strength, rows.dtype)},
        )


def audit_precisions(features, labels, random):
    flipped, noisy = flip_a_tenth(labels, random)
    found = LLKNNClassifier(n_jobs=-1).fit(features, noisy).audit()
    theirs, rows = [], np.arange(len(labels))
    unit_rows = normalize(np.sqrt(features))
    # Logistic regression gets the best of three strengths and two scores, judged on the answers.
    for chances in logistic_chances(unit_rows, noisy):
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


def ranking(data, scratch):
    """Caltech-101, 30 a class: ranking flipped labels, and adding ten classes."""
    features, labels = read(data / "caltech101_resnet50.npz")
    random, rows = np.random.default_rng(7), []
    for train, test in PerClassSplit(30, 50, repeats=3, seed=7).split(features, labels):
        precisions = audit_precisions(features[train], labels[train], random)
        rows.append([*precisions, *add_and_refit(features, labels, train, test, random)])
    header = ["audit AP", "logistic AP", "added %", "refit %", "add s", "refit s"]
    print_table(header, np.round([*rows, np.mean(rows, axis=0)], 3).tolist())


def flagging(data, scratch):
    """Banking77: the flagged rows, and the test accuracy after acting on them."""
    from cleanlab.filter import find_label_issues

    arrays = np.load(data / "banking77_minilm.npz")
    features, test = (arrays[name].astype(np.float32) for name in ("X_train", "X_test"))
    classes, labels = np.unique(arrays["y_train"], return_inverse=True)
    truth = np.searchsorted(classes, arrays["y_test"])

    def accuracy(rows, own_labels, settings):
        model = LLKNNClassifier(**settings, n_jobs=-1).fit(features[rows], own_labels)
        return round(100 * model.score(test, truth), 2)

    flipped, noisy = flip_a_tenth(labels, np.random.default_rng(7))
    on_noisy, on_clean = (LLKNNClassifier(n_jobs=-1).fit(features, y) for y in (noisy, labels))
    found, on_clean_found = on_noisy.audit(), on_clean.audit()
    mended = noisy.copy()
    mended[found.id[found.flagged]] = found.suggested[found.flagged]
    kept = np.sort(on_clean_found.id[~on_clean_found.flagged])
    # cleanlab gets the best of the three strengths, judged on the answers.
    theirs = max(
        f1_score(flipped, find_label_issues(noisy, chances, n_jobs=1))
        for chances in logistic_chances(features, noisy)
    )
    ours = f1_score(flipped[found.id], found.flagged)
    header = ["F1 of flagged", "F1 of cleanlab", "clean rows flagged"]
    print_table(header, [[round(ours, 3), round(theirs, 3), len(labels) - len(kept)]])
    # A fit on noisy labels chooses settings that resist them, so both ways are shown.
    every = slice(None)
    cases = [(every, labels), (every, noisy), (every, mended), (kept, labels[kept])]
    table = [
        [name, *(accuracy(*case, settings) for case in cases)]
        for name, settings in (("chosen in each fit", {}), ("the clean fit's", on_clean.settings_))
    ]
    print_table(["settings", "clean %", "flipped %", "relabelled %", "clean less flagged %"], table)


if __name__ == "__main__":
    run_parts([ranking, flagging])
