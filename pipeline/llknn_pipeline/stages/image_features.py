"""Reading image files for any extractor, and noting those that are bad."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xxhash

from llknn.errors import InputError
from llknn_pipeline.form import Form
from llknn_pipeline.readers.source import Source, blaming

_BATCH_SIZE = 16  # The last bits of a network's features depend on it.


@dataclass(frozen=True)
class Described:
    features: np.ndarray  # (images, width), with zeros for a bad image.
    faults: dict[int, str]  # What is wrong with each bad image, by its row.
    digests: list[int]  # Of each file's bytes.


def describe(images: Sequence[Source], form: Form) -> Described:
    """The features that `form.recipe` makes of these files."""
    assert form.recipe is not None
    extractor = form.recipe.load()
    described = Described(np.zeros((len(images), form.width), np.float32), {}, [])
    for start in range(0, len(images), _BATCH_SIZE):
        prepared = {}
        for row, image in enumerate(images[start : start + _BATCH_SIZE], start):
            content = b""
            try:
                with blaming(image):
                    content = image.content()
                    prepared[row] = extractor.prepare(content)
            except InputError as error:
                described.faults[row] = str(error)
            described.digests.append(xxhash.xxh3_64_intdigest(content))
        if prepared:
            described.features[list(prepared)] = extractor.extract(list(prepared.values()))
    return described


def file_digest(image: Source) -> int:
    """The digest that `describe` gives, without decoding. It leaves faults for that to report."""
    content = b""
    with suppress(InputError), blaming(image):
        content = image.content()
    return xxhash.xxh3_64_intdigest(content)
