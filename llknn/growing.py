"""Adding rows to a fitted model, so that it stays as good and as honest as a new fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from llknn.calibrating import calibrated, with_thresholds_checked
from llknn.defaults import resolve_neighbors
from llknn.fitting import SETTLED_ROWS, fit_model
from llknn.held_out import NO_GROUP, leaving_out_is_honest
from llknn.model import FittedPoint, Model, Space
from llknn.raw_rows import RawRows, joined
from llknn.settings import ALL, Settings
from llknn.training_set import TrainingSet

# Work is done again once the rows have grown by these factors, so many small batches stay cheap.
_REFIT_GROWTH = 1.25
RECALIBRATION_GROWTH = 1.1
_FEWEST_ROWS_A_CATEGORY, _LEAST_SHARE_A_CATEGORY = 5, 1e-3  # For a new one to be worth a fit.


def _needs_refit(model: Model, raw_rows: RawRows) -> bool:
    """For a model that has kept its `raw_rows`, to which the new ones are joined."""
    n_fitted, encoding = model.origin.n_fitted, model.preprocessor.encoding
    # Rows of an unknown category lie between those of the known ones, and would mislead for all.
    n_unknown = encoding.count_commonest_unknown(raw_rows[n_fitted:]) if encoding else 0
    if n_unknown >= max(_FEWEST_ROWS_A_CATEGORY, _LEAST_SHARE_A_CATEGORY * len(raw_rows)):
        return True
    has_grown = len(raw_rows) >= _REFIT_GROWTH * n_fitted
    return n_fitted < SETTLED_ROWS and (has_grown or promises_precision(model.points))


def promises_precision(points: Sequence[FittedPoint]) -> bool:
    """Then any change of the rows calls for a new proof, however small it is."""
    return any(point.settings.min_precision is not None for point in points)


def grow_model(model: Model, old_labels: np.ndarray, added: TrainingSet) -> Model:
    """A new model with the `added` rows after the old ones.

    `old_labels` are the model's, in the numbering of the added rows' classes.
    """
    added, origin = added.with_digests(), model.origin
    labels = np.r_[old_labels, added.labels]
    digests = np.r_[model.digests, added.digests]
    groups = None
    if model.groups is not None or added.groups is not None:
        parts = (model.groups, len(old_labels)), (added.groups, len(added))
        groups = np.concatenate(
            [np.full(size, NO_GROUP, np.uint64) if part is None else part for part, size in parts]
        )
    if (old_rows := origin.raw_rows) is not None:
        raw_rows = joined([old_rows, added.load()])
        if origin.asked and _needs_refit(model, raw_rows):
            whole = replace(added.after(old_rows), labels=labels, digests=digests, groups=groups)
            return fit_model(whole, [origin.asked], model.device.name)
        origin = replace(origin, raw_rows=raw_rows)

    space = _extended(Space(model.preprocessor, model.rows_in_memory), added)
    grown = Model(
        space.preprocessor,
        space.rows,
        labels,
        added.n_classes,
        digests=digests,
        groups=groups,
        origin=origin,
        audit_space=model.audit_space and _extended(model.audit_space, added),
    ).on(model.device.name)
    is_stale = len(labels) >= RECALIBRATION_GROWTH * origin.n_calibrated or (
        groups is not None and model.groups is None
    )
    return with_true_calibration(grown, model.points, is_stale=is_stale)


def _extended(space: Space, added: TrainingSet) -> Space:
    rows = space.rows.extended(map(space.preprocessor.transform, added.blocks()))
    return Space(space.preprocessor, rows)


def _for_more_rows(settings: Settings, grown: Model) -> Settings:
    """Where `auto` chose all rows as they were few, it chooses again."""
    asked = grown.origin.asked
    if asked is None or settings.neighbors != ALL or settings.kernel == "linear":
        return settings
    neighbors = resolve_neighbors(asked, len(grown.rows), grown.n_classes, grown.device.name)
    return replace(settings, neighbors=neighbors)


def with_true_calibration(changed: Model, old: Sequence[FittedPoint], *, is_stale: bool) -> Model:
    """`changed` with the `old` points, calibrated again if that is called for and can be fair."""
    origin, n_rows = changed.origin, len(changed.rows)
    points = [_for_more_rows(each.settings, changed) for each in old]
    # Rows that came after the preprocessing was fitted can always stand in for new ones, but
    # they may be of a few classes only, so they must be many.
    is_honest = leaving_out_is_honest(points[0], origin.n_fitted, changed.rows.width)
    first = 0 if is_honest else origin.n_fitted
    has_enough = is_honest or n_rows >= _REFIT_GROWTH * origin.n_fitted
    is_stale |= promises_precision(old) or not old[0].calibrations or points[0] != old[0].settings
    if is_stale and has_enough:
        changed = replace(changed, origin=replace(origin, n_calibrated=n_rows))
        changed = calibrated(changed, points, np.arange(first, n_rows))
        if changed.points[0].calibrations:
            return changed
    as_before = [
        replace(before, settings=point.settings, plan=point.plan)
        for point, before in zip(changed.with_points(points).points, old, strict=True)
    ]
    changed = replace(changed, points=as_before)
    return with_thresholds_checked(changed) if promises_precision(old) else changed
