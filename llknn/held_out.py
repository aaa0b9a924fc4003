"""Holding training rows out, for calibration, tuning, baselines, the audit and evaluation.

A held-out row stands in for a new one only if nothing gives it away. So the rows of one group are
held out together, as are copies of one row: such a set of rows is a *family*.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from llknn.errors import InputError
from llknn.settings import Settings, has_metric
from llknn.splits import Split, shuffled_by_class, splits_of_folds, stratified_folds

NO_GROUP = 0
# Where at least this share of the rows is alone in its family, those rows speak for all.
_LONE_SHARE = 0.8
_LARGEST_CHAIN_SHARE = 0.2
_FEW_DISTINCT_ROWS, _ROWS_A_DISTINCT_ROW = 32, 20
_FEWEST_MIXED_SETS, _MIXED_SHARE = 3, 0.25
_MANY_ROWS, _MANY_ROWS_A_COLUMN = 10_000, 100


class Families:
    """Which rows must be held out together."""

    def __init__(
        self, digests: np.ndarray, groups: np.ndarray | None, labels: np.ndarray | None = None
    ) -> None:
        """Without `labels`, identical rows are always taken for copies."""
        twins = np.unique(digests, return_inverse=True)[1]
        by_chance = labels is not None and _are_alike_by_chance(twins, labels)
        # A number that the copies of one row share.
        self.original_of_row = np.arange(len(twins)) if by_chance else twins
        self.of_row = _number_families(self.original_of_row, groups)
        sizes = np.bincount(self.of_row)
        self.count = int(np.count_nonzero(sizes))
        self.is_alone: np.ndarray = sizes[self.of_row] == 1

    @property
    def are_mostly_alone(self) -> bool:
        """Whether it is enough to leave out, one at a time, the rows that have no family."""
        return bool(self.is_alone.mean() >= _LONE_SHARE)

    def is_judgeable(self, labels: np.ndarray) -> np.ndarray:
        """Whether a row's class has rows outside its family. If not, it can only come out wrong."""
        return self.count_classmates(labels) > 0

    def count_classmates(self, labels: np.ndarray) -> np.ndarray:
        """For each row, the rows of its class that lie outside its family."""
        pairs = labels.astype(np.int64) * (self.of_row.max() + 1) + self.of_row
        _, pair_of, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        return np.bincount(labels)[labels] - pair_sizes[pair_of]


@dataclass(frozen=True)
class HeldOut:
    """Training rows to judge, by a model that has not used them."""

    judged: np.ndarray  # Their positions.
    # The rows that the model leaves out, these among them. With None it keeps all, and each
    # judged row is only forbidden in its own code, which needs no other model.
    withheld: np.ndarray | None

    def kept(self, n_rows: int) -> np.ndarray:
        """The positions of the rows that the model has."""
        return np.delete(np.arange(n_rows), [] if self.withheld is None else self.withheld)

    @property
    def forbidden(self) -> np.ndarray | None:
        return self.judged if self.withheld is None else None


def hold_out(
    labels: np.ndarray, families: Families, n_folds: int, seed: int, among: np.ndarray | None = None
) -> list[HeldOut]:
    """All rows, or those `among` these positions, in at most `n_folds` folds of whole families."""
    if families.count < 2:
        raise InputError(
            "the training rows are all of one group, so none can be held out to choose settings"
        )
    among = np.arange(len(labels)) if among is None else among
    family_of_row = families.of_row[among]
    n_folds = min(n_folds, len(np.unique(family_of_row)))
    folds = family_folds(labels[among], family_of_row, n_folds, seed)
    return [HeldOut(among[fold], withheld=among[fold]) for _, fold in folds]


def _are_alike_by_chance(twins: np.ndarray, labels: np.ndarray) -> bool:
    """As in a table of a few categories, where new rows will be identical to old ones too.

    Then there are few distinct rows, or identical rows often differ in their labels.
    """
    sizes = np.bincount(twins)
    if len(sizes) <= min(_FEW_DISTINCT_ROWS, len(twins) / _ROWS_A_DISTINCT_ROW):
        return True
    one_label = np.empty(len(sizes), labels.dtype)
    one_label[twins] = labels
    mixed = np.unique(twins[labels != one_label[twins]])
    are_many = len(mixed) >= max(_FEWEST_MIXED_SETS, _MIXED_SHARE * np.count_nonzero(sizes > 1))
    return bool(are_many and sizes[mixed].sum() > (1 - _LONE_SHARE) * len(twins))


def _number_families(twins: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A number for each row, shared by `twins` and by the rows of one group, and chains of those.

    Where many groups have a row in common, as blank or yes-no rows do, that is chance and no
    copying. Such chains would leave nothing to hold out, so the groups then stand by themselves.
    """
    if groups is None:
        return twins
    from scipy.sparse import coo_matrix, csgraph  # Slow to import, and seldom needed.

    grouped, n_twin_sets = np.flatnonzero(groups != NO_GROUP), twins.max() + 1
    unchained = twins.copy()
    unchained[grouped] = n_twin_sets + np.unique(groups[grouped], return_inverse=True)[1]
    size = unchained.max(initial=n_twin_sets) + 1
    links = coo_matrix(
        (np.ones(len(grouped), bool), (twins[grouped], unchained[grouped])), shape=(size, size)
    )
    chained = csgraph.connected_components(links, directed=False)[1][twins]
    largest_useful = max(_LARGEST_CHAIN_SHARE * len(twins), 2 * np.bincount(unchained).max())
    return chained if np.bincount(chained).max() <= largest_useful else unchained


def family_folds(
    labels: np.ndarray, family_of_row: np.ndarray, n_folds: int, seed: int
) -> list[Split]:
    """Folds that keep each family whole, and as far as that allows, each class in proportion."""
    _, first_rows, family_of, sizes = np.unique(
        family_of_row, return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) == len(labels):
        return stratified_folds(labels, n_folds, seed)
    if n_folds > len(sizes):
        raise InputError(
            f"{n_folds} folds need at least {n_folds} groups, not {len(sizes)}; identical rows "
            "count as one group"
        )
    # By the class of its first row, and within a class the largest first, each family goes to
    # the fold that has least of that class.
    order = shuffled_by_class(-sizes, np.random.default_rng(seed))
    order = order[np.argsort(labels[first_rows[order]], kind="stable")]
    fold_of_family = np.empty(len(sizes), np.int64)
    loads = [(0, 0, fold) for fold in range(n_folds)]  # Of this class, in all, and the fold.
    for members in np.split(order, np.flatnonzero(np.diff(labels[first_rows[order]])) + 1):
        loads = sorted((0, total, fold) for _, total, fold in loads)
        for family, size in zip(members.tolist(), sizes[members].tolist(), strict=True):
            of_class, total, fold = loads[0]
            fold_of_family[family] = fold
            heapq.heapreplace(loads, (of_class + size, total + size, fold))
    return splits_of_folds(fold_of_family[family_of], n_folds)


def leaving_out_is_honest(settings: Settings, n_rows: int, n_kept_columns: int) -> bool:
    """Whether the preprocessing treats its own training rows as it would unseen ones.

    It does not where it has seen their labels, nor where PCA has so few rows for each direction
    that every row has shaped some of them. Only among very many does one row's label not matter.
    """
    if settings.reduce == "mfa":
        return False
    if has_metric(settings) or settings.scale == "learnt":
        return n_rows >= max(_MANY_ROWS, _MANY_ROWS_A_COLUMN * n_kept_columns)
    rows_a_column = 20 if settings.whiten > 0.25 else 4
    return settings.reduce == "none" or n_rows >= rows_a_column * n_kept_columns
