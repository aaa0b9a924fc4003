"""Small pictures of rows that are images, as data URLs."""

import base64
import io
from contextlib import suppress
from functools import cached_property

import numpy as np
from PIL import Image

from llknn.errors import InputError
from llknn_pipeline.readers.images.pixels import thumbnail
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.store import read_manifest

_THUMBNAIL_SIDE = 96
# Between unit rows of one image. A network's features vary in their last bits.
_SAME_IMAGE_DISTANCE = 2e-3


def picture_of_row(dataset: Dataset, row: int) -> str | None:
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
    return _data_url(image) if image else None


class TrainingImages:
    """A stored model keeps no images, but it knows the folders that it was made from."""

    def __init__(self, stored: ModelStore) -> None:
        self._stored = stored

    def picture(self, image_id: str, row: np.ndarray) -> str | None:
        """Of the file with this id, if it still gives the `row` that the model holds."""
        for folder in self._folders:
            image = thumbnail(folder, image_id)
            if image and self._gives(Source.at(folder) / image_id, row):
                return _data_url(image)
        return None

    @cached_property
    def _folders(self) -> list[str]:
        folders = []
        recipe = self._stored.form.recipe
        for source in self._stored.sources if recipe and recipe.takes == "images" else []:
            with suppress(InputError), blaming(source):
                if Source.at(source).is_folder():
                    manifest = read_manifest(source)
                    folders.append(
                        manifest.image_folder if isinstance(manifest, DatasetManifest) else source
                    )
        return list(filter(None, folders))

    def _gives(self, file: Source, row: np.ndarray) -> bool:
        with suppress(InputError), blaming(file):
            extractor = self._stored.form.extractor()
            features = extractor.extract([extractor.prepare(file.content())])
            (found,) = self._stored.preprocessor.transform(features)
            return bool(np.linalg.norm(found - row) < _SAME_IMAGE_DISTANCE)
        return False


def _data_url(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
