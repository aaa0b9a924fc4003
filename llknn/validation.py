"""Checking the arrays that public functions are given."""

from typing import Any

import numpy as np
import scipy.sparse

from llknn.errors import InputError


def as_rows(values: Any, name: str, width: int | None = None) -> np.ndarray:
    """A dense, finite float32 or float64 matrix, with samples as rows."""
    rows = values.toarray() if scipy.sparse.issparse(values) else np.asarray(values)
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"{name} must be a matrix of rows and columns, not of shape {rows.shape}")
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {rows.dtype}")
    if width not in (None, rows.shape[1]):
        raise InputError(f"{name} has {rows.shape[1]} columns, but the training rows have {width}")
    rows = rows.astype(
        np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64, copy=False
    )
    with np.errstate(over="ignore", invalid="ignore"):
        suspects = np.flatnonzero(~np.isfinite(rows @ np.ones(rows.shape[1], rows.dtype)))
    for row in suspects:
        for column in np.flatnonzero(~np.isfinite(rows[row])):
            fault = "NaN" if np.isnan(rows[row, column]) else "infinity"
            raise InputError(f"{name} holds {fault} at row {row}, column {column}")
    return rows
