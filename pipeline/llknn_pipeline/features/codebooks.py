"""Extractors that must first learn a codebook from training images."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import xxhash
from msgspec.structs import replace

from llknn_pipeline.features.extractor import Extractor, Recipe


@dataclass(frozen=True, eq=False)
class Codebook:
    """What an extractor has learnt. Stores keep it as plain arrays, under these names."""

    arrays: Mapping[str, np.ndarray]

    @cached_property
    def digest(self) -> str:
        contents = (self.arrays[name].tobytes() for name in sorted(self.arrays))
        return xxhash.xxh3_64_hexdigest(b"".join(contents))


class CodebookRecipe(Recipe, frozen=True, kw_only=True):
    """Without a codebook, its `load` gives `PixelDigests`."""

    width: ClassVar[int]  # Of the features, once it has a codebook.

    codebook: str | None = None  # Its digest.

    @abstractmethod
    def sample(self, content: bytes, n_images: int, random: np.random.Generator) -> np.ndarray:
        """What one of `n_images` image files adds to the rows that a codebook is learnt from."""

    @abstractmethod
    def learn(self, sample: np.ndarray) -> Codebook:
        """The same sample must always give the same codebook."""

    @abstractmethod
    def load_with(self, codebook: Codebook) -> Extractor:
        """Called for every block."""

    def having(self, codebook: Codebook) -> Self:
        return replace(self, codebook=codebook.digest)
