"""Trying candidates on held-out rows of one sample, sharing all the work that they can.

PCA sees no labels, so one decomposition of the whole sample serves every fold. Whatever does see
them is fitted on each fold's own rows. Codes are rough, over a few nearest rows and on the CPU,
so a trial is cheap, and the choice is the same for every device.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
from cachetools import LRUCache, cachedmethod

from llknn.definitions import SettingValue
from llknn.errors import InputError
from llknn.held_out import Families, HeldOut, hold_out
from llknn.model import Model
from llknn.preprocessing.columns import ColumnEncoding
from llknn.preprocessing.fit import (
    learnt_directions,
    lift_for,
    pca_size,
    roughly_reduced,
    steps_before_pca,
)
from llknn.preprocessing.metric import ClassScatter
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.raw_rows import RawRows
from llknn.settings import ALL, Settings, coding_key, preprocessing_key
from llknn.solved import Solved
from llknn.splits import Split, stratified_sample
from llknn.training_rows import TrainingRows
from llknn.training_set import TrainingSet
from llknn.tuning.judge import Judge

_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 16_384, 1 << 24, 1000
# Of many small classes a sample takes some whole, and not one row of each.
_FEWEST_ROWS_A_CLASS = 10
_VALUES_A_NON_ZERO = 4  # By the time that products with them take.
_FOLDS = 5
_ROWS_A_PART = 400
CACHED_BYTES = 96 << 20  # Of reduced rows.
# Ranking candidates needs labels, not certified codes.
_NEIGHBORS, _TOL, _MAX_ITER = 128, 1e-2, 200


@dataclass(frozen=True)
class Part:
    """Some held-out rows of one fold."""

    fold: int
    rows: np.ndarray  # Their positions in the sample.


class Trials:
    def __init__(
        self,
        training: TrainingSet,
        most_judged: int,
        judge: Judge,
        folds: int | Sequence[Split] | None,
        seed: int,
        *,
        are_sparse: bool = False,
    ) -> None:
        """`folds` is a number of them, or splits of `training`. With those, all rows are judged.

        Where the candidates `are_sparse`, zeros take no room, and the sample may be larger.
        """
        self.judge, self._encoding = judge, ColumnEncoding.fit(training)
        size = sample_size(self._encoding.width, training.non_zeros_a_row if are_sparse else None)
        positions = _sampled_positions(training.labels, size, seed)
        sample = training.subset(positions)
        self._features, self.labels = sample.load(), sample.labels
        self._sample = TrainingSet.of_array(
            self._features, sample.labels, sample.n_classes, sample.groups, sample.categorical
        )
        self.families = replace(self._sample, digests=sample.digests).families()
        if isinstance(folds, Sequence):
            self._folds = _given_folds(folds, positions)
        else:
            self._folds = _own_folds(self.labels, self.families, folds or _FOLDS, seed)
        if folds is None:
            self.parts = _parts_of(self._folds, most_judged, seed)
        else:
            self.parts = [Part(number, fold.judged) for number, fold in enumerate(self._folds)]

        n_folds = len({part.fold for part in self.parts})
        self._lock = threading.Lock()
        self._marks: dict[tuple[Settings, int], np.ndarray] = {}
        self._reductions: LRUCache = LRUCache(CACHED_BYTES, getsizeof=attrgetter("nbytes"))
        self._scatters: LRUCache = LRUCache(n_folds)
        self._spaces: LRUCache = LRUCache(n_folds)
        self._solves: LRUCache = LRUCache(len(self.parts))

    def encoded_rows(self) -> RawRows:
        """Sparse rows have no categories, and keep their gaps."""
        is_dense = isinstance(self._features, np.ndarray)
        return self._encoding.apply(self._features) if is_dense else self._features

    @property
    def n_tried(self) -> int:
        return len({candidate for candidate, _ in self._marks})

    def marks(self, candidate: Settings, part: int) -> np.ndarray:
        """The judge's, for the rows of that part."""
        neighbors = (
            _NEIGHBORS if candidate.neighbors == ALL else min(candidate.neighbors, _NEIGHBORS)
        )
        rough = replace(
            candidate, neighbors=neighbors, solver="working-set", tol=_TOL, max_iter=_MAX_ITER
        )
        if (rough, part) not in self._marks:
            scores, rows = (
                self._solve(rough, part).scores(rough.rule, rough.top_k),
                self.parts[part].rows,
            )
            self._marks[rough, part] = self.judge.marks(
                scores, self._features[rows], self.labels[rows]
            )
        return self._marks[rough, part]

    @cachedmethod(
        attrgetter("_solves"),
        lambda _, own, part: (preprocessing_key(own), coding_key(own), own.class_weight, part),
        attrgetter("_lock"),
    )
    def _solve(self, candidate: Settings, part: int) -> Solved:
        model, rows = self._space(candidate, self.parts[part].fold)
        return model.solve(candidate, None, rows[self.parts[part].rows])

    @cachedmethod(
        attrgetter("_spaces"),
        lambda _, own, fold: (preprocessing_key(own), fold),
        attrgetter("_lock"),
    )
    def _space(self, candidate: Settings, fold: int) -> tuple[Model, np.ndarray]:
        """The model of the fold's own rows, and all rows of the sample in its space."""
        kept, reduced = self._kept(fold), self._reduced(candidate, fold)
        scatter = self._scatter(candidate, fold)
        directions = learnt_directions(scatter.rows, self.labels[kept], candidate, scatter)
        if directions is not None:
            reduced = reduced @ directions
        last_steps = Preprocessor(0, 1, unit_rows=False, lift=lift_for(reduced, candidate))
        rows, n_classes = last_steps.finish(reduced), self._sample.n_classes
        return Model(
            Preprocessor(0, 1, False), TrainingRows(rows[kept]), self.labels[kept], n_classes
        ), rows

    @cachedmethod(
        attrgetter("_scatters"), lambda _, own, fold: (_key_to_pca(own), fold), attrgetter("_lock")
    )
    def _scatter(self, candidate: Settings, fold: int) -> ClassScatter:
        kept = self._kept(fold)
        return ClassScatter(self._reduced(candidate, fold)[kept], self.labels[kept])

    @cachedmethod(
        attrgetter("_reductions"),
        lambda _, own, fold: (_key_to_pca(own), fold if own.scale == "learnt" else None),
        attrgetter("_lock"),
    )
    def _reduced(self, candidate: Settings, fold: int) -> np.ndarray:
        """All rows of the sample, after the scaling and PCA."""
        fitted_on = self._sample
        if candidate.scale == "learnt":
            fitted_on = fitted_on.subset(self._kept(fold))
        front = steps_before_pca(fitted_on, candidate, self._encoding)
        return roughly_reduced(self._sample, self._features, front, candidate)

    def _kept(self, fold: int) -> np.ndarray:
        return self._folds[fold].kept(len(self.labels))


def _key_to_pca(own: Settings) -> tuple[SettingValue, ...]:
    """Equal for candidates that agree up to PCA."""
    return own.shift, own.power, own.scale, own.project, own.reduce, pca_size(own), own.whiten


def sample_size(width: int, non_zeros: float | None) -> int:
    """`non_zeros` are those of a row that stays sparse."""
    row_values = width if non_zeros is None else _VALUES_A_NON_ZERO * non_zeros
    return int(np.clip(_MOST_VALUES // max(1, row_values), _FEWEST_ROWS, _MOST_ROWS))


def _sampled_positions(labels: np.ndarray, n_rows: int, seed: int) -> np.ndarray:
    if len(labels) <= n_rows:
        return np.arange(len(labels))
    sizes = np.bincount(labels)
    classes = np.random.default_rng(seed).permutation(len(sizes))
    is_taken = np.cumsum(np.minimum(sizes[classes], _FEWEST_ROWS_A_CLASS)) <= n_rows
    among = np.flatnonzero(np.isin(labels, classes[is_taken]))
    return among[stratified_sample(labels[among], n_rows, seed)]


def _own_folds(labels: np.ndarray, families: Families, n_folds: int, seed: int) -> list[HeldOut]:
    """A row whose class is all of its own family could only come out wrong, and is not judged."""
    if families.count < 2:
        return []
    is_judgeable = families.is_judgeable(labels)
    folds = hold_out(labels, families, n_folds, seed)
    folds = [replace(fold, judged=fold.judged[is_judgeable[fold.judged]]) for fold in folds]
    return [fold for fold in folds if len(fold.judged)]


def _given_folds(splits: Sequence[Split], positions: np.ndarray) -> list[HeldOut]:
    """Splits of all training rows, as folds of the sample at these `positions`."""
    folds = [
        HeldOut(
            np.flatnonzero(np.isin(positions, test)), np.flatnonzero(~np.isin(positions, train))
        )
        for train, test in splits
    ]
    usable = [fold for fold in folds if len(fold.judged) and len(fold.kept(len(positions)))]
    if not usable:
        raise InputError("cv gives no split with both training and test rows")
    return usable


def _parts_of(folds: list[HeldOut], most_judged: int, seed: int) -> list[Part]:
    """Fold after fold, until they have about `most_judged` rows."""
    parts, random = [], np.random.default_rng(seed)
    for number, fold in enumerate(folds):
        rows = random.permutation(fold.judged)[:most_judged]
        parts += [Part(number, own) for own in np.array_split(rows, -(-len(rows) // _ROWS_A_PART))]
        most_judged -= len(rows)
        if most_judged < len(rows) / 2:  # Too few to pay for another fold.
            break
    return parts
