"""MATLAB files, v4 to v7.3. They are read whole, as MATLAB itself does."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from pymatreader import read_mat
from scipy import sparse

from llknn_pipeline.readers.arrays.array import Array
from llknn_pipeline.readers.arrays.sparse_array import SparseArray
from llknn_pipeline.readers.names import suggests_features
from llknn_pipeline.readers.source import Source


def variables(source: Source) -> dict[str, Array]:
    # The library warns of MATLAB objects, which are left out like any unused variable.
    with source.on_disk() as path, warnings.catch_warnings(action="ignore"):
        content = read_mat(path)
    found = dict(_flattened("", content))
    for name, array in found.items():
        # The library squeezes a single sample into a vector.
        is_features = len(found) == 1 or suggests_features(name.rpartition("/")[2])
        if is_features and isinstance(array, np.ndarray) and array.ndim == 1:
            found[name] = array[np.newaxis]
    return found


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """A struct's fields are named `struct/field`."""
    if isinstance(value, dict):
        for field, inner in value.items():
            if not field.startswith(("__", "#")):
                yield from _flattened(f"{name}/{field}".lstrip("/"), inner)
    elif sparse.issparse(value):
        yield name, SparseArray(value)
    else:
        # A cell array of unequal parts is no array.
        with suppress(ValueError):
            yield name, np.asarray(value)
