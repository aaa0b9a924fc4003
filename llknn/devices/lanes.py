"""The words in which a `vectorized` kernel is written, with their meaning on the CPU.

A team of lanes works on each sample. On a GPU a team is a block of threads, and all teams run
at once. On the CPU one team of one lane takes the samples in turn, and numba vectorises its
loops. So a kernel reads:

    for s in range(team(), team_stop(codes)):
        for i in range(lane(), size, lanes()): ...

Keep to what numba and `cupyx.jit` both accept: no chained assignments or comparisons, no slices,
no `**`, no C++ keyword as a name, and a variable keeps its first type. Every lane of a team must
reach `total`, `largest` and `wait`. On a GPU `matrix[s]` divides, so keep it out of inner loops.
"""

from typing import Any

import numpy as np

real: Any = np.float64  # Stands for the kernel's precision.
exp: Any = np.exp  # For exponents up to about 0.
WARP = 32  # The first lanes of a team, which can wait for each other cheaply.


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


def exp_float32(exponent: Any) -> Any:
    """`exp` as exact as its argument allows. numba's own is a call that no loop vectorises."""
    power = max(exponent * real(1.4426950408889634), real(-127))
    whole = np.floor(power + real(0.5))
    rest = power - whole
    # A minimax fit of 2^rest, from -1/2 to 1/2.
    series = real(1.53533618e-4) * rest + real(1.33988744e-3)
    series = (series * rest + real(9.61843736e-3)) * rest + real(5.55033247e-2)
    series = (series * rest + real(2.40226479e-1)) * rest + real(6.93147203e-1)
    return (series * rest + real(1)) * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
