"""What a model makes of some test rows, and how that passes from one task to another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import scipy.sparse

from llknn.explanation import leading_rows
from llknn.model import FittedPoint, Model
from llknn.partitioned.numbering import in_own_numbers
from llknn.prediction import Prediction, Verdict
from llknn.search.shortlists import NO_ROW
from llknn.settings import RULES
from llknn.training_set import row_digests
from llknn_pipeline.form import Form
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.request import Request
from llknn_pipeline.stores.shuffle import Piece, Shuffle

_CSR_PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class Answers:
    predictions: list[Prediction]  # One for each of the model's points.
    seen: np.ndarray  # Whether each is a training row too.
    digests: np.ndarray  # Of their raw values.
    evidence: np.ndarray  # (rows, as many as were asked for): places in the training data.

    def take(self, rows: np.ndarray) -> "Answers":
        predictions = [prediction.take(rows) for prediction in self.predictions]
        return Answers(predictions, self.seen[rows], self.digests[rows], self.evidence[rows])

    @classmethod
    def stack(cls, parts: Sequence["Answers"]) -> "Answers":
        by_point = zip(*(part.predictions for part in parts), strict=True)
        return cls(
            [Prediction.stack(own) for own in by_point],
            np.concatenate([part.seen for part in parts]),
            np.concatenate([part.digests for part in parts]),
            np.concatenate([part.evidence for part in parts]),
        )

    def as_arrays(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """For a `Shuffle`, with their `positions` among the test rows."""
        arrays = {"positions": positions, "seen": self.seen, "digests": self.digests}
        arrays["evidence"] = self.evidence
        for point, prediction in enumerate(self.predictions):
            scores = {rule: verdict.scores for rule, verdict in prediction.verdicts.items()}
            for name, values in (prediction.by_sample() | scores).items():
                if scipy.sparse.issparse(values):
                    arrays |= {f"{point}.{name}.{p}": getattr(values, p) for p in _CSR_PARTS}
                    arrays[f"{point}.{name}.shape"] = np.array(values.shape)
                else:
                    arrays[f"{point}.{name}"] = values
        return arrays

    @classmethod
    def of_arrays(
        cls, arrays: Mapping[str, np.ndarray], points: Sequence[FittedPoint]
    ) -> "Answers":
        def values(name: str) -> np.ndarray | scipy.sparse.csr_matrix | None:
            if f"{name}.shape" not in arrays:
                return arrays.get(name)
            parts = tuple(arrays[f"{name}.{part}"] for part in _CSR_PARTS)
            return scipy.sparse.csr_matrix(parts, tuple(arrays[f"{name}.shape"]))

        def prediction(number: int, point: FittedPoint) -> Prediction:
            own: dict = {
                field.name: values(f"{number}.{field.name}") for field in fields(Prediction)
            }
            verdicts = {
                rule: Verdict(values(f"{number}.{rule}"), point.calibrations.get(rule))
                for rule in RULES
            }
            own.update(rule=point.settings.rule, verdicts=verdicts)
            return Prediction(**own)

        predictions = [prediction(number, point) for number, point in enumerate(points)]
        return cls(predictions, arrays["seen"], arrays["digests"], arrays["evidence"])


@dataclass(frozen=True)
class Routed:
    """A block's answers, which other tasks have found."""

    shuffle: Shuffle
    pieces: list[Piece]
    seconds: float  # Its share of the time that that took.

    def collect(self, points: Sequence[FittedPoint]) -> Answers:
        """In input order."""
        parts: list[dict] = list(self.shuffle.read(self.pieces, dict))
        in_order = np.argsort(np.concatenate([part["positions"] for part in parts]))
        answers = Answers.stack([Answers.of_arrays(part, points) for part in parts])
        return answers.take(in_order)


def read_samples(
    dataset: Dataset, form: Form, row_numbers: np.ndarray, preprocess: Callable
) -> tuple[np.ndarray, np.ndarray]:
    """These rows in the model's space, and the digests of their raw values."""
    samples, digests = [], []
    for features in dataset.blocks_like(form, row_numbers):
        samples.append(preprocess(features))
        digests.append(row_digests(features))
    return np.concatenate(samples), np.concatenate(digests)


def answer(model: Model, samples: np.ndarray, digests: np.ndarray, request: Request) -> Answers:
    if request.evidence:
        predictions, evidence = _predict_with_evidence(model, samples, request)
    else:
        predictions = model.predict(samples, keep_codes=request.keep_codes)
        evidence = np.empty((len(samples), 0), np.int64)
    seen = model.twins(digests, predictions[0].nearest) >= 0
    return Answers(predictions, seen, digests, evidence)


def _predict_with_evidence(
    model: Model, samples: np.ndarray, request: Request
) -> tuple[list[Prediction], np.ndarray]:
    """From one solve. A stored model has one point."""
    (prediction,) = in_own_numbers(model).predict(samples, keep_codes=True)
    evidence = leading_rows(model, prediction, request.evidence)
    evidence[evidence != NO_ROW] = model.input_rows(evidence[evidence != NO_ROW])
    codes = prediction.codes if request.keep_codes else None
    if codes is not None:
        parts = codes.data, model.input_rows(codes.indices), codes.indptr
        codes = scipy.sparse.csr_matrix(parts, codes.shape).sorted_indices()
    return [replace(prediction, codes=codes)], evidence
