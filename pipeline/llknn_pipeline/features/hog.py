"""Histograms of oriented gradients (Dalal and Triggs, 2005), for aligned faces and shapes."""

import math
from collections.abc import Iterable
from statistics import median_high
from typing import Self

import numpy as np
from PIL import Image

from llknn.errors import InputError
from llknn_pipeline.features import gradients
from llknn_pipeline.features.extractor import Recipe
from llknn_pipeline.readers.images import pixels
from llknn_pipeline.readers.options import ReadOptions

_DIRECTIONS, _BLOCK_CELLS = 12, 2
_CELLS_A_SIDE, _LEAST_CELL_SIDE = 14, 3.0
_LEAST_CONTRAST = 2.5e-4
# The grid is the same at any size, so more pixels only cost time.
_MOST_OWN_PIXELS, _MOST_ASKED_PIXELS = 200 * 200, 1024 * 1024
_LEAST_SIDE = 12
_UNSETTLED = (0, 0)


class Hog(Recipe, frozen=True):
    """A fine grid and one half as fine, each of unit length. It is its own extractor."""

    key = "hog"
    takes_image_size = True

    hog: tuple[int, int]  # The height and width that images are resized to.

    @classmethod
    def is_asked_for(cls, options: ReadOptions) -> bool:
        return options.extract == "hog"

    @classmethod
    def choose(cls, options: ReadOptions, trained: Self | None) -> Self:
        shape = options.image_shape
        if shape is None:
            return trained or cls(_UNSETTLED)
        if shape != _usable(shape[0] / shape[1], min(math.prod(shape), _MOST_ASKED_PIXELS)):
            raise InputError(
                f"--image-size {options.image_size} does not suit hog, which takes sides from "
                f"{_LEAST_SIDE}, neither over {pixels.MOST_ASPECT} times the other, and at most "
                f"{_MOST_ASKED_PIXELS:,} pixels"
            )
        return cls(shape)

    def suited_to(self, image_shapes: Iterable[tuple[int, int]]) -> Self:
        if self.hog != _UNSETTLED:
            return self
        # Where none can be read, any size serves to find the fault.
        shapes = list(image_shapes) or [(1, 1)]
        # Each by itself, or one icon among upright and wide photographs would set the size.
        aspect = median_high(height / width for height, width in shapes)
        n_pixels = min(median_high(map(math.prod, shapes)), _MOST_OWN_PIXELS)
        return type(self)(_usable(aspect, n_pixels))

    def describe(self, options: ReadOptions) -> str:
        height, width = self.hog
        return f"histograms of gradients, of images at {height}x{width}"

    def load(self) -> Self:
        return self

    @property
    def _cell_sides(self) -> tuple[float, float]:
        fine = max(_LEAST_CELL_SIDE, math.sqrt(math.prod(self.hog)) / _CELLS_A_SIDE)
        fine = min(math.floor(8 * fine) / 8, min(self.hog) / (2 * _BLOCK_CELLS))
        return fine, 2 * fine

    @property
    def width(self) -> int:
        return len(self._features_of(np.zeros(self.hog, np.float32)))

    def prepare(self, content: bytes) -> np.ndarray:
        image = pixels.decode_grey(content, math.prod(self.hog))
        return np.asarray(image.resize(self.hog[::-1], Image.Resampling.BILINEAR))

    def extract(self, prepared: list[np.ndarray]) -> np.ndarray:
        return np.stack(list(map(self._features_of, prepared)))

    def _features_of(self, image: np.ndarray) -> np.ndarray:
        # The root lets an edge in shadow count nearly as one in light.
        by_direction = gradients.gradients_by_direction(np.sqrt(image), _DIRECTIONS)
        grids = []
        for side in self._cell_sides:
            cells = gradients.cell_histograms(by_direction, side)
            blocks = gradients.patch_descriptors(cells, _BLOCK_CELLS, _LEAST_CONTRAST)
            grids.append(blocks.ravel() / math.sqrt(len(blocks)))
        return np.concatenate(grids)


def _usable(aspect: float, n_pixels: int) -> tuple[int, int]:
    """That shape, unless it is too small or too thin."""
    height, width = pixels.shape_with(aspect, n_pixels)
    return max(height, _LEAST_SIDE), max(width, _LEAST_SIDE)
