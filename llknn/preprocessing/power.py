"""The shifted power transform."""

import numpy as np

from llknn.errors import InputError


def shifted_power(rows: np.ndarray, shift: float, power: float) -> np.ndarray:
    """`sign(x + shift) |x + shift|^power`, for floating-point `rows`. May return `rows` itself."""
    shifted = rows + shift if shift else rows
    if power == 1:
        return shifted
    try:
        with np.errstate(over="raise"):
            if shifted.min(initial=0) >= 0:
                return shifted**power
            return np.copysign(np.abs(shifted) ** power, shifted)
    except FloatingPointError:
        raise InputError(f"power {power:g} overflows on these features; lower it") from None
