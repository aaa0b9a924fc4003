"""The attributes by which netCDF, HDF5 and xarray pack an array's values and mark missing ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from llknn_pipeline.readers.arrays.array import Array

# What netCDF leaves in a float that was never written, with no attribute to say so.
_NETCDF_FILL = 9.9692099683868690e36


class Unpacked:
    """An array as its attributes define it. A missing value becomes NaN."""

    def __init__(
        self, array: Array, attributes: Mapping[str, Any], require_whole: Callable[[], None]
    ) -> None:
        """`require_whole` is called before the first read: an unused array may be incomplete."""
        self._array, self._require_whole = array, require_whole
        self.shape, self.dtype = array.shape, np.dtype(array.dtype)
        self.chunks = getattr(array, "chunks", None)
        if self.dtype.kind not in "iuf":
            attributes = {}
        self._missing = [
            value
            for name in ("_FillValue", "missing_value")
            for value in np.ravel(attributes.get(name, []))
            if not np.isnan(value)
        ]
        if self.dtype.kind == "f" and "DIMENSION_LIST" in attributes:
            self._missing.append(_NETCDF_FILL)
        self._scale, self._offset = attributes.get("scale_factor"), attributes.get("add_offset")

    def __getitem__(self, key: Any) -> np.ndarray:
        self._require_whole()
        self._require_whole = lambda: None
        values = stored = np.asarray(self._array[key])
        if self._scale is not None:
            values = values * np.asarray(self._scale, np.float64)
        if self._offset is not None:
            values = values + np.asarray(self._offset, np.float64)
        if self._missing:
            # A float32 array holds its mark rounded, whatever the attribute's own type.
            marks = np.array(self._missing, stored.dtype if stored.dtype.kind == "f" else None)
            if (is_missing := np.isin(stored, marks)).any():
                return np.where(is_missing, np.nan, values)
        return values
