"""Fitting a model: its preprocessing, then a plan and a calibration for each of its points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from llknn.calibrating import calibrated
from llknn.errors import InputError
from llknn.held_out import HeldOut, leaving_out_is_honest
from llknn.model import Model, Origin, Space
from llknn.prediction import Prediction
from llknn.preprocessing.fit import complete, decompose, fit_preprocessor, pca_size
from llknn.settings import ALL, AskedSettings, Settings, has_metric
from llknn.training_rows import TrainingRows
from llknn.training_set import TrainingSet
from llknn.tuning.choosing import choose_settings

# A model fitted on fewer rows than this keeps them raw, up to this many values, since more rows
# would change its preprocessing and its `auto` settings. So does any whose categories may change.
SETTLED_ROWS = 2048
_MOST_RAW_VALUES = 1 << 24
_FEWEST_ROWS_FOR_FOLDS = 10
# With fewer, the learnt metric bends to a wrong label.
_ROWS_A_DIMENSION_TO_AUDIT = 20


def fit_model(
    training: TrainingSet, asked: Sequence[AskedSettings], device: str, *, is_kept: bool = True
) -> Model:
    """A model with a point for each of `asked`, which must agree in their preprocessing.

    One that `is_kept`, and not only tested, also holds what growing and auditing it will need.
    """
    require_classes(training.labels)
    training, n_rows = training.with_digests(), len(training)
    points = choose_settings(training, asked, device)
    space, audit_space = _fit_spaces(training, points[0], is_audited=is_kept)
    if audit_space and points[0].neighbors != ALL:
        audit_space.rows.build_index()  # Else each process of an audit would.
    row_values = training.non_zeros_a_row if training.is_sparse else training.width
    may_be_refitted = is_kept and (n_rows < SETTLED_ROWS or training.categorical)
    is_small = n_rows * row_values <= _MOST_RAW_VALUES
    raw_rows = training.load() if may_be_refitted and is_small else None
    model = Model(
        space.preprocessor,
        space.rows,
        training.labels,
        training.n_classes,
        digests=np.asarray(training.digests),
        groups=training.groups,
        origin=Origin(n_fitted=n_rows, n_calibrated=n_rows, asked=asked[0], raw_rows=raw_rows),
        audit_space=audit_space,
    ).on(device)

    def predict_after_refit(held_out: HeldOut, own: Sequence[Settings]) -> list[Prediction]:
        kept = training.subset(held_out.kept(n_rows))
        preprocessor, rows = fit_preprocessor(kept, points[0])
        others = Model(preprocessor, TrainingRows(rows), kept.labels, kept.n_classes).on(device)
        samples = training.subset(held_out.judged).load()
        return others.with_points(own).predict(samples, are_raw=True)

    is_honest = leaving_out_is_honest(points[0], n_rows, model.rows.width)
    needs_refit = not is_honest and n_rows >= _FEWEST_ROWS_FOR_FOLDS
    return calibrated(
        model, points, np.arange(n_rows), predict_after_refit if needs_refit else None
    )


def require_classes(labels: np.ndarray) -> None:
    if not len(labels) or labels.min() == labels.max():
        raise InputError("the training rows hold only 1 class; a classifier needs at least 2")


def _fit_spaces(
    training: TrainingSet, settings: Settings, *, is_audited: bool
) -> tuple[Space, Space | None]:
    """The model's space; and for an audit the same, less a step that would hide wrong labels."""
    decomposed = decompose(training, settings)

    def space_of(own: Settings) -> Space:
        preprocessor, rows = complete(training, own, *decomposed)
        return Space(preprocessor, TrainingRows(rows))

    space = space_of(settings)
    has_few_rows = len(training) < _ROWS_A_DIMENSION_TO_AUDIT * space.rows.width
    if not is_audited or not (settings.reduce == "mfa" or (has_metric(settings) and has_few_rows)):
        return space, None
    plain = replace(settings, within_ridge=None, between_power=0.0)
    return space, space_of(replace(plain, reduce="pca", n_components=pca_size(settings)))
