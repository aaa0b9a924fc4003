"""Checking the arrays that public functions are given."""

from typing import Any

import numpy as np
import scipy.sparse

from llknn.errors import InputError


def as_rows(
    values: Any, name: str, width: int | None = None, *, may_have_gaps: bool = False
) -> np.ndarray:
    """A dense float32 or float64 matrix, with samples as rows. It is finite, but for any gaps."""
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
    is_bad = np.isinf(rows[suspects]) if may_have_gaps else ~np.isfinite(rows[suspects])
    if is_bad.any():
        suspect, column = divmod(int(is_bad.argmax()), rows.shape[1])
        fault = "NaN" if np.isnan(rows[suspects[suspect], column]) else "infinity"
        raise InputError(f"{name} holds {fault} at row {suspects[suspect]}, column {column}")
    return rows
