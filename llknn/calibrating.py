"""Holding training rows out until they have calibrated a model's probabilities."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from llknn.calibration import Calibration, fit_calibration
from llknn.held_out import Families, HeldOut, hold_out
from llknn.model import Model
from llknn.parallel import batches
from llknn.prediction import Prediction
from llknn.settings import ALL, Settings

_FOLDS = 5
# Few families are divided into folds this many times, if a fit has no more than this many rows.
_DIVISIONS, _CHEAP_FIT_ROWS = 3, 4096
_ROWS_A_PART = 256
_ERROR_RATE_PRECISION = 0.01

# What each point makes of held-out rows.
PredictHeldOut = Callable[[HeldOut], list[Prediction]]


def calibrated(
    model: Model,
    points: Sequence[Settings],
    eligible: np.ndarray,
    predict_after_refit: PredictHeldOut | None = None,
) -> Model:
    """`model` with these `points`, calibrated on some of the rows at the `eligible` positions.

    `predict_after_refit` fits the preprocessing again without the rows that it judges. If it is
    not given, the model's own must be fair to the eligible rows. Rows are held out until the
    error rate is known well enough. Where none can be, the points have no probabilities.
    """

    def predict(held_out: HeldOut) -> list[Prediction]:
        judge = model.without(held_out).with_points(points)
        return judge.predict(model.rows.gather(held_out.judged), forbidden=held_out.forbidden)

    if any(settings.neighbors != ALL for settings in points):
        model.rows_in_memory.build_index()  # Once, for the folds too.
    calibrations = calibrate_on(
        _rows_to_judge(model, points, eligible, predict_after_refit is not None),
        predict_after_refit or predict,
        lambda rows: (model.labels[rows], model.digests[rows]),
    )
    # Only now, so that a fold's Gram matrix and the model's own are never held together.
    model = model.with_points(points)
    for point, own in zip(model.points, calibrations, strict=False):
        point.calibrations.update(own)
    return model


def calibrate_on(
    held_outs: Iterable[HeldOut],
    predict: PredictHeldOut,
    labels_and_digests: Callable[[np.ndarray], Iterable[np.ndarray]],
) -> list[dict[str, Calibration]]:
    """For each point, by rule. Empty if there is no row to judge."""
    judged, parts = np.empty(0, int), []
    predictions: list[Prediction] = []
    for held_out in held_outs:
        judged = np.r_[judged, held_out.judged]
        parts.append(predict(held_out))
        predictions = [Prediction.stack(of_point) for of_point in zip(*parts, strict=True)]
        labels, digests = labels_and_digests(judged)
        if _error_rate_is_known(predictions, labels):
            break
    return [
        {
            rule: fit_calibration(verdict.scores, labels, len(np.unique(digests)))
            for rule, verdict in prediction.verdicts.items()
        }
        for prediction in predictions
    ]


def _error_rate_is_known(predictions: list[Prediction], truth: np.ndarray) -> bool:
    most_errors = max(
        np.sum(verdict.labels != truth)
        for prediction in predictions
        for verdict in prediction.verdicts.values()
    )
    standard_error = np.sqrt(most_errors + 1) / len(truth)
    return standard_error <= _ERROR_RATE_PRECISION


def _rows_to_judge(
    model: Model, points: Sequence[Settings], eligible: np.ndarray, needs_folds: bool
) -> Iterator[HeldOut]:
    count, seed = max(settings.calibration_rows for settings in points), points[0].seed
    if not count:
        return
    families = model.families()
    is_usable = np.zeros(len(model.rows), bool)
    is_usable[eligible] = families.is_judgeable(model.labels)[eligible]
    lone = np.flatnonzero(is_usable & families.is_alone)
    if not needs_folds and families.are_mostly_alone and len(lone):
        for part in batches(np.random.default_rng(seed).permutation(lone)[:count], _ROWS_A_PART):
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
        distinct = usable[np.sort(np.unique(model.digests[usable], return_index=True)[1])]
        if len(judged := np.sort(distinct[: min(n_wanted, most_a_fold)])):
            yield replace(fold, judged=judged)
        n_wanted -= len(judged)
        # Another fit is worth its cost for a whole fold's rows, or with few families half of them.
        fewest_worth_a_fit = min(len(distinct), most_a_fold) / 2 if are_few else len(distinct)
        if n_wanted < fewest_worth_a_fit:
            return
