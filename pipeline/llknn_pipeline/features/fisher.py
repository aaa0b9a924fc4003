"""The Fisher vector (Sanchez, Perronnin, Mensink and Verbeek, 2013).

It says how the mean and the spread of each Gaussian of a mixture would have to change to suit one
image's descriptors.
"""

from dataclasses import dataclass

import numpy as np

from llknn.preprocessing.power import shifted_power
from llknn_pipeline.features.codebooks import Codebook
from llknn_pipeline.features.dense_sift import Patches, SiftExtractor, SiftRecipe, cluster_centres
from llknn_pipeline.features.mixture import Mixture
from llknn_pipeline.readers.options import ReadOptions

_DIMENSIONS, _GAUSSIANS = 80, 256


class Fisher(SiftRecipe, frozen=True, kw_only=True):
    key = "fisher"
    width = 2 * _DIMENSIONS * _GAUSSIANS

    fisher: int = _GAUSSIANS

    def describe(self, options: ReadOptions) -> str:
        return f"Fisher vectors of dense SIFT: {_DIMENSIONS} dimensions, {_GAUSSIANS} Gaussians"

    def learn(self, sample: np.ndarray) -> Codebook:
        centre = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = sample - centre
        # All 80 axes, even where plain images vary along fewer.
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :_DIMENSIONS].copy()
        reduced = centred @ axes
        mixture = Mixture.fit(reduced, cluster_centres(reduced, _GAUSSIANS))
        parts = {name: getattr(mixture, name) for name in ("weights", "means", "variances")}
        return Codebook({"centre": centre, "axes": axes, **parts})

    def load_with(self, codebook: Codebook) -> "FisherExtractor":
        arrays = codebook.arrays
        mixture = Mixture(arrays["weights"], arrays["means"], arrays["variances"])
        return FisherExtractor(self.n_pixels, arrays["axes"], arrays["centre"], mixture)


@dataclass(frozen=True)
class FisherExtractor(SiftExtractor):
    """Gaussian by Gaussian: the change of its mean, and then that of its spread."""

    axes: np.ndarray  # (128, dimensions)
    centre: np.ndarray  # (128,)
    mixture: Mixture

    width = Fisher.width

    def encode(self, patches: Patches) -> np.ndarray:
        reduced = patches.descriptors @ self.axes
        reduced -= self.centre @ self.axes
        return normalised(fisher_scores(self.mixture, reduced)).astype(np.float32).ravel()


def fisher_scores(mixture: Mixture, rows: np.ndarray) -> np.ndarray:
    """(Gaussians, 2 x dimensions): the whitened gradient of the mean log density of `rows`."""
    counts, sums, squares = mixture.moments(rows)
    means, variances = mixture.means, mixture.variances
    of_means = (sums - counts * means) / np.sqrt(variances)
    of_spreads = ((squares - 2 * means * sums + counts * means**2) / variances - counts) / 2**0.5
    return np.hstack([of_means, of_spreads]) / (len(rows) * np.sqrt(mixture.weights)[:, None])


def normalised(scores: np.ndarray) -> np.ndarray:
    """Signed roots, of one length for each Gaussian, so no pattern that repeats outweighs all."""
    roots = shifted_power(scores, shift=0, power=0.5)
    lengths = np.linalg.norm(roots, axis=1, keepdims=True)
    n_used = int(np.count_nonzero(lengths)) or 1
    return roots / (np.where(lengths > 0, lengths, 1) * np.sqrt(n_used))
