"""The spatial pyramid (Lazebnik, Schmid and Ponce, 2006): which visual words lie where."""

from dataclasses import dataclass

import numpy as np

from llknn_pipeline.features.codebooks import Codebook
from llknn_pipeline.features.dense_sift import Patches, SiftExtractor, SiftRecipe, cluster_centres
from llknn_pipeline.readers.options import ReadOptions

_WORDS = 200
_GRIDS = (1, 2, 4)  # The regions along each side, at each level.


class Pyramid(SiftRecipe, frozen=True, kw_only=True):
    key = "pyramid"
    width = _WORDS * sum(side * side for side in _GRIDS)

    pyramid: int = _WORDS

    def describe(self, options: ReadOptions) -> str:
        return f"a spatial pyramid of dense SIFT, with {_WORDS} words"

    def learn(self, sample: np.ndarray) -> Codebook:
        return Codebook({"words": cluster_centres(sample, _WORDS)})

    def load_with(self, codebook: Codebook) -> "PyramidExtractor":
        return PyramidExtractor(self.n_pixels, codebook.arrays["words"])


@dataclass(frozen=True)
class PyramidExtractor(SiftExtractor):
    """Level by level, region by region: the root of each word's share of the image's patches."""

    words: np.ndarray  # (words, 128)

    width = Pyramid.width

    def encode(self, patches: Patches) -> np.ndarray:
        closeness = patches.descriptors @ self.words.T
        closeness -= np.einsum("ij,ij->i", self.words, self.words) / 2
        words, levels = closeness.argmax(axis=1), []
        for side in _GRIDS:
            down, across = (side * patches.places).astype(np.intp).T
            bins = (down * side + across) * _WORDS + words
            levels.append(np.bincount(bins, minlength=side * side * _WORDS))
        counts = np.concatenate(levels)
        return np.sqrt(counts / counts.sum()).astype(np.float32)
