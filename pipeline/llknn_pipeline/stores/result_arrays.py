"""The arrays that a run keeps for its test rows, each declared once.

The run store lays these out, the block task fills them, and the export reads them. So a new
export column is one more entry in `RESULT_ARRAYS`, like that of `neighbors`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from llknn.metrics import TOP, margins
from llknn.settings import RULES
from llknn_pipeline.form import Form
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.row_keys import keys_of_rows

if TYPE_CHECKING:  # They load the solvers, which reading a run does not need.
    from llknn.prediction import Prediction

ROW_KEY = "row_key"


@dataclass(frozen=True)
class RunContents:
    """What decides which arrays a run has."""

    has_truth: bool
    has_ids: bool
    ids_are_text: bool
    is_prediction: bool
    n_classes: int  # Of the training rows.
    has_probabilities: bool
    n_evidence: int


@dataclass(frozen=True)
class SolvedBlock:
    """All that a block task knows of its test rows."""

    predictions: "list[Prediction]"  # One for each of the unit's points.
    # From the model's class indices to the run's. Its last entry keeps -1 as it is.
    to_run_class: np.ndarray
    truth: np.ndarray | None
    seen: np.ndarray  # Whether each is a training row too.
    dataset: Dataset
    row_numbers: np.ndarray  # In that dataset.
    form: Form  # The model's.
    digests: np.ndarray  # Of their raw values.
    evidence: np.ndarray  # The places in the training data of the rows behind each label, or -1.

    def by_point(self, values_of: "Callable[[Prediction], np.ndarray]") -> np.ndarray:
        """(rows, points, ...)"""
        return np.stack([values_of(prediction) for prediction in self.predictions], axis=1)


@dataclass(frozen=True)
class ResultArray:
    name: str
    dtype: str
    axes: tuple[str, ...]
    compute: Callable[[SolvedBlock], np.ndarray]
    is_kept: Callable[[RunContents], bool] = lambda contents: True
    # As one of the last columns, with the first point's values. NaN gives an empty cell.
    is_exported: bool = False

    def shape(self, unit: Unit, contents: RunContents) -> tuple[int, ...]:
        sizes = {"row": unit.n_test, "point": len(unit.points), "rule": len(RULES)}
        sizes |= {"place": TOP, "key_part": 2}
        sizes |= {"training_class": contents.n_classes, "evidence_place": contents.n_evidence}
        return tuple(sizes[axis] for axis in self.axes)

    def dtype_in(self, contents: RunContents) -> str | type:
        return str if self.name == "id" and contents.ids_are_text else self.dtype


def _rule_labels(prediction: "Prediction") -> np.ndarray:
    return np.column_stack([prediction.verdicts[rule].labels for rule in RULES])


def _top_classes(prediction: "Prediction") -> np.ndarray:
    return prediction.chosen.ranking(TOP).places


def _top_probabilities(prediction: "Prediction") -> np.ndarray:
    ranking = prediction.chosen.ranking(TOP)
    if ranking.probabilities is None:
        return np.full(ranking.places.shape, np.nan)
    return ranking.probabilities


def _margins(prediction: "Prediction") -> np.ndarray:
    return margins(prediction.chosen.scores.toarray())


def _rule_margins(prediction: "Prediction") -> np.ndarray:
    return np.column_stack([margins(prediction.verdicts[rule].scores.toarray()) for rule in RULES])


RESULT_ARRAYS = (
    # Each rule's label. The export's `label` is the first of `top_class`.
    ResultArray(
        "label",
        "i4",
        ("row", "point", "rule"),
        lambda block: block.to_run_class[block.by_point(_rule_labels)],
    ),
    ResultArray("seen", "bool", ("row",), lambda block: block.seen),
    ResultArray(
        "gap",
        "f8",
        ("row", "point"),
        lambda block: block.by_point(lambda prediction: prediction.gap),
    ),
    ResultArray(
        "neighbors",
        "i4",
        ("row", "point"),
        lambda block: block.by_point(lambda prediction: prediction.n_neighbors),
        is_exported=True,
    ),
    ResultArray(
        "novelty",
        "f8",
        ("row", "point"),
        lambda block: block.by_point(lambda prediction: prediction.novelty),
        is_exported=True,
    ),
    ResultArray(
        "accepted",
        "bool",
        ("row", "point"),
        lambda block: block.by_point(lambda prediction: prediction.accepted),
        is_exported=True,
    ),
    ResultArray(
        "top_class",
        "i4",
        ("row", "point", "place"),
        lambda block: block.to_run_class[block.by_point(_top_classes)],
    ),
    ResultArray(
        "top_probability",
        "f4",
        ("row", "point", "place"),
        lambda block: block.by_point(_top_probabilities),
    ),
    ResultArray(
        "margin",
        "f8",
        ("row", "point"),
        lambda block: block.by_point(_margins),
        is_kept=lambda contents: contents.n_classes == 2,
        is_exported=True,
    ),
    ResultArray(
        "rule_margin",
        "f8",
        ("row", "point", "rule"),
        lambda block: block.by_point(_rule_margins),
        is_kept=lambda contents: contents.n_classes == 2 and contents.has_truth,
    ),
    ResultArray(
        "probabilities",
        "f4",
        ("row", "training_class"),
        lambda block: np.asarray(block.predictions[0].chosen.probabilities()),
        is_kept=lambda contents: contents.has_probabilities,
    ),
    ResultArray(
        "evidence",
        "i8",
        ("row", "evidence_place"),
        lambda block: block.evidence,
        is_kept=lambda contents: contents.n_evidence > 0,
    ),
    ResultArray(
        "truth",
        "i4",
        ("row",),
        lambda block: np.asarray(block.truth),
        is_kept=lambda contents: contents.has_truth,
    ),
    ResultArray(
        "id",
        "i8",
        ("row",),
        lambda block: block.dataset.ids(block.row_numbers),
        is_kept=lambda contents: contents.has_ids,
    ),
    ResultArray(
        ROW_KEY,
        "u8",
        ("row", "key_part"),
        lambda block: keys_of_rows(block.dataset, block.form, block.row_numbers, block.digests),
        is_kept=lambda contents: contents.is_prediction,
    ),
)
