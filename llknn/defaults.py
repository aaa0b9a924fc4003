"""Resolving `auto` settings from the training rows. docs/settings.md gives the same rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from llknn.settings import AUTO, CodingSettings, Settings
from llknn.training_set import TrainingSet

# Up to this many columns, data is taken for a table: each column has a meaning of its own, and
# a row's length matters. Wider data is images, histograms or embeddings, known by direction.
TABLE_COLUMNS = 128
# Up to this many rows, a kernel's Gram matrix is stored, and a kernel costs little.
KERNEL_ROWS = 16_384
_COMPONENTS = 256
_FEW_ROWS = 50
_PROFILE_ROWS = 2000

AnyCoding = TypeVar("AnyCoding", bound=CodingSettings)


@dataclass
class Profile:
    """What the defaults need to know of the training rows, read only if they ask."""

    training: TrainingSet

    @cached_property
    def _sample(self) -> np.ndarray:
        positions = np.linspace(0, len(self.training) - 1, _PROFILE_ROWS).astype(np.int64)
        return self.training.subset(np.unique(positions)).load()

    @property
    def is_table(self) -> bool:
        return self.training.width <= TABLE_COLUMNS

    @cached_property
    def is_nonnegative(self) -> bool:
        return bool(self._sample.min() >= 0)

    @cached_property
    def mixes_units(self) -> bool:
        """Whether a few columns would drown the others, as happens with different units."""
        varying = self._sample[:, self._sample.min(axis=0) < self._sample.max(axis=0)]
        if not varying.size:
            return False
        spans = np.subtract(varying.max(axis=0), varying.min(axis=0), dtype=np.float64)
        if self.is_table:
            return bool(spans.max() > 4 * np.quantile(spans, 0.25, method="lower"))
        # Counts and rectified activations are mostly zeros, and uneven by nature.
        is_sparse = np.count_nonzero(varying) < 0.75 * varying.size
        return bool(spans.max() > (200 if is_sparse else 16) * np.median(spans))


def resolve(variants: Sequence[Settings], training: TrainingSet) -> list[Settings]:
    profile = Profile(training)
    return [resolve_one(settings, profile) for settings in variants]


def resolve_one(settings: Settings, profile: Profile) -> Settings:
    n_rows, chosen = len(profile.training), settings.as_dict()
    class_rows = n_rows / profile.training.n_classes

    def fill(name: str, value: Any) -> None:
        if chosen[name] == AUTO:
            chosen[name] = value

    if settings.power == AUTO:
        # The square root evens out the skew of pixels, counts and rectified activations.
        is_skewed = not profile.is_table and profile.is_nonnegative and not profile.mixes_units
        chosen["power"] = 0.5 if is_skewed else 1.0
    if settings.scale == AUTO:
        plain = "none" if profile.is_table else "unit"
        chosen["scale"] = "standard" if profile.mixes_units else plain
    fill("lift", settings.scale == AUTO and profile.is_table)

    # With few rows a class, the largest variances (light, pose) are not those between classes.
    is_free = settings.reduce == settings.n_components == AUTO
    fill("whiten", 0.5 if is_free and not profile.is_table and class_rows <= _FEW_ROWS else 0.0)
    fill("reduce", "pca")
    fill("n_components", None if chosen["reduce"] == "none" else _COMPONENTS)
    size = chosen["n_components"]
    fill("mfa_pca", size and size + size // 2)

    # A given `lam` is on the papers' scale, and so means their linear model.
    asks_for_kernel = settings.gamma != AUTO or (settings.lam == AUTO and n_rows <= KERNEL_ROWS)
    fill("kernel", "rbf" if asks_for_kernel else "linear")
    # Densely sampled classes support a narrow kernel. The lift halves squared distances.
    sharpness = min(np.sqrt(class_rows / 80), 3) * (2 if chosen["lift"] else 1)
    fill("gamma", round(max(1.0, float(sharpness)), 1))
    return resolve_coding(Settings.of(chosen))


def most_dimensions(settings: Settings, n_rows: int, columns: int) -> int:
    """A bound on the width of the preprocessed rows, known before any row is read."""
    width = settings.project or columns
    if settings.reduce == "none":
        return width + 1
    size = _COMPONENTS if settings.n_components == AUTO else settings.n_components
    return min(int(size or width), width, n_rows) + 1


def resolve_coding(settings: AnyCoding) -> AnyCoding:
    """Without training rows to go by, the model is the papers' unless a kernel is asked for."""
    kernel = settings.kernel
    if kernel == AUTO:
        kernel = "linear" if settings.gamma == AUTO else "rbf"
    gamma = 1.0 if settings.gamma == AUTO else settings.gamma
    lam = (0.05 if kernel == "linear" else 0.02) if settings.lam == AUTO else settings.lam
    return replace(settings, kernel=kernel, gamma=gamma, lam=lam)
