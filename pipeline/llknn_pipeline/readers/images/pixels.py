"""Decoding image files to pixels, as they look on screen."""

import io
import math
import re
import sys

import numpy as np
from PIL import Image, ImageFile, ImageOps, ImageStat

from llknn.errors import InputError
from llknn_pipeline.readers.limits import MAX_IMAGE_PIXELS
from llknn_pipeline.readers.source import Source, blaming

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "AVIF", "TIFF", "PPM", "JPEG2000")
_NEARLY_WHITE = 240
DEEP_WHITE = 65535
MOST_ASPECT = 16
# The depths at which cameras and scanners fill the low bits of a 16-bit file.
_USED_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))


def decode(
    content: bytes, *, by_used_bits: bool = True, least_side: int | None = None
) -> Image.Image:
    """An upright, opaque, 8-bit image, grey or RGB. A truncated file raises.

    With `by_used_bits`, a 16-bit file that uses only its low 12 bits is taken for a 12-bit one.
    A JPEG may be decoded at a fraction of its size, and far faster, down to a `least_side`.
    """
    image, deep = decode_with_depth(content, least_side)
    if deep is None:
        return image
    whites = _USED_WHITES if by_used_bits and image.mode != "F" else [DEEP_WHITE]
    white = next(white for white in whites if deep.max() <= white)
    return Image.fromarray(np.rint(deep * (255 / white)).astype(np.uint8))


def decode_grey(content: bytes, n_pixels: int) -> Image.Image:
    """In floating point, from 0 to 255, and not much larger than resizing to `n_pixels` needs."""
    image = decode(content, least_side=2 * math.isqrt(n_pixels)).convert("L")
    factor = math.isqrt(image.width * image.height // n_pixels) // 2
    return image.reduce(max(1, factor)).convert("F")


def shape_with(aspect: float, n_pixels: int) -> tuple[int, int]:
    """A height and width in about that ratio, unless it is extreme, and with about `n_pixels`."""
    aspect = min(max(aspect, 1 / MOST_ASPECT), MOST_ASPECT)
    return round(math.sqrt(n_pixels * aspect)), round(math.sqrt(n_pixels / aspect))


def thumbnail(folder: str, image_id: str, side: int = 96) -> Image.Image | None:
    """A small copy of one image of `Dataset.image_folder`; None if it is gone or unreadable."""
    try:
        with blaming(image_id):
            image = decode((Source.at(folder) / image_id).content())
    except InputError:
        return None
    image.thumbnail((side, side))
    return image


def decode_with_depth(
    content: bytes, least_side: int | None = None
) -> tuple[Image.Image, np.ndarray | None]:
    """The image and, if it has more than 8 bits, its values from 0 to 65,535."""
    image = _open(content)
    if least_side:
        image.draft(None, (least_side, least_side))
    has_deep_colour = any(_raw_mode(tile).startswith("RGB;16") for tile in image.tile)
    ImageOps.exif_transpose(image, in_place=True)
    if has_deep_colour and image.mode == "RGB":
        return image, 256 * np.asarray(image, np.float32) + _low_bytes(content)
    if image.mode.startswith(("I", "F")):
        values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else DEEP_WHITE
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values lie outside 0 to {white}")
        return image, values * np.float32(DEEP_WHITE / white)
    image.load()
    if image.has_transparency_data:
        return _opaque(image.convert("RGBA")), None
    return image if image.mode in ("L", "RGB") else image.convert("RGB"), None


def _open(content: bytes) -> ImageFile.ImageFile:
    Image.init()
    try:  # Which formats there are depends on Pillow's release and build.
        image = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    except Image.UnidentifiedImageError:
        raise ValueError("it is not an image") from None
    except Image.DecompressionBombError:  # Pillow's own limit, which by default is above ours.
        raise ValueError(f"it has too many pixels; the limit is {MAX_IMAGE_PIXELS:,}") from None
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise ValueError(
            f"it has {image.width} x {image.height} pixels; the limit is {MAX_IMAGE_PIXELS:,}"
        )
    return image


def _raw_mode(tile: tuple) -> str:
    return str(tile[3][0] if isinstance(tile[3], tuple) and tile[3] else tile[3])


def _low_bytes(content: bytes) -> np.ndarray:
    """Of 16-bit colour, Pillow keeps the high bytes. Told the other byte order, it keeps these."""
    image = _open(content)
    other_order = {"B": "L", "L": "B", "N": "L" if sys.byteorder == "big" else "B"}
    for at, tile in enumerate(image.tile):
        mode = re.sub("[BLN]$", lambda order: other_order[order[0]], _raw_mode(tile))
        arguments = (mode, *tile[3][1:]) if isinstance(tile[3], tuple) else mode
        image.tile[at] = tile._replace(args=arguments)
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image, np.float32)


def _opaque(image: Image.Image) -> Image.Image:
    """On white, unless the drawing itself is white."""
    alpha = image.getchannel("A")
    drawing = ImageStat.Stat(image.convert("L"), alpha)
    is_white = drawing.count[0] and drawing.extrema[0][0] >= _NEARLY_WHITE
    flat = Image.new("RGB", image.size, "black" if is_white else "white")
    flat.paste(image, mask=alpha)
    return flat
