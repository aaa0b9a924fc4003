"""Which training rows are held out to calibrate a model, and to prove its `min_precision`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from llknn.acceptance import rows_wanted, stricter
from llknn.held_out import Families, HeldOut, hold_out
from llknn.judging import Judged, acceptance_on, judge_until_known, knn_answers, taught
from llknn.model import FittedPoint, Model
from llknn.parallel import batches
from llknn.prediction import Prediction
from llknn.settings import ALL, Settings

_FOLDS = 5
# Few families are divided into folds this many times, if a fit has no more than this many rows.
_DIVISIONS, _CHEAP_FIT_ROWS = 3, 4096
ROWS_A_PART, TESTED_ROWS_A_PART = 256, 8192
# At most this share of the families proves a precision. The others shape the probabilities.
_TESTED_SHARE = 0.8

# What each of some points makes of held-out rows.
PredictHeldOut = Callable[[HeldOut, Sequence[Settings]], list[Prediction]]


def calibrated(
    model: Model,
    points: Sequence[Settings],
    eligible: np.ndarray,
    predict_after_refit: PredictHeldOut | None = None,
) -> Model:
    """`model` with these `points`, calibrated on some of the rows at the `eligible` positions.

    `predict_after_refit` fits the preprocessing again without the rows that it judges. If it is
    not given, the model's own must be fair to the eligible rows. Rows are held out until the
    error rate is known well enough, and far more to prove a `min_precision`. Where none can be,
    the points have no probabilities and no novelty.
    """
    if any(settings.neighbors != ALL for settings in points):
        model.rows_in_memory.build_index()  # Once, for the folds too.
    # Points hold rows out together only if each would have held out the same ones alone.
    sharing: dict[tuple, list[Settings]] = {}
    for each in points:
        key = each.calibration_rows, each.min_precision, each.class_weight
        sharing.setdefault(key, []).append(each)
    fitted = {
        point.settings: point
        for own in sharing.values()
        for point in _taught_points(model, own, eligible, predict_after_refit)
    }
    return replace(model, points=[fitted[each] for each in points])


def _taught_points(
    model: Model,
    points: Sequence[Settings],
    eligible: np.ndarray,
    predict_after_refit: PredictHeldOut | None,
) -> Sequence[FittedPoint]:
    if not points[0].calibration_rows:
        return model.with_points(points).points
    families, needs_folds = model.families(), predict_after_refit is not None
    judge = partial(_judge, model, families, points, predict_after_refit)
    to_test, to_shape = reserve_for_test(families, eligible, points)
    held_outs = _rows_to_judge(model, families, points, to_shape, needs_folds)
    shaping = judge_until_known(held_outs, judge, points)
    tests = _rows_to_test(model, families, to_test, points[0].seed, needs_folds) if shaping else []
    tested = list(map(judge, tests))
    # Only now, so that a fold's Gram matrix and the model's own are never held together.
    return taught(model.with_points(points), shaping, tested)


def with_thresholds_checked(model: Model) -> Model:
    """For a model whose rows have changed, and whose preprocessing has seen most of them.

    Held out, those rows flatter it. So they may raise a threshold or void it, but never lower it.
    """
    points, families = [point.settings for point in model.points], model.families()
    to_test, _ = reserve_for_test(families, np.arange(len(model.rows)), points)
    tests = _rows_to_test(model, families, to_test, points[0].seed, needs_folds=False)
    tested = [_judge(model, families, points, None, held_out) for held_out in tests]
    checked = [
        replace(point, acceptance=stricter(point.acceptance, acceptance_on(tested, point, number)))
        for number, point in enumerate(model.points)
    ]
    return replace(model, points=checked)


def _judge(
    model: Model,
    families: Families,
    points: Sequence[Settings],
    predict_after_refit: PredictHeldOut | None,
    held_out: HeldOut,
) -> Judged:
    rows, forbidden = held_out.judged, held_out.forbidden
    labels, originals = model.labels[rows], families.original_of_row[rows]
    if predict_after_refit:  # In the model's own space, kNN would know these rows.
        return Judged(labels, originals, predict_after_refit(held_out, points), {})
    others, samples = model.without(held_out).with_points(points), model.rows.gather(rows)
    predictions = others.predict(samples, forbidden=forbidden)
    by_knn = knn_answers(others, samples, forbidden)
    return Judged(labels, originals, predictions, by_knn)


def count_to_test(points: Sequence[Settings]) -> int:
    """The rows that the points' `min_precision` asks for: none without one."""
    return max(rows_wanted(each.min_precision) if each.min_precision else 0 for each in points)


def reserve_for_test(
    families: Families, eligible: np.ndarray, points: Sequence[Settings]
) -> tuple[np.ndarray, np.ndarray]:
    """One `eligible` row of each of some random families, and those of the other families."""
    if not (count := count_to_test(points)):
        return eligible[:0], eligible
    random = np.random.default_rng(points[0].seed)
    shuffled = random.permutation(eligible)
    one_each = shuffled[np.unique(families.of_row[shuffled], return_index=True)[1]]
    tested = np.sort(random.permutation(one_each)[: min(count, int(_TESTED_SHARE * len(one_each)))])
    return tested, eligible[~np.isin(families.of_row[eligible], families.of_row[tested])]


def _rows_to_test(
    model: Model, families: Families, tested: np.ndarray, seed: int, needs_folds: bool
) -> Iterator[HeldOut]:
    """Even a row that can only come out wrong: it stands for new rows of classes as rare."""
    is_lone = families.is_alone & (not needs_folds)
    for part in batches(tested[is_lone[tested]], TESTED_ROWS_A_PART):
        yield HeldOut(part, withheld=None)
    if len(related := tested[~is_lone[tested]]):
        for fold in hold_out(model.labels, families, _FOLDS, seed, among=np.flatnonzero(~is_lone)):
            if len(judged := np.intersect1d(fold.judged, related)):
                yield replace(fold, judged=judged)


def _rows_to_judge(
    model: Model,
    families: Families,
    points: Sequence[Settings],
    eligible: np.ndarray,
    needs_folds: bool,
) -> Iterator[HeldOut]:
    count, seed = max(settings.calibration_rows for settings in points), points[0].seed
    is_usable = np.zeros(len(model.rows), bool)
    is_usable[eligible] = families.is_judgeable(model.labels)[eligible]
    lone = np.flatnonzero(is_usable & families.is_alone)
    if not needs_folds and families.are_mostly_alone and len(lone):
        for part in batches(np.random.default_rng(seed).permutation(lone)[:count], ROWS_A_PART):
            yield HeldOut(part, withheld=None)
    elif is_usable.any():
        yield from _parts_of_folds(model, families, is_usable, count, seed)


def _parts_of_folds(
    model: Model, families: Families, is_usable: np.ndarray, count: int, seed: int
) -> Iterator[HeldOut]:
    """Folds, of which only some distinct rows are judged: `count` in all."""
    # Rows of one family tell much the same. So where families are few, all of them are heard,
    # and where a fit is cheap, in several divisions.
    are_few = families.count < 2 * count and not families.are_mostly_alone
    n_divisions = _DIVISIONS if are_few and len(model.rows) <= _CHEAP_FIT_ROWS else 1
    folds = [
        fold
        for division in range(n_divisions)
        for fold in hold_out(model.labels, families, _FOLDS, seed + division)
    ]
    most_a_fold = math.ceil(count / len(folds)) if are_few else count
    random, n_wanted = np.random.default_rng(seed), count
    for fold in folds:
        usable = random.permutation(fold.judged[is_usable[fold.judged]])
        first_copies = np.unique(families.original_of_row[usable], return_index=True)[1]
        distinct = usable[np.sort(first_copies)]
        if len(judged := np.sort(distinct[: min(n_wanted, most_a_fold)])):
            yield replace(fold, judged=judged)
        n_wanted -= len(judged)
        # Another fit is worth its cost for a whole fold's rows, or with few families half of them.
        fewest_worth_a_fit = min(len(distinct), most_a_fold) / 2 if are_few else len(distinct)
        if n_wanted < fewest_worth_a_fit:
            return
