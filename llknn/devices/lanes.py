"""The words in which a `vectorized` kernel is written, with their meaning on the CPU.

A team of lanes works on each sample. On a GPU a team is a block of threads, and all teams run
at once. On the CPU one team of one lane takes the samples in turn, and numba vectorises its
loops. So a kernel reads:

    for s in range(team(), team_stop(codes)):
        for i in range(lane(), size, lanes()): ...

Keep to what numba and `cupyx.jit` both accept: no chained assignments or comparisons, no slices,
no `**`, no C++ keyword as a name, and a variable keeps its first type. Every lane of a team must
reach `total`, `largest` and `wait`. On a GPU `matrix[s]` divides, so keep it out of inner loops.
Annotate the kernel with the types of `arguments`, and pass it only arrays and scalars.
"""

import math
from typing import Any

import numpy as np

real: Any = np.float64  # Stands for the kernel's precision.
IS_FLOAT32 = False
WARP = 32  # The first lanes of a team, which can wait for each other cheaply.
_SERIES_OF_TWO = tuple(math.log(2) ** n / math.factorial(n) for n in range(13))


def team() -> int:
    return 0


def team_stop(samples: np.ndarray) -> int:
    return len(samples)


def lane() -> int:
    return 0


def lanes() -> int:
    return 1


def total(value: Any) -> Any:
    """The sum over the team's lanes."""
    return value


def largest(value: Any) -> Any:
    return value


def wait() -> None:
    """Until every lane of the team is here, and sees what the others wrote."""


def wait_for_warp() -> None:
    pass


def team_array(dtype: Any, size: int) -> np.ndarray:
    """A small array that the team's lanes share. Call it outside every loop."""
    return np.empty(size, dtype)


def exp(exponent: Any) -> Any:
    """For exponents up to about 0. numba's own is a call that no loop vectorises."""
    bias, last_term = (127, 7) if IS_FLOAT32 else (1023, 12)
    power = max(exponent * real(1.4426950408889634), real(-bias))
    whole = np.floor(power + real(0.5))
    series = real(_SERIES_OF_TWO[last_term])
    for n in range(last_term - 1, -1, -1):
        series = series * (power - whole) + real(_SERIES_OF_TWO[n])
    if IS_FLOAT32:
        return series * np.int32((np.int32(whole) + bias) << 23).view(np.float32)
    return series * np.int64((np.int32(whole) + bias) << 52).view(np.float64)
