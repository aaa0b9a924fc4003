"""Whether float32, in which nearly all the work is done, can hold some values."""

import numpy as np

from llknn.raw_rows import RawRows, dense

# Rounding may take this share of a column's spread.
_TOLERATED_SHARE = 1e-3
# From here on, float32 does not even hold whole numbers.
_LARGEST_EXACT = 2**24
_PROBED_ROWS = 4096


def is_safe_in_float32(magnitude: float) -> bool:
    """Whether sums of squares of values this large neither overflow nor vanish."""
    return bool(1e-6 < magnitude < 1e6)


def needs_float64(rows: RawRows) -> bool:
    """Whether rounding would blur a column that lies far from zero, such as one of times."""
    if np.can_cast(rows.dtype, np.float32) or not len(rows):
        return False
    rows = rows[:_PROBED_ROWS]
    if not isinstance(rows, np.ndarray):  # A column that holds a zero is not far from it.
        rows = dense(rows[:, np.flatnonzero(rows.column_sums(rows.data != 0) == len(rows))])
    rows = rows.astype(np.float64)
    # A gap takes a value of its own column, which leaves the column's range as it is.
    rows = np.where(np.isnan(rows), np.nan_to_num(np.fmin.reduce(rows, axis=0)), rows)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = rows.astype(np.float32)
        is_usable = np.isfinite(rounded).all(axis=1)
        rows, rounded = rows[is_usable], rounded[is_usable]
        if not len(rows):
            return False
        error, spread = np.abs(rows - rounded).max(axis=0), np.ptp(rows, axis=0)
    # A column that is constant in these first rows may vary in later ones.
    is_far_constant = (spread == 0) & (np.abs(rows[0]) > _LARGEST_EXACT)
    is_blurred = (spread > 0) & (error > _TOLERATED_SHARE * rows.std(axis=0))
    return bool((is_far_constant | is_blurred).any())
