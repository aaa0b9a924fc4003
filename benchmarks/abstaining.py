"""Novelty and `min_precision`: whether the promise holds, what is caught, and what it costs.

python abstaining.py DATA [PART ...] [--splits N] [--rows N] [--repeats N]
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from llknn import LLKNNClassifier
from llknn.solved import Solved
from measure import hardware, print_table, timed
from real_data import FASHION, read


def texts(data, name):
    """Training rows and labels, then test rows and labels."""
    arrays = np.load(data / f"{name}_minilm.npz")
    train, test = (arrays[part].astype(np.float32) for part in ("X_train", "X_test"))
    return train, arrays["y_train"], test, arrays["y_test"]


def pooled(data, name):
    train, labels, test, truth = texts(data, name)
    return np.r_[train, test], np.r_[labels, truth]


def promise(options):
    """Random splits. The test rows are all others, so that their precision is near the true one."""
    sets = {
        "Banking77": (*pooled(options.data, "banking77"), 0.95),
        "Letter": (*read(options.data / "letter-recognition.csv"), 0.97),
        "USPS": (*read(options.data / "usps.h5"), 0.98),
    }
    table = []
    for name, (features, labels, level) in sets.items():
        n_short, shares, precisions = 0, [], []
        for seed in range(options.splits):
            order = np.random.default_rng(seed).permutation(len(labels))
            train, test = np.split(order, [options.rows])
            model = LLKNNClassifier(min_precision=level, seed=seed, n_jobs=-1)
            found = model.fit(features[train], labels[train])._predict(features[test])
            is_right = (model.classes_[found.chosen.labels] == labels[test])[found.accepted]
            shares.append(found.accepted.mean())
            if len(is_right):
                precisions.append(is_right.mean())
                n_short += is_right.mean() < level
        allowed = int(0.05 * options.splits)
        means = np.round([100 * np.mean(precisions or np.nan), 100 * np.mean(shares)], 2)
        table.append([name, level, options.splits, n_short, allowed, *means])
    header = ["set", "level", "splits", "short", "5% of splits", "precision %", "accepted %"]
    print_table(header, table)


def coverage(options):
    """Banking77's own split, at a min_precision of 0.98."""
    train, labels, test, truth = texts(options.data, "banking77")
    model = LLKNNClassifier(min_precision=0.98, n_jobs=-1).fit(train, labels)
    found = model._predict(test)
    is_right = model.classes_[found.chosen.labels] == truth
    shares = found.accepted.mean(), is_right[found.accepted].mean()
    print_table(["accepted %", "precision %"], [np.round(100 * np.array(shares), 2)])


def auroc(is_stranger, strangeness):
    return 100 * roc_auc_score(is_stranger, strangeness)


def out_of_scope(options):
    """CLINC150's test queries against its out-of-scope ones, of which the fit sees none."""
    train, labels, test, _ = texts(options.data, "clinc150")
    strangers = np.load(options.data / "clinc150_out_of_scope_minilm.npz")["X"].astype(np.float32)
    model = LLKNNClassifier(n_jobs=-1).fit(train, labels)
    novelty = model._predict(np.r_[test, strangers]).novelty
    is_stranger = np.arange(len(novelty)) >= len(test)
    caught = np.mean(novelty[is_stranger] > np.quantile(novelty[~is_stranger], 0.95))
    figures = np.round([auroc(is_stranger, novelty), 100 * caught], 2)
    print_table(["AUROC", "% caught at 5% false alarms"], [figures])


def against_baselines(features, labels, n_rows, random):
    """AUROCs for a fifth of the classes. Both baselines get the model's preprocessing."""
    classes = random.permutation(np.unique(labels))
    is_stranger = np.isin(labels, classes[: len(classes) // 5])
    order = random.permutation(len(labels))
    test, others = np.split(order, [min(len(order) // 3, n_rows)])
    train = others[~is_stranger[others]][: 4 * n_rows]
    model = LLKNNClassifier(n_jobs=-1).fit(features[train], labels[train])
    rows, samples = (model._model.preprocess(features[part]) for part in (train, test))
    # Logistic regression gets the better of two strengths, judged on the answers.
    fits = (LogisticRegression(C=C, max_iter=300).fit(rows, labels[train]) for C in (10, 100))
    return (
        auroc(is_stranger[test], model._predict(features[test]).novelty),
        auroc(is_stranger[test], -(samples @ rows.T).max(axis=1)),
        max(auroc(is_stranger[test], -fit.decision_function(samples).max(axis=1)) for fit in fits),
    )


def left_out(options):
    """AUROC for rows of classes that were left out of training."""
    sets = {
        "Banking77": pooled(options.data, "banking77"),
        "Caltech-101": read(options.data / "caltech101_resnet50.npz"),
        "Fashion-MNIST": read(FASHION),
    }
    means = {}
    for name, (features, labels) in sets.items():
        seeds = map(np.random.default_rng, range(100, 100 + options.repeats))
        found = [against_baselines(features, labels, options.rows, random) for random in seeds]
        means[name] = np.mean(found, axis=0)
    means["mean"] = np.mean(list(means.values()), axis=0)
    rows = [[name, *np.round(figures, 1)] for name, figures in means.items()]
    print_table(["set", "novelty", "nearest row", "largest logit"], rows)


def rare_class(options):
    """Mammography on five folds, with and without class weights."""
    features, labels = read(options.data / "mammography.csv.xz")
    folds, table = StratifiedKFold(5, shuffle=True, random_state=1), []
    for weight in (None, "balanced"):
        answers = cross_val_predict(
            LLKNNClassifier(class_weight=weight), features, labels, cv=folds
        )
        shares = np.mean(answers == labels), balanced_accuracy_score(labels, answers)
        table.append([weight, *np.round(100 * np.array(shares), 1)])
    print_table(["class_weight", "accuracy %", "mean class accuracy %"], table)


def cost(options):
    """Seconds to predict Banking77's test rows, with novelty and acceptance and without."""
    train, labels, test, _ = texts(options.data, "banking77")
    no_cues = property(lambda solved: np.zeros((len(solved.by_nearest_row), 3)))
    table = []
    for neighbors, step in ((512, 1), ("all", 4)):
        classifier = LLKNNClassifier(min_precision=0.9, neighbors=neighbors)
        model = classifier.fit(train[::step], labels[::step])._model
        point, rules = model.points[0], [model.points[0].settings.rule]
        settings = replace(point.settings, min_precision=None)
        plain = replace(model, points=[replace(point, settings=settings, familiarity=None)])
        with_both, without = [], []
        for _ in range(3 * options.repeats):
            with_both.append(timed(model.predict, test, are_raw=True, rules=rules)[0])
            with patch.object(Solved, "cues", no_cues):
                without.append(timed(plain.predict, test, are_raw=True, rules=rules)[0])
        added = 100 * (min(with_both) / min(without) - 1)
        table.append([neighbors, *np.round([min(with_both), min(without), added], 3)])
    print_table(["neighbors", "with", "without", "added %"], table)


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (promise, coverage, out_of_scope, left_out, rare_class, cost)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--splits", type=int, default=200, help="of each set, for promise")
    parser.add_argument("--rows", type=int, default=2000, help="training rows of such a split")
    parser.add_argument("--repeats", type=int, default=3, help="for left_out and cost")
    arguments = parser.parse_args()
    print(hardware(), "\n")
    for name in arguments.parts or parts:
        print(parts[name].__doc__, "\n")
        parts[name](arguments)
