"""Arrays for use within a CPU kernel."""

from typing import Any

import numpy as np

_LINE_BYTES = 64
# A vectorised loop checks whether its arrays start within this many bytes of each other, and if so
# runs a scalar copy of itself, which rounds differently. So that the state of the heap cannot
# change a result, no other array may start that close.
_CLEAR_BYTES = 256
_SMALLEST_REAL_BYTES = 4
_CLEAR_VALUES = _CLEAR_BYTES // _SMALLEST_REAL_BYTES


def vector(count: int, dtype: Any) -> np.ndarray:
    """Like `np.empty`, for floating-point values."""
    return np.empty(_CLEAR_VALUES + max(count, _CLEAR_VALUES), dtype)[_CLEAR_VALUES:][:count]


def aligned(count: int, spare: np.ndarray) -> np.ndarray:
    """An empty array that starts on a cache line, within `spare` if that is long enough."""
    with_slack = count + _LINE_BYTES // _SMALLEST_REAL_BYTES
    if len(spare) < with_slack:
        spare = vector(with_slack, spare.dtype)
    start = (-np.int64(spare.ctypes.data) % _LINE_BYTES) // spare.itemsize
    return spare[start : start + count]
