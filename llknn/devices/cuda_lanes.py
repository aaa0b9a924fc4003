"""Launching a `vectorized` kernel on the GPU, with the words of `lanes` in their meaning there."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from llknn.devices.compiled import translate
from llknn.devices.lanes import WARP

_ALL = 0xFFFFFFFF
# `numpy` types literals as numba does.
_compile = partial(jit.rawkernel, mode="numpy")


def _team() -> Any:
    return np.int64(jit.blockIdx.x)


def _team_stop(_samples: Any) -> Any:
    return _team() + 1


def _lane() -> Any:
    return np.int64(jit.threadIdx.x)


def _lanes() -> Any:
    # Given a constant, the compiler unrolls every loop, and needs twice the registers.
    return np.int64(jit.blockDim.x)


def _fold(value: Any, is_sum: bool) -> Any:
    """In a fixed order, so that results repeat to the bit."""
    parts = jit.shared_memory(np.float64, WARP)
    folded = np.float64(value)
    for step in range(5):
        other = jit.shfl_xor_sync(_ALL, folded, 1 << step)
        folded = folded + other if is_sum else max(folded, other)
    jit.syncthreads()
    if jit.laneid() == 0:
        parts[_lane() // WARP] = folded
    jit.syncthreads()
    folded = parts[0]
    for warp in range(1, _lanes() // WARP):
        folded = folded + parts[warp] if is_sum else max(folded, parts[warp])
    return folded


def _total(value: Any) -> Any:
    return _fold(value, True)


def _largest(value: Any) -> Any:
    return _fold(value, False)


@cache
def launcher(function: Callable, dtype: np.dtype, lanes: int) -> Callable[..., None]:
    """`function`, to be called on CuPy arrays, with a team for each row of the first."""
    words = {"np": cupy, "abs": cupy.absolute, "exp": cupy.exp, "real": dtype.type}
    words |= {"lanes": _lanes, "team_stop": _team_stop, "team_array": jit.shared_memory}
    words |= {"team": _team, "lane": _lane, "total": _total, "largest": _largest}
    words |= {"wait": jit.syncthreads, "wait_for_warp": jit.syncwarp}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # CuPy calls its compiler experimental.
        kernel = _compile()(translate(function, words, _compile(device=True)))
    return lambda *arguments: kernel((len(arguments[0]),), (lanes,), arguments)
