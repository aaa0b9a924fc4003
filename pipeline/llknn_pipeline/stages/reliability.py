"""How far a model's answers can be relied on: by its held-out rows, and by a run's test rows."""

from collections.abc import Sequence

import numpy as np

from llknn.metrics import Tally, counts_above_thresholds
from llknn.model import FittedPoint
from llknn.novelty import is_novel
from llknn.standing import Standing
from llknn_pipeline.phrases import percent
from llknn_pipeline.results import (
    AcceptanceInfo,
    DriftInfo,
    HeldOutInfo,
    PrecisionCurve,
    Reliability,
)
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.run import Run

_CURVE_STEPS = 50


def reliability(point: FittedPoint) -> Reliability:
    """What a fit has learnt from its held-out rows."""
    return {
        "held_out": _held_out(point.standing) if point.standing else None,
        "acceptance": _acceptance(point),
        "warnings": warnings_of([point]),
    }


def _held_out(standing: Standing) -> HeldOutInfo:
    return {
        "n_rows": standing.n_rows,
        "accuracy": standing.accuracy,
        "majority_accuracy": standing.majority_accuracy,
        "knn_accuracy": standing.knn_accuracy,
        "near_chance": standing.is_near_chance,
        "behind_knn": standing.is_behind_knn,
    }


def _acceptance(point: FittedPoint) -> AcceptanceInfo | None:
    if (level := point.settings.min_precision) is None:
        return None
    found = point.acceptance
    return {
        "min_precision": level,
        "threshold": found.threshold if found else None,
        "reachable": found.reachable if found else 0.0,
        "n_rows": found.n_rows if found else 0,
        "accepted_share": found.accepted_share if found else 0.0,
    }


def warnings_of(fits: Sequence[FittedPoint]) -> list[str]:
    """For one point, as fitted on each split. Figures are those of the first fit at fault."""

    def where(at_fault: list[Standing]) -> str:
        which = f" (in {len(at_fault)} of {len(fits)} splits)" if len(fits) > 1 else ""
        return (
            f"{which}: it labels {percent(at_fault[0].accuracy, 1)} of held-out training rows right"
        )

    standings, warnings = [fit.standing for fit in fits if fit.standing], []
    if guessing := [each for each in standings if each.is_near_chance]:
        warnings.append(
            f"The model is near chance{where(guessing)}, and always answering the commonest class "
            f"{percent(guessing[0].majority_accuracy, 1)}. Check the labels and the features"
        )
    if behind := [each for each in standings if each.is_behind_knn]:
        warnings.append(
            f"The model is behind plain kNN{where(behind)}, and a vote of the {behind[0].knn_k} "
            f"nearest {percent(behind[0].knn_accuracy, 1)}. Try other settings, or --tune"
        )
    return warnings


def drift_of(point: FittedPoint, tally: Tally) -> DriftInfo | None:
    """None for a model that has no novelty, and where there are no rows."""
    if point.familiarity is None or not tally.n_rows:
        return None
    drift = point.familiarity.drift(tally.n_novel, tally.n_rows)
    return {
        "drifted": drift.has_drifted,
        "novel_share": tally.n_novel / tally.n_rows,
        "usual_share": drift.usual_share,
    }


def precision_curve(run: Run, ours: Sequence[tuple[Unit, int]]) -> PrecisionCurve | None:
    """Of a point, given its unit and its place there on each split. None without confidence."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([run.results(unit, name)[:, place] for unit, place in ours])

    confidence = joined("top_probability")[:, 0]
    if np.isnan(confidence).any():
        return None
    truth = np.concatenate([run.results(unit, "truth") for unit, _ in ours])
    # Novel rows are never accepted, so they come after all others.
    sureness = confidence.astype(np.float64) - 2 * is_novel(joined("novelty"))
    n_taken, n_right = counts_above_thresholds(joined("top_class")[:, 0] == truth, sureness)
    wanted = np.arange(1, _CURVE_STEPS + 1) * len(truth) / _CURVE_STEPS
    steps = np.unique(np.searchsorted(n_taken, wanted))
    return {
        "share": (n_taken[steps] / len(truth)).tolist(),
        "precision": (n_right[steps] / n_taken[steps]).tolist(),
    }
