"""Why a sample got its label: the training rows that make up each leading class's score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from llknn.model import Model
from llknn.parallel import batches
from llknn.prediction import Prediction
from llknn.rules import NO_EVIDENCE
from llknn.search.shortlists import NO_ROW
from llknn.settings import for_rule

IdsOf = Callable[[np.ndarray], np.ndarray]  # From places in the training data.


@dataclass(frozen=True)
class Neighbor:
    id: Any  # The training row's id, or its row number.
    coefficient: float
    similarity: float  # The cosine to the sample, after preprocessing.
    contribution: float  # Its part of the class's score.


@dataclass(frozen=True)
class Evidence:
    label: Any
    score: float  # The sum of its neighbours' contributions.
    probability: float | None
    neighbors: list[Neighbor]  # By falling coefficient.


@dataclass(frozen=True)
class Explanation:
    label: Any
    rule: str
    gap: float
    by_nearest_row: bool  # The code had no positive entry.
    classes: list[Evidence]  # By falling score.


def explain(
    model: Model, samples: np.ndarray, classes: Sequence[Any], top: int, ids_of: IdsOf = np.asarray
) -> list[Explanation]:
    """Explain preprocessed `samples` by their `top` classes."""
    return [
        explanation
        for batch in batches(samples, model.batch_rows)
        for explanation in _explain_batch(model, batch, classes, top, ids_of)
    ]


def leading_rows(model: Model, prediction: Prediction, count: int) -> np.ndarray:
    """The rows behind each label of the model's first point, (samples, count).

    They are the label's rows with the largest positive coefficients within the cut-off, best
    first and padded with `NO_ROW`. The prediction's codes must be numbered as the model's rows.
    """
    assert prediction.codes is not None
    settings, codes = model.points[0].settings, prediction.codes.tocoo()
    supports = (codes.data > 0) & (model.labels[codes.col] == prediction.chosen.labels[codes.row])
    sample, row, value = codes.row[supports], codes.col[supports], codes.data[supports]
    best_first = np.lexsort((-value, sample))
    sample, row = sample[best_first], row[best_first]
    rank = np.arange(len(sample)) - np.searchsorted(sample, sample)
    is_shown = rank < min(count, for_rule(settings, settings.rule).top_k or count)
    rows = np.full((codes.shape[0], count), NO_ROW, np.int64)
    rows[sample[is_shown], rank[is_shown]] = row[is_shown]
    rows[prediction.by_nearest_row, 0] = prediction.nearest[prediction.by_nearest_row]
    return rows


def _explain_batch(
    model: Model, samples: np.ndarray, classes: Sequence[Any], top: int, ids_of: IdsOf
) -> Iterator[Explanation]:
    point = model.points[0]
    rule = point.settings.rule
    settings = for_rule(point.settings, rule)
    solved = model.solve(settings, point.plan, samples)
    prediction = Prediction.of({rule: solved}, point.settings, point.calibrations)
    ranking = prediction.chosen.ranking(min(top, model.n_classes))
    entries, contributions = solved.ranked, solved.terms(rule, settings.top_k)
    kept = np.flatnonzero(entries.kept(settings.top_k))
    bounds = np.searchsorted(entries.sample[kept], np.arange(len(samples) + 1))

    def neighbors(sample: int, label: int) -> list[Neighbor]:
        if prediction.by_nearest_row[sample]:
            numbers = solved.encoding.nearest[[sample]]
            coefficients, parts = [0.0], [NO_EVIDENCE]
        else:
            own = kept[bounds[sample] : bounds[sample + 1]]
            own = own[entries.label[own] == label]
            numbers = entries.row[own]
            coefficients, parts = entries.value[own].tolist(), contributions[own].tolist()
        cosines = (model.rows.gather(numbers) @ samples[sample]).tolist()
        ids = ids_of(model.input_rows(numbers)).tolist()
        return list(map(Neighbor, ids, coefficients, cosines, parts))

    def evidence(sample: int, place: int) -> Evidence:
        label, chances = ranking.classes[sample, place], ranking.probabilities
        return Evidence(
            label=classes[label],
            score=float(ranking.scores[sample, place]),
            probability=None if chances is None else float(chances[sample, place]),
            neighbors=neighbors(sample, label),
        )

    for sample, label in enumerate(prediction.chosen.labels):
        n_places = np.count_nonzero(ranking.classes[sample] >= 0)
        yield Explanation(
            label=classes[label],
            rule=rule,
            gap=float(prediction.gap[sample]),
            by_nearest_row=bool(prediction.by_nearest_row[sample]),
            classes=[evidence(sample, place) for place in range(n_places)],
        )
