"""A model whose rows are stored cell by cell, and held whole or through a cache.

Its rows are numbered as they are stored. What it hands out is numbered as the training data was.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np

from llknn import neighborhoods
from llknn.calibrating import ROWS_A_PART, TESTED_ROWS_A_PART, count_to_test, reserve_for_test
from llknn.held_out import Families, HeldOut
from llknn.judging import Judged, judge_until_known, knn_answers, taught
from llknn.model import FittedPoint, Model
from llknn.parallel import batches
from llknn.partitioned.cached_rows import CachedRows, kin_of
from llknn.partitioned.layout import DIGEST, GROUP, INPUT_ROW, LABEL
from llknn.search.recall import TrueNeighbors, choose_probes, distances_to, turns_of
from llknn.search.shortlists import NO_ROW
from llknn.settings import Settings
from llknn.solvers.plan import Plan

# Rows without clusters would need most cells for the usual recall, and each probe is a read.
MOST_PROBES = 64
_KEYS_A_PART = 1 << 18


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedModel(Model):
    """Through a cache, `labels` are right only for the rows that have been read."""

    sizes_of_classes: np.ndarray
    has_zero_row: bool
    keys: Callable[[np.ndarray], np.ndarray]  # Of the rows with these numbers.

    @property
    def class_sizes(self) -> np.ndarray:
        return self.sizes_of_classes

    def input_rows(self, numbers: np.ndarray) -> np.ndarray:
        return self.keys(numbers)[:, INPUT_ROW]

    def twins(self, digests: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """A sample's twin would be its nearest row, so no others are looked at."""
        return np.where(self.keys(nearest)[:, DIGEST] == digests.view(np.int64), nearest, NO_ROW)

    def knows_blanks(self, width: int) -> bool:
        return self.has_zero_row


def plan_points(
    rows: CachedRows, points: Sequence[Settings], samples: np.ndarray, truth: TrueNeighbors
) -> list[FittedPoint]:
    """`samples` are training rows, and `truth` their nearest ones."""
    layout = rows.layout
    turns = turns_of(
        layout.cells[layout.extents_of_rows(truth.row_numbers)], samples, layout.centres
    )

    def distances_found(count: int, n_probes: int) -> np.ndarray:
        distances = np.empty((len(samples), count))
        for group in rows.groups(samples, n_probes):
            own, nothing = samples[group], np.full(len(group), NO_ROW)
            found = rows.search(own, np.array([count]), nothing, n_probes)
            distances[group] = distances_to(own, *rows.window(found, np.float32))
        return distances

    @cache
    def plan_for(*counts: int) -> Plan:
        searches = choose_probes(list(counts), truth, turns, distances_found, MOST_PROBES)
        return Plan("working-set", use_gram=False, rho=1.0, searches=searches)

    return [FittedPoint(each, plan_for(*neighborhoods.search_counts(each))) for each in points]


def with_calibration(model: PartitionedModel) -> PartitionedModel:
    """On random rows, each without its family. Its rows must be `CachedRows`."""
    points = [point.settings for point in model.points]
    if not (n_shaping := max(each.calibration_rows for each in points)):
        return model
    count = min(n_shaping + count_to_test(points), len(model.rows))
    numbers = np.random.default_rng(points[0].seed).choice(len(model.rows), count, replace=False)
    keys = model.keys(numbers)
    labels, (digests, groups) = keys[:, LABEL], keys.view(np.uint64).T[[DIGEST, GROUP]]

    def judge(held_out: HeldOut) -> Judged:
        places = held_out.judged  # Among the `numbers`.
        samples, forbidden = model.rows.gather(numbers[places]), numbers[places]
        predictions = model.predict(samples, forbidden=forbidden)
        by_knn = knn_answers(model, samples, forbidden)
        return Judged(labels[places], digests[places], predictions, by_knn)

    def parts_of(places: np.ndarray, size: int) -> list[HeldOut]:
        return [HeldOut(part, withheld=None) for part in batches(places, size)]

    to_test, to_shape = reserve_for_test(Families(digests, groups), np.arange(count), points)
    to_shape = to_shape[:n_shaping]
    to_shape = to_shape[_has_strangers_in_class(model, keys[to_shape])]
    shaping = judge_until_known(parts_of(to_shape, ROWS_A_PART), judge, points)
    to_test = to_test[np.argsort(numbers[to_test])]  # Rows of one cell need the same reads.
    tested = list(map(judge, parts_of(to_test, TESTED_ROWS_A_PART)))
    return replace(model, points=taught(model, shaping, tested))


def _has_strangers_in_class(model: PartitionedModel, keys: np.ndarray) -> np.ndarray:
    """For the rows with these keys. One whose class is all of its family can only be wrong."""
    n_rows, own_kin, found = len(model.rows), kin_of(keys), np.zeros(len(keys), bool)
    starts = range(0, n_rows, _KEYS_A_PART)
    stored = (model.keys(np.arange(first, min(first + _KEYS_A_PART, n_rows))) for first in starts)
    for others in chain([keys], stored):  # Most often they vouch for each other.
        pending = np.flatnonzero(~found & (model.class_sizes[keys[:, LABEL]] > 1))
        if not len(pending):
            break
        kin = kin_of(others)
        for row in pending:
            found[row] = (
                (kin[others[:, LABEL] == keys[row, LABEL]] != own_kin[row]).all(axis=1).any()
            )
    return found
