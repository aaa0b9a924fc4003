"""Histograms of an image's gradients on a grid of cells, of which SIFT and HOG are both made.

A pixel's gradient is shared between the two nearest directions and the four nearest cells, so a
small shift or turn changes a histogram little.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def gradients_by_direction(image: np.ndarray, n_directions: int) -> np.ndarray:
    """(height, width, directions). The first points right, and they turn towards down."""
    down, right = np.gradient(image)
    strength = np.sqrt(down * down + right * right)
    turn = np.arctan2(down, right) * np.float32(n_directions / (2 * np.pi))
    before = np.floor(turn)
    part_after = strength * (turn - before)

    shares = np.zeros(image.size * n_directions, np.float32)
    starts = np.arange(0, len(shares), n_directions).reshape(image.shape)
    direction = before.astype(np.intp)
    wrapped = np.arange(n_directions)  # Takes -1 to the last, faster than a remainder would.
    shares[starts + wrapped[direction]] = strength - part_after
    shares[starts + np.roll(wrapped, -1)[direction]] = part_after
    return shares.reshape(*image.shape, n_directions)


def cell_centres(n_pixels: int, cell_side: float) -> np.ndarray:
    """Along one axis, in pixels: as many whole cells as fit, with equal margins."""
    n_cells = int(n_pixels // cell_side)
    return (n_pixels - 1) / 2 + cell_side * (np.arange(n_cells) - (n_cells - 1) / 2)


def cell_histograms(gradients: np.ndarray, cell_side: float) -> np.ndarray:
    """(cells down, cells across, directions): the mean gradient in each direction."""
    height, width, n_directions = gradients.shape
    by_rows = _pooling(height, cell_side) @ gradients.reshape(height, -1)
    return _pooling(width, cell_side) @ by_rows.reshape(-1, width, n_directions)


@lru_cache(maxsize=256)
def _pooling(n_pixels: int, cell_side: float) -> np.ndarray:
    """(cells, pixels): weights that fall from a cell's centre to those of its neighbours."""
    distances = np.abs(np.arange(n_pixels) - cell_centres(n_pixels, cell_side)[:, None])
    return (np.maximum(0, 1 - distances / cell_side) / cell_side).astype(np.float32)


def patch_descriptors(cells: np.ndarray, side: int, least_contrast: float) -> np.ndarray:
    """(patches, values): each square of `side` cells, row by row, as the roots of its shares.

    So a descriptor has unit length, whatever the lighting. Only a patch whose mean gradient is
    below `least_contrast` stays shorter, so that its noise is not taken for a pattern.
    """
    patches = sliding_window_view(cells, (side, side), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
    totals = sliding_window_view(cells.sum(axis=2), (side, side)).sum(axis=(2, 3))
    scales = 1 / np.maximum(totals, np.float32(least_contrast * side * side))
    descriptors = np.ascontiguousarray(patches).reshape(totals.size, -1) * scales.reshape(-1, 1)
    return np.sqrt(descriptors, out=descriptors)
