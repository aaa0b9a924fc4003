"""What stands in for an image's features until it is known which images are for training."""

import numpy as np
import xxhash

from llknn_pipeline.readers.images import pixels


class PixelDigests:
    """It finds the bad images, and gives equal rows to those that the real features will."""

    width = 4

    def __init__(self, n_pixels: int) -> None:
        self._n_pixels = n_pixels

    def prepare(self, content: bytes) -> np.ndarray:
        image = pixels.decode_grey(content, self._n_pixels)
        digest = xxhash.xxh3_64_digest(image.tobytes(), seed=image.width)
        return np.frombuffer(digest, "<u2")  # In parts that float32 holds exactly.

    def extract(self, prepared: list[np.ndarray]) -> np.ndarray:
        return np.stack(prepared)
