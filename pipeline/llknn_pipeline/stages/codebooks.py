"""The task that learns a codebook from training images."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.features.codebooks import CodebookRecipe
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stages.extraction_blocks import Extraction

_MOST_IMAGES = 512


def codebook_images(training_paths: Sequence[str]) -> list[str]:
    """A random sample, so that learning takes the same time however many there are."""
    drawn = np.random.default_rng(0).permutation(len(training_paths))[:_MOST_IMAGES]
    return [training_paths[at] for at in np.sort(drawn)]


def learn_codebook(job: Extraction, recipe: CodebookRecipe, root: Source, paths: list[str]) -> None:
    """Bad images are passed over. Their blocks report them."""
    random = np.random.default_rng(0)

    def samples() -> Iterator[np.ndarray]:
        for image in (root / path for path in paths):
            with suppress(InputError), blaming(image):
                yield recipe.sample(image.content(), len(paths), random)

    if not (drawn := list(samples())):
        raise InputError(f"no training image in {root} can be read, such as {paths[0]!r}")
    job.write_codebook(recipe.learn(np.concatenate(drawn)))
