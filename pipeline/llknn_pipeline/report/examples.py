"""The test rows worth a look: confident mistakes, and copies of training rows."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from llknn.errors import InputError
from llknn.explanation import Evidence, explain
from llknn.training_set import row_digests
from llknn_pipeline.readers.images.pixels import thumbnail
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Role, Run

_MISTAKES = 12
_COPIES = 10
_NEIGHBORS = 4
_THUMBNAIL_SIDE = 96
# Each split's model must be loaded to explain its mistakes, so only the first few are searched.
_SPLITS_SEARCHED = 5


@dataclass(frozen=True)
class ShownNeighbor:
    id: object
    weight: float
    picture: str | None


@dataclass(frozen=True)
class Side:
    """The predicted class of a mistake, or its true one."""

    label: str
    score: float
    neighbors: list[ShownNeighbor]


@dataclass(frozen=True)
class Mistake:
    id: object
    label: str
    predicted: str
    confidence: float
    picture: str | None
    sides: list[Side]


@dataclass(frozen=True)
class Copy:
    """A test row, and the training row that is identical to it."""

    id: object
    label: str
    twin: object
    twin_label: str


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

    @cached_property
    def _training(self) -> Dataset | None:
        """A stored model keeps no raw rows, so only an evaluation can picture them."""
        return self._run.open_data("train") if self._run.request.train else None

    def mistakes(self) -> list[Mistake]:
        found = []
        for unit in self._units:
            predicted = self._run.results(unit, "top_class")[:, 0, 0]
            wrong = np.flatnonzero(predicted != self._run.results(unit, "truth"))
            confidence = np.nan_to_num(self._run.results(unit, "top_probability")[wrong, 0, 0])
            for at in np.argsort(-confidence, kind="stable")[:_MISTAKES]:
                found.append(_Found(unit, int(wrong[at]), float(confidence[at])))
        found.sort(key=lambda each: -each.confidence)
        by_row: dict[int, _Found] = {}  # A row may be wrong in several splits.
        for each in found:
            by_row.setdefault(self._row_number(each.unit, each.position), each)
        # Unit by unit, so that each model is loaded once.
        chosen = sorted(list(by_row.values())[:_MISTAKES], key=lambda each: each.unit.number)
        return sorted(map(self._explained, chosen), key=lambda mistake: -mistake.confidence)

    def copies(self) -> list[Copy]:
        """The first test rows that are training rows too."""
        listed: list[Copy] = []
        for unit in self._units:
            stored = self._stores[unit.number]
            seen = np.flatnonzero(self._run.results(unit, "seen"))
            for position in seen[: _COPIES - len(listed)]:
                row, model = self._row_number(unit, position), stored.load()
                features = self._features(stored, row)
                nearest = model.predict(features, are_raw=True)[0].nearest
                twin = model.twins(row_digests(features), nearest)
                (name,), label = (
                    stored.ids_of(model.input_rows(twin)).tolist(),
                    model.labels[twin[0]],
                )
                listed.append(Copy(self._id(row), self._label(row), name, stored.classes[label]))
        return listed

    def _row_number(self, unit: Unit, position: int, role: Role = "test") -> int:
        return int(self._run.row_numbers(unit.split, role, slice(position, position + 1))[0])

    def _features(self, stored: ModelStore, row: int) -> np.ndarray:
        return next(self._test.blocks_like(stored.form, np.array([row])))

    def _id(self, row: int) -> object:
        return self._test.ids(slice(row, row + 1))[0]

    def _label(self, row: int) -> str:
        test = self._test
        return test.classes[test.labels(slice(row, row + 1))[0]] if test.has_labels else ""

    def _explained(self, found: _Found) -> Mistake:
        unit, stored = found.unit, self._stores[found.unit.number]
        model, row = stored.load(), self._row_number(unit, found.position)
        sample = model.preprocess(self._features(stored, row))
        (why,) = explain(model, sample, stored.classes, top=20)
        label = self._label(row)
        of_true_class = [evidence for evidence in why.classes[1:] if evidence.label == label]
        return Mistake(
            id=self._id(row),
            label=label,
            predicted=why.label,
            confidence=found.confidence,
            picture=_picture(self._test, row),
            sides=[self._side(unit, evidence) for evidence in why.classes[:1] + of_true_class],
        )

    def _side(self, unit: Unit, evidence: Evidence) -> Side:
        neighbors, stored = [], self._stores[unit.number]
        for neighbor in evidence.neighbors[:_NEIGHBORS]:
            picture = None
            if self._training is not None:
                picture = _picture(self._training, self._row_number(unit, neighbor.id, "train"))
            (name,) = stored.ids_of(np.array([neighbor.id])).tolist()
            neighbors.append(ShownNeighbor(name, neighbor.coefficient, picture))
        return Side(evidence.label, evidence.score, neighbors)


def _picture(dataset: Dataset, row: int) -> str | None:
    """A data URL of a small picture of the row, where the data is images."""
    at = slice(row, row + 1)
    image = dataset.image_folder and thumbnail(dataset.image_folder, str(dataset.ids(at)[0]))
    if not image and (shape := dataset.form.image_shape):
        pixels = dataset.features(at).reshape(shape).astype(np.float64)
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
        if pixels.ndim == 3:
            pixels = np.moveaxis(pixels, np.argmin(pixels.shape), -1)
            pixels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
        image = Image.fromarray(pixels)
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    if not image:
        return None
    content = io.BytesIO()
    image.save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
