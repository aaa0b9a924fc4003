"""Ways to divide labelled rows into training and test rows. Each gives ascending row numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn.settings import Allowed

Split = tuple[np.ndarray, np.ndarray]


def _shuffled_by_class(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    order = random.permutation(len(labels))
    return order[np.argsort(labels[order], kind="stable")]


def _as_splits(fold_of: np.ndarray, n_folds: int) -> list[Split]:
    return [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(n_folds)]


def stratified_folds(labels: np.ndarray, n_folds: int, seed: int) -> list[Split]:
    """Deal each class's rows round the folds. A class may have fewer rows than there are folds."""
    if n_folds > len(labels):
        raise InputError(f"{n_folds} folds need at least {n_folds} rows, not {len(labels)}")
    fold_of = np.empty(len(labels), np.int64)
    fold_of[_shuffled_by_class(labels, np.random.default_rng(seed))] = (
        np.arange(len(labels)) % n_folds
    )
    return _as_splits(fold_of, n_folds)


def group_folds(groups: np.ndarray, n_folds: int, seed: int) -> list[Split]:
    """Folds of similar size that keep each group whole."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if n_folds > len(sizes):
        raise InputError(f"{n_folds} folds need at least {n_folds} groups, not {len(sizes)}")
    fold_of_group, load = np.empty(len(sizes), np.int64), np.zeros(n_folds, np.int64)
    for group in _shuffled_by_class(-sizes, np.random.default_rng(seed)):
        fold_of_group[group] = load.argmin()
        load[fold_of_group[group]] += sizes[group]
    return _as_splits(fold_of_group[group_of], n_folds)


def stratified_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """At most `count` rows, with the classes in proportion."""
    order = _shuffled_by_class(labels, np.random.default_rng(seed))
    if count < len(labels):
        order = order[((np.arange(count) + 0.5) * len(labels) / count).astype(np.int64)]
    return np.sort(order)


@dataclass(frozen=True)
class PerClassSplit:
    """`train_per_class` random rows of each class for training, and the others for testing.

    At most `max_test_per_class` rows of a class are tested. The draw is made `repeats` times.
    It serves as `cv` in scikit-learn. With one seed, a smaller training set lies within a larger.
    """

    train_per_class: int
    max_test_per_class: int | None = None
    repeats: int = 1
    seed: int = 0

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.repeats

    def split(self, X: Any, y: Any, groups: Any = None) -> Iterator[Split]:
        n_train = Allowed(int, 1).check("train_per_class", self.train_per_class)
        cap = Allowed(int, 1, words=(None,)).check("max_test_per_class", self.max_test_per_class)
        classes, labels, sizes = np.unique(y, return_inverse=True, return_counts=True)
        if sizes.min() < n_train:
            raise InputError(
                f"train_per_class is {n_train}, but class {classes[sizes.argmin()]} has only "
                f"{sizes.min()} rows"
            )
        if sizes.max() == n_train:
            raise InputError(f"train_per_class {n_train} leaves no rows to test")
        place = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        is_test = (place >= n_train) & (place < n_train + (cap or len(labels)))
        for repeat in range(Allowed(int, 1).check("repeats", self.repeats)):
            order = _shuffled_by_class(labels, np.random.default_rng([self.seed, repeat]))
            yield np.sort(order[place < n_train]), np.sort(order[is_test])
