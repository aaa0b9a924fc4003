"""Folders of striped images, which gradients tell apart and pixels do not."""

import io

import numpy as np
from PIL import Image

ANGLES = {"level": 90, "slanted": 45, "upright": 0}


def stripes(angle, random, shape=(64, 64)):
    """With a random phase, brightness and contrast, and some noise."""
    down, across = np.indices(shape)
    along = across * np.cos(np.radians(angle)) + down * np.sin(np.radians(angle))
    wave = np.sin(along * random.uniform(0.6, 0.9) + random.uniform(0, 7))
    shades = random.uniform(90, 160) + random.uniform(30, 70) * wave + random.normal(0, 6, shape)
    return shades.clip(0, 255).astype(np.uint8)


def as_file(shades, kind="PNG"):
    content = io.BytesIO()
    Image.fromarray(shades).save(content, kind)
    return content.getvalue()


def save_textures(folder, count, seed=0, shape=(64, 64)):
    """`count` images of each class."""
    random = np.random.default_rng(seed)
    for name, angle in ANGLES.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            (folder / name / f"{number}.png").write_bytes(as_file(stripes(angle, random, shape)))
    return folder
