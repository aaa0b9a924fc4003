"""The recipe that turns images into features: choosing it, and following it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from llknn.errors import InputError
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.readers.images import embedding, pixels
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import Request
from llknn_pipeline.readers.source import Source, blaming

_DEFAULT_SIZE = (32, 32)


@dataclass(frozen=True)
class Described:
    """`faults` maps unreadable images to the cause; their features are zeros."""

    features: np.ndarray
    faults: dict[int, str]
    digests: list[int]


def choose_form(request: Request, source: Source) -> Form:
    """As the options say, or else as the training data was made."""
    options, like = request.options, request.like
    known = like.recipe if like else {}
    if name := options.embed or (None if options.image_size else known.get("embed")):
        network = embedding.load(
            name, known.get("revision") if name == known.get("embed") else None
        )
        # New images are pooled and scaled as the training images were.
        kept = {key: known.get(key) for key in ("pooling", "depth") if "embed" in known}
        form = Form(network.width, recipe=network.recipe | kept)
        request.notes.append(f"features: {name}, {form.recipe['pooling']}")
    else:
        if options.image_size:
            sides = list(map(int, options.image_size.split("x")))
            height, width = sides[0], sides[-1]
        elif like and not known:
            raise InputError(
                f"{source} holds images, but the training data did not; give the --image-size or "
                "--embed that its features were made with"
            )
        else:
            height, width = known.get("grey", _DEFAULT_SIZE)
        check_width(height * width, f"--image-size {height}x{width}")
        form = Form(height * width, image_shape=(height, width), recipe={"grey": [height, width]})
        request.notes.append(f"features: grey pixels, resized to {height}x{width}")
    if like:
        column_order(form, like, source.shown)
    return form


def describe(images: Sequence[Source], form: Form) -> Described:
    network = _network(form.recipe) if "embed" in form.recipe else None

    def prepare(content: bytes) -> Any:
        if network is None:
            return pixels.grey_pixels(content, form.recipe["grey"])
        by_used_bits = form.recipe.get("depth") == embedding.USED_BITS
        return network.prepare(pixels.decode(content, by_used_bits=by_used_bits))

    described = Described(np.zeros((len(images), form.width), np.float32), {}, [])
    for start in range(0, len(images), embedding.BATCH_SIZE):
        prepared = {}
        for row, image in enumerate(images[start : start + embedding.BATCH_SIZE], start):
            content = b""
            try:
                with blaming(image):
                    content = image.content()
                    prepared[row] = prepare(content)
            except InputError as error:
                described.faults[row] = str(error)
            described.digests.append(xxhash.xxh3_64_intdigest(content))
        if prepared:
            inputs = list(prepared.values())
            described.features[list(prepared)] = (
                network.embed(inputs, form.recipe["pooling"]) if network else inputs
            )
    return described


def file_digest(image: Source) -> int:
    """As `describe` gives it, at the cost of reading alone. That will report an unreadable file."""
    content = b""
    with suppress(InputError), blaming(image):
        content = image.content()
    return xxhash.xxh3_64_intdigest(content)


def _network(recipe: dict[str, Any]) -> embedding.Network:
    network = embedding.load(recipe["embed"], recipe["revision"])
    if network.recipe["checkpoint"] != recipe["checkpoint"]:
        raise InputError(f"a worker has other weights for the network {recipe['embed']}")
    return network


def thumbnail(folder: str, image_id: str, side: int = 96) -> Image.Image | None:
    """A small copy of one image of `Dataset.image_folder`; None if it is gone or unreadable."""
    try:
        with blaming(image_id):
            image = pixels.decode((Source.at(folder) / image_id).content())
    except InputError:
        return None
    image.thumbnail((side, side))
    return image
