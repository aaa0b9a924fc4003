"""Resolving `auto` settings from the training rows. docs/settings.md gives the same rules."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from llknn.definitions import values_of
from llknn.settings import (
    ALL,
    ALL_ROWS_SOLVERS,
    AUTO,
    All,
    AskedCoding,
    AskedSettings,
    Auto,
    CodingSettings,
    Settings,
)
from llknn.solvers.dictionary import GRAM_BYTES
from llknn.training_set import TrainingSet

# Up to this many columns, data is taken for a table: each column has a meaning of its own, and
# a row's length matters. Wider data is images, histograms or embeddings, known by direction.
TABLE_COLUMNS = 128
# Up to this many rows, a kernel's Gram matrix is stored, and a kernel costs little.
KERNEL_ROWS = math.isqrt(GRAM_BYTES // np.dtype(np.float32).itemsize)
# Up to this many, coding over all of them is cheap too.
ALL_ROWS = 4096
NEIGHBORS = 512
_COMPONENTS = 256
_FEW_ROWS_A_CLASS = 50
_PROFILE_ROWS = 2000

Value = TypeVar("Value")


@dataclass
class Profile:
    """What the defaults need to know of the training rows, read only if they ask."""

    training: TrainingSet

    @cached_property
    def _sample(self) -> np.ndarray:
        positions = np.linspace(0, len(self.training) - 1, _PROFILE_ROWS).astype(np.int64)
        return np.nan_to_num(self.training.subset(np.unique(positions)).load())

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


def resolve(asked: AskedSettings, profile: Profile, device: str = "cpu") -> Settings:
    """Settings with a value in place of each `auto`."""
    n_rows = profile.training.n_all_rows or len(profile.training)
    rows_a_class = n_rows / profile.training.n_classes

    # With few rows a class, the largest variances (light, pose) are not those between classes.
    is_few_shot = not profile.is_table and rows_a_class <= _FEW_ROWS_A_CLASS
    is_reduction_free = asked.reduce == asked.n_components == AUTO
    reduce = _or_else(asked.reduce, "pca")
    n_components = _or_else(asked.n_components, None if reduce == "none" else _COMPONENTS)
    lift = _or_else(asked.lift, asked.scale == AUTO and profile.is_table)
    preprocessing = {
        "power": _default_power(profile) if asked.power == AUTO else asked.power,
        "scale": _default_scale(profile) if asked.scale == AUTO else asked.scale,
        "reduce": reduce,
        "n_components": n_components,
        "mfa_pca": _or_else(asked.mfa_pca, n_components and n_components + n_components // 2),
        "whiten": _or_else(asked.whiten, 0.5 if is_few_shot and is_reduction_free else 0.0),
        "lift": lift,
    }

    neighbors = resolve_neighbors(asked, n_rows, profile.training.n_classes, device)
    is_kernel_slow = neighbors == ALL and n_rows > KERNEL_ROWS
    suits_kernel = asked.gamma != AUTO or not (_means_linear(asked) or is_kernel_slow)
    # Densely sampled classes support a narrow kernel. The lift halves squared distances.
    sharpness = min(math.sqrt(rows_a_class / 80), 3) * (2 if lift else 1)
    with_kernel = replace(
        asked,
        kernel=_or_else(asked.kernel, "rbf" if suits_kernel else "linear"),
        neighbors=neighbors,
        gamma=_or_else(asked.gamma, round(max(1.0, float(sharpness)), 1)),
    )
    values: dict = values_of(asked) | preprocessing | values_of(resolve_coding(with_kernel))
    return Settings(**values)


def _means_linear(asked: AskedCoding) -> bool:
    """A given `lam` is on the papers' scale, and so means their linear model."""
    return asked.kernel == "linear" or (asked.kernel == asked.gamma == AUTO != asked.lam)


def resolve_neighbors(asked: AskedCoding, n_rows: int, n_classes: int, device: str) -> int | All:
    """It needs no rows, so that a job can be planned by it."""
    if asked.neighbors != AUTO:
        return asked.neighbors
    # With few rows a class, far rows help too: they stand in for a pose or a lighting.
    is_few_shot = n_rows <= min(_FEW_ROWS_A_CLASS * n_classes, KERNEL_ROWS)
    # Only the working set on the CPU solves on neighbourhoods.
    needs_all = device != "cpu" or asked.solver in ALL_ROWS_SOLVERS or _means_linear(asked)
    return ALL if n_rows <= ALL_ROWS or is_few_shot or needs_all else NEIGHBORS


def with_neighbors(asked: AskedSettings, n_rows: int, n_classes: int, device: str) -> AskedSettings:
    return replace(asked, neighbors=resolve_neighbors(asked, n_rows, n_classes, device))


def resolve_coding(asked: AskedCoding) -> CodingSettings:
    """Without training rows to go by, the model is the papers' unless a kernel is asked for."""
    kernel = _or_else(asked.kernel, "linear" if asked.gamma == AUTO else "rbf")
    values: dict = values_of(asked, AskedCoding) | {
        "kernel": kernel,
        "neighbors": _or_else(asked.neighbors, ALL),
        "gamma": _or_else(asked.gamma, 1.0),
        "lam": _or_else(asked.lam, 0.05 if kernel == "linear" else 0.02),
    }
    return CodingSettings(**values)


def most_dimensions(settings: AskedSettings | Settings, n_rows: int, n_columns: int) -> int:
    """A bound on the width of the preprocessed rows, known before any row is read."""
    width, lift_column = settings.project or n_columns, 1
    if settings.reduce == "none":
        return width + lift_column
    n_components = _or_else(settings.n_components, _COMPONENTS)
    return min(n_components or width, width, n_rows) + lift_column


def _or_else(asked: Value | Auto, default: Value) -> Value:
    return default if asked == AUTO else cast(Value, asked)


def _default_power(profile: Profile) -> float:
    """The square root evens out the skew of pixels, counts and rectified activations."""
    is_skewed = not profile.is_table and profile.is_nonnegative and not profile.mixes_units
    return 0.5 if is_skewed else 1.0


def _default_scale(profile: Profile) -> str:
    if profile.mixes_units:
        return "standard"
    return "none" if profile.is_table else "unit"
