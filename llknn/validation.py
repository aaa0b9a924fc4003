"""Checking the arrays that public functions are given."""

from typing import Any

import numpy as np
import scipy.sparse

from llknn.errors import InputError
from llknn.raw_rows import RawRows, sparse


def as_rows(
    values: Any, name: str, width: int | None = None, *, may_have_gaps: bool = False
) -> np.ndarray:
    """A dense float32 or float64 matrix, with samples as rows. It is finite, but for any gaps."""
    rows = values.toarray() if scipy.sparse.issparse(values) else np.asarray(values)
    rows = _as_floats(rows, name)
    if width not in (None, rows.shape[1]):
        raise InputError(f"{name} has {rows.shape[1]} columns, but the training rows have {width}")
    with np.errstate(over="ignore", invalid="ignore"):
        suspects = np.flatnonzero(~np.isfinite(rows @ np.ones(rows.shape[1], rows.dtype)))
    is_bad = np.isinf(rows[suspects]) if may_have_gaps else ~np.isfinite(rows[suspects])
    if is_bad.any():
        suspect, column = divmod(int(is_bad.argmax()), rows.shape[1])
        fault = "NaN" if np.isnan(rows[suspects[suspect], column]) else "infinity"
        raise InputError(f"{name} holds {fault} at row {suspects[suspect]}, column {column}")
    return rows


def as_raw_rows(values: Any, name: str) -> RawRows:
    """As `as_rows` with gaps, but a sparse matrix stays sparse."""
    if not scipy.sparse.issparse(values):
        return as_rows(values, name, may_have_gaps=True)
    rows = sparse(_as_floats(values, name))
    if (is_bad := np.isinf(rows.data)).any():
        first = is_bad.argmax()
        row = np.searchsorted(rows.indptr, first, side="right") - 1
        raise InputError(f"{name} holds infinity at row {row}, column {rows.indices[first]}")
    return rows


def _as_floats(matrix: Any, name: str) -> Any:
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(
            f"{name} must be a matrix of rows and columns, not of shape {matrix.shape}"
        )
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype}")
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    return matrix.astype(dtype, copy=False)
