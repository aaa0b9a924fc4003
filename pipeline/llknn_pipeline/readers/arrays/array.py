"""What a container's array must offer, and what its shape and values make it."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from llknn.parallel import batches
from llknn.preprocessing.table_cells import as_text

_MAX_ONE_HOT_CELLS = 200_000_000
_VALUES_A_PART = 1 << 20


class Array(Protocol):
    """Indexed only as `[...]`, `[start:stop]` or `[..., start:stop]`, so that it can stream.

    One that has `n_non_zeros` too gives its slices as SciPy's sparse matrices.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, key: Any, /) -> Any: ...


Variables = Mapping[str, Array]


def is_matrix(array: Array) -> bool:
    return array.dtype.kind in "biuf" and len(array.shape) >= 2 and not is_vector(array)


def is_vector(array: Array) -> bool:
    return math.prod(array.shape) == max(array.shape, default=1)


def _as_shared_text(values: np.ndarray) -> list[str]:
    """Equal values share one string, since millions of labels are of few classes."""
    if values.dtype.kind == "O":
        return as_text(values.tolist())
    distinct, places = np.unique(values, return_inverse=True)
    # The shortest digits of a float32, not of its float64 value.
    is_narrow = values.dtype.kind == "f" and values.itemsize < 8
    texts = as_text((distinct.astype(str).astype(float) if is_narrow else distinct).tolist())
    return np.array(texts, object)[places].tolist()


def one_a_sample(array: Array, n_rows: tuple[int, ...] = ()) -> list[str] | None:
    """A vector as text, or the columns that a one-hot matrix marks; None for anything else."""
    if is_vector(array):
        parts = batches(np.asarray(array[...]).ravel(), _VALUES_A_PART)
        return [text for part in parts for text in _as_shared_text(part)]
    if is_matrix(array) and len(array.shape) == 2 and math.prod(array.shape) < _MAX_ONE_HOT_CELLS:
        if not np.isin(array[0:1], (-1, 0, 1)).all():
            return None
        values = np.asarray(array[...])
        for marks in (values, values.T):
            is_long_enough = not n_rows or len(marks) in n_rows
            if (
                is_long_enough
                and ((marks == 1).sum(1) == 1).all()
                and np.isin(marks, (-1, 0, 1)).all()
            ):
                return as_text((marks == 1).argmax(1).tolist())
    return None
