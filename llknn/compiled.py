"""Compiling a numba kernel once for each precision."""

import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types

# Reordering lets sums vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# For functions that kernels call. Keep them in the kernel's file: the cache watches no other.
helper = numba.njit(**_INNER, **_OPTIONS)


class Kernel:
    """A function with one fixed signature for each precision, which its first argument sets.

    Argument types are `real` (that precision) or a numba type name, then `[]` or `[,]` for a
    contiguous array, then `!` if the kernel writes to it. Each precision has a cache file of its
    own, because two processes that add two signatures to one file can corrupt it.
    """

    def __init__(self, function: Any, arguments: str) -> None:
        self._function, self._arguments = function, arguments.split()
        self._versions: dict[np.dtype, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, first: np.ndarray, *rest: Any) -> Any:
        return (self._versions.get(first.dtype) or self.compile(first.dtype))(first, *rest)

    def compile(self, dtype: np.dtype) -> Callable[..., Any]:
        with self._lock:
            if dtype not in self._versions:
                twin = FunctionType(self._function.__code__, self._function.__globals__)
                twin.__qualname__ = f"{self._function.__name__}_{dtype}"
                signature = tuple(_parse(name, dtype) for name in self._arguments)
                try:
                    self._versions[dtype] = numba.njit(signature, cache=True, **_OPTIONS)(twin)
                except (RuntimeError, OSError):  # No cache folder can be written.
                    self._versions[dtype] = numba.njit(signature, **_OPTIONS)(twin)
            return self._versions[dtype]


def kernel(arguments: str) -> Callable[[Callable[..., Any]], Kernel]:
    return lambda function: Kernel(function, arguments)


def _parse(name: str, dtype: np.dtype) -> Any:
    element, bracket, axes = name.partition("[")
    scalar = numba.from_dtype(dtype) if element == "real" else getattr(types, element)
    if not bracket:
        return scalar
    return types.Array(scalar, axes.count(",") + 1, "C", readonly=not axes.endswith("!"))
