"""Reading image files for any extractor, and noting those that are bad."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xxhash

from llknn.errors import InputError
from llknn_pipeline.form import Form
from llknn_pipeline.readers.source import Source, blaming

_MEASURED_IMAGES = 15


@dataclass(frozen=True)
class Described:
    features: np.ndarray  # (images, width), with zeros for a bad image.
    faults: dict[int, str]  # What is wrong with each bad image, by its row.
    digests: list[int]  # Of each file's bytes.


def describe(images: Sequence[Source], form: Form) -> Described:
    """The features that `form.recipe` makes of these files."""
    assert form.recipe is not None
    extractor, batch_size = form.extractor(), form.recipe.images_per_batch
    described = Described(np.zeros((len(images), form.width), np.float32), {}, [])
    for start in range(0, len(images), batch_size):
        prepared = {}
        for row, image in enumerate(images[start : start + batch_size], start):
            content = b""
            try:
                with blaming(image):
                    content = image.content()
                    prepared[row] = extractor.prepare(content)
            except InputError as error:
                described.faults[row] = str(error)
            described.digests.append(content_digest(content))
        if prepared:
            described.features[list(prepared)] = extractor.extract(list(prepared.values()))
    return described


def content_digest(content: bytes) -> int:
    """What a store's `file_digests` hold of an image."""
    return xxhash.xxh3_64_intdigest(content)


def file_digest(image: Source) -> int:
    """The digest that `describe` gives, without decoding. It leaves faults for that to report."""
    content = b""
    with suppress(InputError), blaming(image):
        content = image.content()
    return content_digest(content)


def shapes_of_some(root: Source, paths: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The heights and widths of a few images from all over `paths`, but for any that are bad."""
    from llknn_pipeline.readers.images import pixels  # Importing a table must not load Pillow.

    for path in paths[:: max(1, len(paths) // _MEASURED_IMAGES)]:
        with suppress(InputError), blaming(root / path):
            image = pixels.decode((root / path).content())
            yield image.height, image.width
