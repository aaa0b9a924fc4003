"""Fitting a model, and extending one with more rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from llknn.calibration import fit_calibration
from llknn.defaults import resolve
from llknn.errors import InputError
from llknn.model import Decision, Head, Model
from llknn.parallel import batches
from llknn.preprocessing.preprocessor import fit_preprocessor
from llknn.rules import winners
from llknn.settings import Settings
from llknn.splits import stratified_folds
from llknn.training_set import TrainingSet, row_digests

_FOLDS = 5
_ROWS_A_PART = 256
_ERROR_RATE_PRECISION = 0.01


def fit_model(training: TrainingSet, variants: Sequence[Settings], device: str) -> Model:
    """A model with one head for each of `variants`, which share their preprocessing."""
    require_classes(training.labels)
    model = _fit_uncalibrated(training, resolve(variants, training), device)
    model.digests = np.concatenate([row_digests(block) for block in training.blocks()])
    if count := max(settings.calibration_rows for settings in variants):
        _calibrate(model, training, count)
    return model


def require_classes(labels: np.ndarray) -> None:
    if not len(labels) or labels.min() == labels.max():
        raise InputError("the training rows hold only 1 class; a classifier needs at least 2")


def extend_model(
    model: Model, blocks: Iterable[np.ndarray], labels: np.ndarray, n_classes: int
) -> Model:
    """A new model with `blocks` of rows added under the fitted preprocessing and calibration.

    `labels` are those of the old rows and then the new, as the classes may be renumbered.
    """
    added = [(model.preprocessor.transform(block), row_digests(block)) for block in blocks]
    rows, digests = map(np.concatenate, zip((model.rows, model.digests), *added, strict=True))
    extended = Model(model.preprocessor, rows, labels, n_classes, digests=digests)
    extended = extended.on(model.device.name)
    extended.heads = [
        replace(head, plan=extended.engine(head.settings).plan) for head in model.heads
    ]
    return extended


def leaving_out_is_honest(settings: Settings, n_rows: int, n_kept_columns: int) -> bool:
    """Whether a training row, coded by the others, stands in for an unseen one.

    It does not after MFA, which has seen its label, nor where PCA has so few rows for each
    direction that every row has shaped some of them.
    """
    if settings.reduce != "pca":
        return settings.reduce == "none"
    return n_rows >= n_kept_columns * (20 if float(settings.whiten) > 0.25 else 4)


def _fit_uncalibrated(training: TrainingSet, variants: Sequence[Settings], device: str) -> Model:
    preprocessor, rows = fit_preprocessor(training, variants[0])
    model = Model(preprocessor, rows, training.labels, training.n_classes).on(device)
    model.heads = [Head(settings, model.engine(settings).plan) for settings in variants]
    return model


def _calibrate(model: Model, training: TrainingSet, count: int) -> None:
    """Hold rows out until the error rate is known well enough, or `count` are used."""
    labels, parts = np.empty(0, int), []
    for held_out, decisions in _decide_held_out(model, training, count):
        labels = np.r_[labels, training.labels[held_out]]
        parts.append(decisions)
        stacked = [Decision.stack(head) for head in zip(*parts, strict=True)]
        errors = max(np.sum(winners(s) != labels) for d in stacked for s in d.scores.values())
        if np.sqrt(errors + 1) / len(labels) <= _ERROR_RATE_PRECISION:
            break
    model.heads = [
        replace(head, calibrations={r: fit_calibration(s, labels) for r, s in found.scores.items()})
        for head, found in zip(model.heads, stacked, strict=True)
    ]


def _decide_held_out(
    model: Model, training: TrainingSet, count: int
) -> Iterator[tuple[np.ndarray, list[Decision]]]:
    """Up to `count` training rows in parts, decided by a model that has not used them."""
    variants = [head.settings for head in model.heads]
    seed, n_rows = variants[0].seed, len(training)
    random = np.random.default_rng(seed)
    if leaving_out_is_honest(variants[0], *model.rows.shape) or n_rows < 2 * _FOLDS:
        for held_out in batches(random.permutation(n_rows)[:count], _ROWS_A_PART):
            yield held_out, model.decide(model.rows[held_out], forbidden=held_out)
        return
    for kept, fold in stratified_folds(training.labels, _FOLDS, seed):
        held_out = np.sort(random.permutation(fold)[:count])
        rest = _fit_uncalibrated(training.subset(kept), variants, model.device.name)
        yield held_out, rest.decide(rest.preprocessor.transform(training.subset(held_out).load()))
        count -= len(held_out)
        # Too few rows are left to be worth another fit.
        if count < len(fold):
            return
