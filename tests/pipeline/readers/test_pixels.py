import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from llknn_pipeline.readers import pixels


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
