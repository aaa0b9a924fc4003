"""Removing and relabelling a fitted model's training rows."""

from dataclasses import dataclass, replace

import numpy as np

from llknn.acceptance import stricter
from llknn.calibrating import calibrated
from llknn.errors import InputError
from llknn.fitting import SETTLED_ROWS, fit_model, require_classes
from llknn.growing import with_true_calibration
from llknn.model import Model, Space
from llknn.raw_rows import RawRows
from llknn.settings import ALL
from llknn.training_rows import TrainingRows
from llknn.training_set import TrainingSet


@dataclass(frozen=True)
class Edited:
    model: Model
    kept_rows: np.ndarray  # The old number of each of its rows.
    kept_classes: np.ndarray  # Each of its classes' index among the `labels` that were given.


def edit_model(model: Model, removed: np.ndarray, labels: np.ndarray) -> Edited:
    """A new model without the rows whose numbers are `removed`, calibrated again.

    `labels` has a class index for every old row, in any numbering, so classes may be new. Those
    that are left without rows vanish. Nothing of a removed row stays but its share in the fitted
    preprocessing, and in a calibration that this preprocessing forbids to repeat. A model that
    has kept its raw rows is fitted again if they are few, or if a category has lost its last row.
    """
    if not isinstance(model.rows, TrainingRows) or not len(model.digests):
        raise InputError("only a model that is held whole can be edited")
    is_kept = np.ones(len(model.rows), bool)
    is_kept[np.asarray(removed, np.int64)] = False
    kept = np.flatnonzero(is_kept)
    if not len(kept):
        raise InputError("this would remove every training row")
    classes, labels = np.unique(labels[kept], return_inverse=True)
    require_classes(labels)
    origin, digests = model.origin, model.digests[kept]
    groups = None if model.groups is None else model.groups[kept]
    raw_rows = None if origin.raw_rows is None else origin.raw_rows[kept]
    if raw_rows is not None and origin.asked and _needs_refit(model, raw_rows):
        categorical = encoding.categorical if (encoding := model.preprocessor.encoding) else ()
        training = TrainingSet.of_array(raw_rows, labels, len(classes), groups, categorical)
        refitted = fit_model(replace(training, digests=digests), [origin.asked], model.device.name)
        return Edited(refitted, kept, classes)

    space = _only(Space(model.preprocessor, model.rows), kept)
    audit_space = model.audit_space and _only(model.audit_space, kept)
    if audit_space and model.points[0].settings.neighbors != ALL:
        audit_space.rows.build_index()  # Else each process of an audit would.
    edited = Model(
        space.preprocessor,
        space.rows,
        labels,
        len(classes),
        digests=digests,
        groups=groups,
        origin=replace(origin, n_fitted=int(is_kept[: origin.n_fitted].sum()), raw_rows=raw_rows),
        audit_space=audit_space,
    ).on(model.device.name)
    edited = with_true_calibration(edited, model.points, is_stale=True)
    is_as_before = edited.points[0].standing is model.points[0].standing
    return Edited(_no_surer_than_now(edited) if is_as_before else edited, kept, classes)


def _needs_refit(model: Model, kept_raw_rows: RawRows) -> bool:
    """A category's code would tell of the removed rows that had it."""
    encoding = model.preprocessor.encoding
    has_lost_category = encoding is not None and encoding.has_unused_category(kept_raw_rows)
    return has_lost_category or model.origin.n_fitted < SETTLED_ROWS


def _no_surer_than_now(model: Model) -> Model:
    """For a model whose preprocessing has seen its labels, and which has kept its old figures.

    Its own rows flatter it. Where they still find it worse than before, their figures hold.
    """
    settings = [point.settings for point in model.points]
    measured, points = calibrated(model, settings, np.arange(len(model.rows))), []
    for old, new in zip(model.points, measured.points, strict=True):
        is_worse = old.standing and new.standing and new.standing.accuracy < old.standing.accuracy
        points.append(
            replace(new, acceptance=stricter(new.acceptance, old.acceptance)) if is_worse else old
        )
    return replace(model, points=points)


def _only(space: Space, kept: np.ndarray) -> Space:
    """Without the index, whose centres are means of rows that may now be gone."""
    return Space(space.preprocessor, TrainingRows(space.rows.gather(kept)))
