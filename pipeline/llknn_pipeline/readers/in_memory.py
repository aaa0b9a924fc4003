"""Arrays and tables that a Python caller holds, as sources. Dask's are read a block at a time."""

import os
import uuid
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.readers.arrays.array import Array, one_a_sample
from llknn_pipeline.readers.reading import Role
from llknn_pipeline.readers.source import Source, StandIn


@dataclass(frozen=True)
class HeldSource(Source):
    values: Any = field(default=None, compare=False, repr=False)

    @cached_property
    def kind(self) -> str:
        return "memory"

    @cached_property
    def listing(self) -> dict[str, str]:
        """A version never seen before. Only reading the values tells whether they have changed."""
        return {"": uuid.uuid4().hex}

    def require_unchanged(self) -> None:
        """The caller is waiting, and changes nothing."""

    def is_empty(self) -> bool:
        return False

    @property
    def format(self) -> str:
        if hasattr(self.values, "obs_names"):
            return "AnnData"
        is_table = hasattr(self.values, "columns") or hasattr(self.values, "__arrow_c_stream__")
        return "DataFrame" if is_table else "array"

    def as_text(self, role: Role) -> list[str]:
        """One value a row."""
        values = _computed(self.values)
        if hasattr(values, "isna") and not np.issubdtype(np.asarray(values).dtype, np.number):
            values = values.to_numpy(object, na_value=None)  # pandas' own gaps.
        if (text := one_a_sample(np.asarray(values))) is None:
            raise InputError(f"{role} must be one value a row, not of shape {np.shape(values)}")
        return text


def as_location(given: Any, name: str | None = None) -> str:
    """A path or a column's name as it is, and for values a `StandIn` that messages call `name`."""
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    shown = f"<{name or type(given).__name__}>"
    return StandIn(HeldSource(shown, shown, values=given))


def held_array(values: Any) -> Array:
    if not hasattr(values, "tocsr"):  # SciPy is not imported, as a small file needs none of it.
        return _HeldArray(values)
    from llknn_pipeline.readers.arrays.sparse_array import SparseArray

    return SparseArray(values)


class _HeldArray:
    """Only the rows that are asked for are computed."""

    def __init__(self, values: Any) -> None:
        if not hasattr(values, "compute_chunk_sizes"):
            values = np.asarray(values)
        elif np.isnan(values.shape).any():
            values = values.copy().compute_chunk_sizes()
        self._values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks = getattr(values, "chunksize", None)

    def __getitem__(self, key: Any) -> np.ndarray:
        part = _computed(self._values[key])
        return part.toarray() if hasattr(part, "toarray") else np.asarray(part)


def _computed(values: Any) -> Any:
    return values.compute() if hasattr(values, "__dask_graph__") else values
