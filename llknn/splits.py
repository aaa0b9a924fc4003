"""Ways to divide labelled rows into training and test rows. Each gives ascending row numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from llknn.definitions import Allowed
from llknn.errors import InputError

Split = tuple[np.ndarray, np.ndarray]


def shuffled_by_class(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    order = random.permutation(len(labels))
    return order[np.argsort(labels[order], kind="stable")]


def splits_of_folds(fold_of: np.ndarray, n_folds: int) -> list[Split]:
    return [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(n_folds)]


def stratified_folds(labels: np.ndarray, n_folds: int, seed: int) -> list[Split]:
    """Deal each class's rows round the folds. A class may have fewer rows than there are folds."""
    if n_folds > len(labels):
        raise InputError(f"{n_folds} folds need at least {n_folds} rows, not {len(labels)}")
    fold_of = np.empty(len(labels), np.int64)
    fold_of[shuffled_by_class(labels, np.random.default_rng(seed))] = (
        np.arange(len(labels)) % n_folds
    )
    return splits_of_folds(fold_of, n_folds)


def stratified_sample(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """At most `count` rows, with the classes in proportion."""
    order = shuffled_by_class(labels, np.random.default_rng(seed))
    if count < len(labels):
        order = order[((np.arange(count) + 0.5) * len(labels) / count).astype(np.int64)]
    return np.sort(order)


@dataclass(frozen=True)
class PerClassSplit:
    """The papers' splits, as a `cv` for scikit-learn: some random rows of each class train.

    With one seed, a smaller training set lies within a larger. Where `split` is given `groups`,
    training rows are drawn group by group, and only the other groups are tested.

    Parameters
    ----------
    train_per_class : int
        Training rows of each class. The other rows are tested.

    max_test_per_class : int or None, default=None
        Most test rows of each class.

    repeats : int, default=1
        How many times the rows are drawn.

    seed : int, default=0
        Fixes the draws.

    Examples
    --------
    >>> from llknn import PerClassSplit
    >>> train, test = next(PerClassSplit(2).split(None, ["a", "a", "a", "b", "b", "b"]))
    >>> len(train), len(test)
    (4, 2)
    """

    train_per_class: int
    max_test_per_class: int | None = None
    repeats: int = 1
    seed: int = 0

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of splits. The arguments are ignored."""
        return self.repeats

    def split(self, X: Any, y: Any, groups: Any = None) -> Iterator[Split]:
        """Ascending training and test row numbers, for each draw. `X` is ignored."""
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
        group_of = np.arange(len(labels))
        if groups is not None:
            group_of = np.unique(groups, return_inverse=True)[1]
        for repeat in range(Allowed(int, 1).check("repeats", self.repeats)):
            random = np.random.default_rng([self.seed, repeat])
            order = shuffled_by_class(labels, random)
            if groups is not None:  # All classes draw on the same groups first, to leave others.
                turn = random.permutation(group_of.max() + 1)[group_of]
                order = order[np.lexsort((turn[order], labels[order]))]
            train = order[place < n_train]
            others = order[~np.isin(group_of[order], group_of[train])]
            if not len(others):
                raise InputError(
                    f"{n_train} training rows a class leave no group untouched to test on; "
                    "use folds of whole groups"
                )
            other_place = np.arange(len(others)) - np.searchsorted(labels[others], labels[others])
            yield np.sort(train), np.sort(others[other_place < (cap or len(labels))])
