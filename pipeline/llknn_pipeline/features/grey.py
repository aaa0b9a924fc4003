"""Resized grey pixels as features."""

from typing import Self

import numpy as np
from PIL import Image

from llknn_pipeline.features.extractor import Recipe
from llknn_pipeline.readers.images import pixels
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.options import ReadOptions

_DEFAULT_SIZE = (32, 32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class GreyPixels(Recipe, frozen=True):
    """Values from 0 to 255, row by row. With nothing to load, it is its own extractor."""

    key = "grey"
    is_default = True
    takes_image_size = True

    grey: tuple[int, int]  # Height and width.

    @classmethod
    def is_asked_for(cls, options: ReadOptions) -> bool:
        return options.extract == "pixels"

    @classmethod
    def choose(cls, options: ReadOptions, trained: Self | None) -> Self:
        height, width = options.image_shape or (trained.grey if trained else _DEFAULT_SIZE)
        check_width(height * width, f"--image-size {height}x{width}")
        return cls((height, width))

    def describe(self, options: ReadOptions) -> str:
        height, width = self.grey
        return f"grey pixels, resized to {height}x{width}"

    def load(self) -> Self:
        return self

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.grey

    @property
    def width(self) -> int:
        return self.grey[0] * self.grey[1]

    def prepare(self, content: bytes) -> np.ndarray:
        image, deep = pixels.decode_with_depth(content)
        if deep is None:
            grey = image.convert("L")
        else:  # An image of more than 8 bits keeps its shades as fractions.
            shades = deep if deep.ndim == 2 else deep @ _LUMA
            grey = Image.fromarray(shades * np.float32(255 / pixels.DEEP_WHITE))
        height, width = self.grey
        resized = np.asarray(grey.resize((width, height), Image.Resampling.BICUBIC), np.float32)
        return resized.clip(0, 255).ravel()

    def extract(self, prepared: list[np.ndarray]) -> np.ndarray:
        return np.stack(prepared)
