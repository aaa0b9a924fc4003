"""The test rows worth a look: confident mistakes, unsure answers, and copies of training rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from llknn.errors import InputError
from llknn.explanation import Evidence, explain
from llknn.model import Model
from llknn.partitioned.numbering import in_own_numbers
from llknn.training_set import row_digests
from llknn_pipeline.report.pictures import TrainingImages, picture_of_row
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Role, Run
from llknn_pipeline.stores.shown_texts import digests_of_texts, shortened, shown_texts

_CASES = 12
_COPIES = 10
_NEIGHBORS = 4
_CHARACTERS = 300  # Of a text.
# Each split's model must be loaded to explain its mistakes, so only the first few are searched.
_SPLITS_SEARCHED = 5


@dataclass(frozen=True)
class ShownNeighbor:
    id: object
    weight: float
    picture: str | None
    text: str


@dataclass(frozen=True)
class Side:
    """The predicted class of a case, or its rival: the true one, if known, and else the next."""

    label: str
    score: float
    neighbors: list[ShownNeighbor]


@dataclass(frozen=True)
class Case:
    id: object
    label: str | None  # The true one.
    predicted: str
    confidence: float
    picture: str | None
    text: str
    sides: list[Side]


@dataclass(frozen=True)
class Copy:
    """A test row, and the training row that is identical to it."""

    id: object
    label: str
    twin: object
    twin_label: str
    text: str


@dataclass(frozen=True)
class _Found:
    unit: Unit
    position: int  # Among the unit's test rows.
    confidence: float


class Examples:
    """Needs the run's data and models, and raises `InputError` if they are gone or changed."""

    def __init__(self, run: Run) -> None:
        self._run, self._units = run, run.units_of_first_point[:_SPLITS_SEARCHED]
        self._test = run.open_data("test")
        self._stores = {
            unit.number: ModelStore.open(run.locate(unit.model)) for unit in self._units
        }
        is_same_model = run.request.model in (None, self._stores[self._units[0].number].digest)
        if not (run.was_made_on(self._test) and is_same_model):
            raise InputError("the run's data or model has been replaced")
        self.n_splits = len(self._units)
        self._training_images = TrainingImages(self._stores[self._units[0].number])

    @cached_property
    def _training(self) -> Dataset | None:
        """A stored model keeps no raw rows, so only an evaluation has them."""
        return self._run.open_data("train") if self._run.request.train else None

    def mistakes(self) -> list[Case]:
        """The most confident first."""
        found = []
        for unit in self._units:
            predicted = self._run.results(unit, "top_class")[:, 0, 0]
            wrong = np.flatnonzero(predicted != self._run.results(unit, "truth"))
            confidence = np.nan_to_num(self._run.results(unit, "top_probability")[wrong, 0, 0])
            for at in np.argsort(-confidence, kind="stable")[:_CASES]:
                found.append(_Found(unit, int(wrong[at]), float(confidence[at])))
        found.sort(key=lambda each: -each.confidence)
        by_row: dict[int, _Found] = {}  # A row may be wrong in several splits.
        for each in found:
            by_row.setdefault(self._row_number(each.unit, each.position), each)
        # Unit by unit, so that each model is loaded once.
        chosen = sorted(list(by_row.values())[:_CASES], key=lambda each: each.unit.number)
        return sorted(map(self._explained, chosen), key=lambda mistake: -mistake.confidence)

    def doubts(self) -> list[Case]:
        """A prediction's least sure answers, for where there are no true labels."""
        unit = self._units[0]
        confidence = np.nan_to_num(self._run.results(unit, "top_probability")[:, 0, 0])
        least_sure = np.argsort(confidence, kind="stable")[:_CASES].tolist()
        return [self._explained(_Found(unit, at, float(confidence[at]))) for at in least_sure]

    def copies(self) -> list[Copy]:
        """The first test rows that are training rows too."""
        listed: list[Copy] = []
        for unit in self._units:
            stored = self._stores[unit.number]
            seen = np.flatnonzero(self._run.results(unit, "seen"))
            for position in seen[: _COPIES - len(listed)]:
                row, model = self._row_number(unit, position), stored.load()
                features = self._features(unit, row)
                nearest = model.predict(features, are_raw=True)[0].nearest
                twin = model.twins(row_digests(features), nearest)
                if (of_text := digests_of_texts(self._test, np.array([row]))) is not None:
                    twin = np.maximum(twin, model.twins(of_text, nearest))
                (name,), label = (
                    stored.ids_of(model.input_rows(twin)).tolist(),
                    model.labels[twin[0]],
                )
                # Beside a training id, it would give away a text that the model was to drop.
                may_show = self._training is not None or stored.holds_texts
                own, text = self._label(row), _text_of_row(self._test, row) if may_show else ""
                listed.append(Copy(self._id(row), own, name, stored.classes[label], text))
        return listed

    def _row_number(self, unit: Unit, position: int, role: Role = "test") -> int:
        return int(self._run.row_numbers(unit.split, role, slice(position, position + 1))[0])

    def _features(self, unit: Unit, row: int) -> np.ndarray:
        form = self._stores[unit.number].form
        return next(self._run.open_features(unit, "test").blocks_like(form, np.array([row])))

    def _id(self, row: int) -> object:
        return self._test.ids(slice(row, row + 1))[0]

    def _label(self, row: int) -> str:
        test = self._test
        return test.classes[test.labels(slice(row, row + 1))[0]] if test.has_labels else ""

    def _explained(self, found: _Found) -> Case:
        unit, stored = found.unit, self._stores[found.unit.number]
        model, row = stored.load(), self._row_number(unit, found.position)
        sample = model.preprocess(self._features(unit, row))
        (why,) = explain(in_own_numbers(model), sample, stored.classes, top=20)
        label = self._label(row) if self._run.has_results(unit, "truth") else None
        rivals = [evidence for evidence in why.classes[1:] if label in (None, evidence.label)]
        return Case(
            id=self._id(row),
            label=label,
            predicted=why.label,
            confidence=found.confidence,
            picture=picture_of_row(self._test, row),
            text=_text_of_row(self._test, row),
            sides=[self._side(unit, model, each) for each in why.classes[:1] + rivals[:1]],
        )

    def _side(self, unit: Unit, model: Model, evidence: Evidence) -> Side:
        """The evidence knows its neighbours by the model's own numbers."""
        neighbors, stored = [], self._stores[unit.number]
        for neighbor in evidence.neighbors[:_NEIGHBORS]:
            number = np.array([neighbor.id])
            (place,) = places = model.input_rows(number)
            (name,) = stored.ids_of(places).tolist()
            if self._training is None:
                picture = self._training_images.picture(str(name), model.rows.gather(number)[0])
                text = (
                    shortened(stored.texts_of(places)[0], _CHARACTERS) if stored.holds_texts else ""
                )
            else:
                row = self._row_number(unit, place, "train")
                picture, text = (
                    picture_of_row(self._training, row),
                    _text_of_row(self._training, row),
                )
            neighbors.append(ShownNeighbor(name, neighbor.coefficient, picture, text))
        return Side(evidence.label, evidence.score, neighbors)


def _text_of_row(dataset: Dataset, row: int) -> str:
    return shortened(shown_texts(dataset, np.array([row]))[0], _CHARACTERS)
