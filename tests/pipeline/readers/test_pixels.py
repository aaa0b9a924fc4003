import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from llknn_pipeline.features.grey import GreyPixels
from llknn_pipeline.readers.images import pixels


def decoded(image, kind="PNG", **settings):
    image.save(content := io.BytesIO(), kind, **settings)
    return np.asarray(pixels.decode(content.getvalue()).convert("L")).tolist()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_keep_their_shades(kind):
    image = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert decoded(image, kind) == [[0, 100, 255]]


@pytest.mark.parametrize("ink", [0, 255])
def test_a_logo_stands_out_from_transparency(ink):
    image = Image.fromarray(np.array([[[ink, ink, ink, 255], [ink, ink, ink, 0]]], np.uint8))
    assert decoded(image) == [[ink, 255 - ink]]


def test_exif_rotation():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert decoded(Image.fromarray(np.array([[1, 2]], np.uint8)), exif=exif) == [[1], [2]]


def test_too_many_pixels(monkeypatch):
    monkeypatch.setattr(pixels, "MAX_IMAGE_PIXELS", 99)
    with pytest.raises(ValueError, match="10 x 10 pixels"):
        decoded(Image.new("L", (10, 10)))


def saved_deep_colour(values):
    """Pillow cannot write 16-bit colour."""

    def chunk(name, content):
        body = name + content
        return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


@pytest.mark.parametrize("white", [255, 4095])
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "colour"])
def test_few_bits_in_a_deep_file_keep_every_shade(kind, white):
    shades = np.linspace(0, white, 256).astype(np.uint16).reshape(16, 16)
    if kind == "colour":
        content = saved_deep_colour(np.dstack([shades] * 3))
    else:
        Image.fromarray(shades).save(file := io.BytesIO(), kind)
        content = file.getvalue()
    np.testing.assert_allclose(GreyPixels((16, 16)).prepare(content), shades.ravel() / 257, 1e-5)
    assert np.asarray(pixels.decode(content).convert("L")).ravel().tolist() == list(range(256))


def test_a_format_that_this_pillow_lacks_hinders_no_other(monkeypatch):
    monkeypatch.setattr(pixels, "_FORMATS", ("UNBORN", "TIFF"))
    assert decoded(Image.new("L", (1, 1), 7), "TIFF") == [[7]]
