"""SIFT descriptors on a regular grid at several scales, for the pyramid and the Fisher vector.

They are upright, and in the form of RootSIFT (Arandjelovic and Zisserman, 2012). Patches that
overlap share their cells, so each scale's gradients are pooled only once.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace
from PIL import Image

from llknn.errors import InputError
from llknn_pipeline.features import gradients
from llknn_pipeline.features.codebooks import CodebookRecipe
from llknn_pipeline.features.pixel_digests import PixelDigests
from llknn_pipeline.readers.images import pixels
from llknn_pipeline.readers.options import ReadOptions

_DIRECTIONS, _PATCH_CELLS, _CELL_SIDE = 8, 4, 4
_SCALES = tuple(2 ** (-step / 2) for step in range(5))
_LEAST_CONTRAST = 0.5  # In shades a pixel.
_LEAST_SIDE, _USUAL_SIDE, _MOST_SIDE = 64, 256, 640  # Of a square with as many pixels.
_SAMPLED_DESCRIPTORS = 1 << 17


@dataclass(frozen=True)
class Patches:
    descriptors: np.ndarray  # (patches, 128)
    places: np.ndarray  # (patches, 2): how far down and across its centre is, from 0 to 1.


def dense_sift(content: bytes, n_pixels: int) -> Patches:
    """Of an image file, scaled to about `n_pixels`."""
    image = pixels.decode_grey(content, n_pixels)
    height, width = pixels.shape_with(image.height / image.width, n_pixels)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    descriptors, places = [], []
    for scale in _SCALES:
        size = round(scale * width), round(scale * height)
        if min(size) < _PATCH_CELLS * _CELL_SIDE:
            break
        shades = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        by_direction = gradients.gradients_by_direction(shades, _DIRECTIONS)
        cells = gradients.cell_histograms(by_direction, _CELL_SIDE)
        descriptors.append(gradients.patch_descriptors(cells, _PATCH_CELLS, _LEAST_CONTRAST))
        grid = np.meshgrid(*map(_patch_centres, shades.shape), indexing="ij")
        places.append(np.stack(grid, axis=-1).reshape(-1, 2))
    return Patches(np.concatenate(descriptors), np.concatenate(places))


def _patch_centres(n_pixels: int) -> np.ndarray:
    cells = gradients.cell_centres(n_pixels, _CELL_SIDE)
    first, last = cells[: 1 - _PATCH_CELLS], cells[_PATCH_CELLS - 1 :]
    return (first + last + 1) / (2 * n_pixels)


def cluster_centres(descriptors: np.ndarray, count: int) -> np.ndarray:
    """By k-means. Very plain images give some of the `count` more than once."""
    from llknn.search.cells import k_means

    # Else the many equal patches of a blank background would take most of the first centres.
    keys = descriptors @ np.random.default_rng(0).standard_normal(descriptors.shape[1], np.float32)
    distinct = descriptors[np.sort(np.unique(keys, return_index=True)[1])]
    centres = k_means(distinct, count, sampled_rows_each=400, n_rounds=12)
    # It drops a centre that has lost all its descriptors.
    return np.vstack([centres, np.resize(distinct, (count - len(centres), distinct.shape[1]))])


@dataclass(frozen=True)
class SiftExtractor(ABC):
    """What it prepares needs no codebook, so one image's patches can serve several."""

    n_pixels: int

    def prepare(self, content: bytes) -> Patches:
        return dense_sift(content, self.n_pixels)

    def extract(self, prepared: list[Patches]) -> np.ndarray:
        return np.stack(list(map(self.encode, prepared)))

    @abstractmethod
    def encode(self, patches: Patches) -> np.ndarray:
        """One image's features."""


class SiftRecipe(CodebookRecipe, frozen=True, kw_only=True):
    """A subclass adds one field, named as its `key` and as `--extract` names it, for its size."""

    takes_image_size = True
    rows_per_block = 64
    images_per_batch = 1
    task_bytes = 384 << 20

    n_pixels: int = _USUAL_SIDE**2  # Images are scaled to as many, and keep their shape.

    @classmethod
    def is_asked_for(cls, options: ReadOptions) -> bool:
        return options.extract == cls.key

    @classmethod
    def choose(cls, options: ReadOptions, trained: Self | None) -> Self:
        recipe = trained or cls()
        if options.image_shape is None:
            return recipe
        n_pixels = math.prod(options.image_shape)
        if not _LEAST_SIDE**2 <= n_pixels <= _MOST_SIDE**2:
            raise InputError(
                f"--image-size {options.image_size} does not suit {cls.key}, which takes as many "
                f"pixels as {_LEAST_SIDE}x{_LEAST_SIDE} to {_MOST_SIDE}x{_MOST_SIDE}"
            )
        return replace(recipe, n_pixels=n_pixels)

    def load(self) -> PixelDigests:
        return PixelDigests(self.n_pixels)

    def sample(self, content: bytes, n_images: int, random: np.random.Generator) -> np.ndarray:
        descriptors = dense_sift(content, self.n_pixels).descriptors
        return descriptors[random.permutation(len(descriptors))[: _SAMPLED_DESCRIPTORS // n_images]]
