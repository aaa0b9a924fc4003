"""What `auto` becomes before any row is read. A race on held-out rows starts from these values.

Each follows from shapes and from other settings' values, never from whether those were named.
"""

import math
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from llknn.definitions import values_of
from llknn.neighborhoods import AVERAGING_ALPHA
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

# Up to this many rows, a kernel's Gram matrix is stored, and a kernel costs little.
KERNEL_ROWS = math.isqrt(GRAM_BYTES // np.dtype(np.float32).itemsize)
# Up to this many, coding over all of them is cheap too.
ALL_ROWS = 4096
NEIGHBORS = 512
COMPONENTS = 256
ALPHA, BETA = 0.1, 1.5
_FEW_ROWS_A_CLASS = 50
# These centre the rows and keep their lengths, which the lift then carries.
_LIFTED_SCALES = ("common", "robust", "learnt")

Value = TypeVar("Value")


def resolve(asked: AskedSettings, n_rows: int, n_classes: int, device: str = "cpu") -> Settings:
    """Settings with a value in place of each `auto`, for this many training rows and classes."""
    asked = planned(asked, n_rows, n_classes, device)
    scale, reduce = _or_else(asked.scale, "common"), _or_else(asked.reduce, "pca")
    n_components = _or_else(asked.n_components, None if reduce == "none" else COMPONENTS)
    lift = _or_else(asked.lift, scale in _LIFTED_SCALES)
    learns_metric = reduce == "pca" and asked.kernel != "linear"
    # The learnt scale has weighed the columns, which evening out the scatter would undo.
    evens_scatter = learns_metric and scale != "learnt"
    preprocessing = {
        "power": _or_else(asked.power, 1.0),
        "scale": scale,
        "reduce": reduce,
        "n_components": n_components,
        "mfa_pca": _or_else(asked.mfa_pca, n_components and n_components + n_components // 2),
        "whiten": _or_else(asked.whiten, 0.0),
        "within_ridge": _or_else(asked.within_ridge, 2.0 if evens_scatter else None),
        "between_power": _or_else(asked.between_power, 0.25 if learns_metric else 0.0),
        "lift": lift,
    }

    # Densely sampled classes support a narrow kernel. The lift halves squared distances.
    sharpness = float(np.clip(math.sqrt(n_rows / n_classes / 80), 1, 3)) * (2 if lift else 1)
    with_kernel = replace(asked, gamma=_or_else(asked.gamma, round(sharpness, 1)))
    values: dict = values_of(asked) | preprocessing | values_of(resolve_coding(with_kernel))
    return Settings(**values)


def resolve_neighbors(asked: AskedCoding, n_rows: int, n_classes: int, device: str) -> int | All:
    if asked.neighbors != AUTO:
        return asked.neighbors
    # With few rows a class, far rows help too: they stand in for a pose or a lighting.
    is_few_shot = n_rows <= min(_FEW_ROWS_A_CLASS * n_classes, KERNEL_ROWS)
    # Only the working set on the CPU solves on neighbourhoods.
    needs_all = device != "cpu" or asked.solver in ALL_ROWS_SOLVERS or asked.kernel == "linear"
    # Over all rows, a code that averages would use thousands of them, for the same label.
    is_averaging = _or_else(asked.alpha, 0.0) >= AVERAGING_ALPHA and n_rows > NEIGHBORS
    are_few = (n_rows <= ALL_ROWS or is_few_shot) and not is_averaging
    return ALL if are_few or needs_all else NEIGHBORS


def planned(asked: AskedSettings, n_rows: int, n_classes: int, device: str) -> AskedSettings:
    """With `neighbors` and `kernel` resolved, by which a job is planned before any race."""
    neighbors = resolve_neighbors(asked, n_rows, n_classes, device)
    is_kernel_slow = neighbors == ALL and n_rows > KERNEL_ROWS and asked.gamma == AUTO
    kernel = _or_else(asked.kernel, "linear" if is_kernel_slow else "rbf")
    return replace(asked, neighbors=neighbors, kernel=kernel)


def resolve_coding(asked: AskedCoding) -> CodingSettings:
    """Without labels to go by, the model is the papers' unless a kernel is asked for."""
    kernel = _or_else(asked.kernel, "linear" if asked.gamma == AUTO else "rbf")
    values: dict = values_of(asked, AskedCoding) | {
        "kernel": kernel,
        "neighbors": _or_else(asked.neighbors, ALL),
        "gamma": _or_else(asked.gamma, 1.0),
        "lam": _or_else(asked.lam, 0.05 if kernel == "linear" else 0.02),
        "alpha": _or_else(asked.alpha, ALPHA),
        "beta": _or_else(asked.beta, BETA),
    }
    return CodingSettings(**values)


def most_dimensions(settings: AskedSettings | Settings, n_rows: int, n_columns: int) -> int:
    """A bound on the width of the preprocessed rows, unless a race chooses more components."""
    width, lift_column = settings.project or n_columns, 1
    if settings.reduce == "none":
        return width + lift_column
    n_components = _or_else(settings.n_components, COMPONENTS)
    return min(n_components or width, width, n_rows) + lift_column


def _or_else(asked: Value | Auto, default: Value) -> Value:
    return default if asked == AUTO else cast(Value, asked)
