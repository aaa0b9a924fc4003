"""A model's answers for held-out rows, and all that its points learn from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from llknn.acceptance import Acceptance, find_acceptance
from llknn.calibration import fit_calibration
from llknn.held_out import HeldOut
from llknn.model import FittedPoint, Model, is_balanced
from llknn.novelty import Familiarity, is_novel
from llknn.prediction import Prediction
from llknn.rules import Scores, winners
from llknn.search.shortlists import NO_ROW
from llknn.settings import Settings
from llknn.standing import find_standing
from llknn.training_rows import TrainingRows

_ERROR_RATE_PRECISION = 0.01
# Without this many rows outside the commonest class, a small error rate says little.
_FEWEST_UNCOMMON_ROWS = 30
_KNN_SIZES = (5, 15)


@dataclass(frozen=True)
class Judged:
    """Held-out rows, some of which may have been held out more than once."""

    labels: np.ndarray
    originals: np.ndarray  # Equal for the copies of one row.
    predictions: list[Prediction]  # One for each point.
    knn_answers: dict[int, np.ndarray]  # By k, beyond the nearest row that a prediction names.

    @classmethod
    def stack(cls, parts: Sequence["Judged"]) -> "Judged":
        by_point = zip(*(part.predictions for part in parts), strict=True)
        sizes = [k for k in _KNN_SIZES if all(k in part.knn_answers for part in parts)]
        return cls(
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.originals for part in parts]),
            [Prediction.stack(of_point) for of_point in by_point],
            {k: np.concatenate([part.knn_answers[k] for part in parts]) for k in sizes},
        )

    def distinct(self) -> "Judged":
        """Each row only as it was first held out."""
        first = np.unique(self.originals, return_index=True)[1]
        return Judged(
            self.labels[first],
            self.originals[first],
            [prediction.take(first) for prediction in self.predictions],
            {k: answers[first] for k, answers in self.knn_answers.items()},
        )


Judge = Callable[[HeldOut], Judged]


def knn_answers(
    model: Model, samples: np.ndarray, forbidden: np.ndarray | None
) -> dict[int, np.ndarray]:
    """Plain votes of the nearest rows, by their k. None where the search would be dear."""
    searches, n_rows = model.points[0].plan.searches, len(model.rows)
    if n_rows <= _KNN_SIZES[-1] or (not searches and TrainingRows.needs_index(n_rows)):
        return {}
    forbidden = np.full(len(samples), NO_ROW) if forbidden is None else forbidden.astype(np.int64)
    n_probes = searches[0].n_probes if searches else None
    nearest = model.rows.search(samples, np.array(_KNN_SIZES), forbidden, n_probes)

    def vote(k: int) -> np.ndarray:
        voters = nearest[:, :k].ravel()
        cells = np.arange(len(samples)).repeat(k), model.labels[voters]
        return winners(Scores(((voters != NO_ROW).astype(float), cells)))

    return {k: vote(k) for k in _KNN_SIZES}


def judge_until_known(
    held_outs: Iterable[HeldOut], judge: Judge, points: Sequence[Settings]
) -> list[Judged]:
    """Rows are held out until the error rate is known well enough."""
    parts: list[Judged] = []
    needs_all = any(map(is_balanced, points))  # Its rarest class decides, and has few rows here.
    for held_out in held_outs:
        parts.append(judge(held_out))
        if not needs_all and _error_rate_is_known(Judged.stack(parts)):
            break
    return parts


def _error_rate_is_known(judged: Judged) -> bool:
    truth = judged.labels
    most_errors = max(
        np.sum(verdict.labels != truth)
        for prediction in judged.predictions
        for verdict in prediction.verdicts.values()
    )
    standard_error = np.sqrt(most_errors + 1) / len(truth)
    n_uncommon = len(truth) - np.bincount(truth).max()
    return standard_error <= _ERROR_RATE_PRECISION and n_uncommon >= _FEWEST_UNCOMMON_ROWS


def taught(model: Model, shaping: Sequence[Judged], tested: Sequence[Judged]) -> list[FittedPoint]:
    """The model's points, with what held-out rows tell of them.

    The `shaping` rows fit the probabilities. A threshold on those is proven on the `tested` rows,
    which must be of other families, one of each.
    """
    if not shaping:
        return list(model.points)
    shaped, everything = Judged.stack(shaping), Judged.stack([*shaping, *tested]).distinct()
    n_distinct, commonest = len(np.unique(shaped.originals)), int(model.class_sizes.argmax())
    points = []
    for number, point in enumerate(model.points):
        balanced, prediction = is_balanced(point.settings), everything.predictions[number]
        calibrations = {
            rule: fit_calibration(verdict.scores, shaped.labels, n_distinct, is_balanced=balanced)
            for rule, verdict in shaped.predictions[number].verdicts.items()
        }
        standing = find_standing(
            everything.labels,
            prediction.chosen.labels,
            {1: prediction.nearest_label} | everything.knn_answers,
            commonest,
            is_balanced=balanced,
        )
        familiarity = Familiarity.of(prediction.cues)
        point = replace(
            point, calibrations=calibrations, standing=standing, familiarity=familiarity
        )
        points.append(replace(point, acceptance=acceptance_on(tested, point, number)))
    return points


def acceptance_on(tested: Sequence[Judged], point: FittedPoint, number: int) -> Acceptance | None:
    """For the point of this `number`, under the probabilities and the novelty that it has."""
    level, calibration = point.settings.min_precision, point.calibrations.get(point.settings.rule)
    if level is None or calibration is None or not tested:
        return None
    judged = Judged.stack(tested)
    prediction, familiarity = judged.predictions[number], point.familiarity
    novelty = familiarity.novelty(prediction.cues) if familiarity else np.zeros(len(judged.labels))
    confidence = calibration.confidence(prediction.chosen.scores)
    is_right = prediction.chosen.labels == judged.labels
    return find_acceptance(confidence, is_right, is_novel(novelty), level)
