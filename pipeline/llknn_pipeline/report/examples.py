"""The test rows worth a look: confident mistakes, and copies of training rows."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from llknn.errors import InputError
from llknn.explanation import Evidence, explain
from llknn.training_set import row_digests
from llknn_pipeline.readers.images.pixels import thumbnail
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Run, Unit

_MISTAKES = 12
_COPIES = 10
_NEIGHBORS = 4
_THUMBNAIL_SIDE = 96
# Each split's model must be loaded to explain its mistakes, so only the first few are searched.
_SPLITS_SEARCHED = 5


@dataclass(frozen=True)
class _Found:
    unit: Unit
    position: int  # Among the unit's test rows.
    confidence: float


class Examples:
    """Needs the run's data and models, and raises `InputError` if they are gone or changed."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._units = [unit for unit in run.units if unit.points[0] == 0][:_SPLITS_SEARCHED]
        self._test = Dataset.open(run.input("test"))
        self._stores = {
            unit.number: ModelStore.open(run.locate(unit.model)) for unit in self._units
        }
        is_same_model = run.request.get("model") in (
            None,
            self._stores[self._units[0].number].digest,
        )
        if self._test.digest != run.request["test"]["digest"] or not is_same_model:
            raise InputError("the run's data or model has been replaced")
        self.n_splits = len(self._units)

    @cached_property
    def _training(self) -> Dataset | None:
        """A stored model keeps no raw rows, so only an evaluation can picture them."""
        return Dataset.open(self._run.input("train")) if "train" in self._run.request else None

    def mistakes(self) -> list[dict[str, Any]]:
        found = []
        for unit in self._units:
            truth, leaders, chances = (
                self._run.store.read(f"results/{unit.number}/{name}")
                for name in ("truth", "top_class", "top_probability")
            )
            wrong = np.flatnonzero(leaders[:, 0, 0] != truth)
            confidence = np.nan_to_num(chances[wrong, 0, 0])
            for at in np.argsort(-confidence, kind="stable")[:_MISTAKES]:
                found.append(_Found(unit, int(wrong[at]), float(confidence[at])))
        found.sort(key=lambda each: -each.confidence)
        by_row: dict[int, _Found] = {}
        for each in found:
            by_row.setdefault(self._row(each.unit, each.position), each)
        chosen = sorted(list(by_row.values())[:_MISTAKES], key=lambda each: each.unit.number)
        return sorted(map(self._explained, chosen), key=lambda mistake: -mistake["confidence"])

    def copies(self) -> list[dict[str, Any]]:
        """The first test rows that are training rows too, each beside its twin."""
        listed: list[dict[str, Any]] = []
        for unit in self._units:
            stored = self._stores[unit.number]
            seen = np.flatnonzero(self._run.store.read(f"results/{unit.number}/seen"))
            for position in seen[: _COPIES - len(listed)]:
                row, model = self._row(unit, position), stored.load()
                twin = int(np.argmax(model.digests == row_digests(self._features(stored, row))[0]))
                listed.append(
                    self._test_row(row)
                    | {"twin": stored.ids[twin], "twin_label": stored.classes[model.labels[twin]]}
                )
        return listed

    def _row(self, unit: Unit, position: int) -> int:
        return int(self._run.rows(unit.split, "test", slice(position, position + 1))[0])

    def _features(self, stored: ModelStore, row: int) -> np.ndarray:
        return next(self._test.blocks_like(stored.form, np.array([row])))

    def _test_row(self, row: int) -> dict[str, Any]:
        at = slice(row, row + 1)
        label = self._test.classes[self._test.labels(at)[0]] if self._test.has_labels else ""
        return {"id": self._test.ids(at)[0], "label": label}

    def _explained(self, found: _Found) -> dict[str, Any]:
        unit, stored = found.unit, self._stores[found.unit.number]
        model, row = stored.load(), self._row(unit, found.position)
        sample = model.preprocessor.transform(self._features(stored, row))
        positions = range(len(model.rows))
        why = explain(model, model.heads[0], sample, stored.classes, positions, top=20)[0]
        facts = self._test_row(row)
        own = [evidence for evidence in why.classes[1:] if evidence.label == facts["label"]]
        return facts | {
            "predicted": why.label,
            "confidence": found.confidence,
            "picture": _picture(self._test, row),
            "sides": [self._side(unit, evidence) for evidence in why.classes[:1] + own],
        }

    def _side(self, unit: Unit, evidence: Evidence) -> dict[str, Any]:
        neighbors = []
        for neighbor in evidence.neighbors[:_NEIGHBORS]:
            picture = None
            if self._training is not None:
                row = self._run.rows(unit.split, "train", slice(neighbor.id, neighbor.id + 1))[0]
                picture = _picture(self._training, int(row))
            name = self._stores[unit.number].ids[neighbor.id]
            neighbors.append({"id": name, "weight": neighbor.coefficient, "picture": picture})
        return {"label": evidence.label, "score": evidence.score, "neighbors": neighbors}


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
