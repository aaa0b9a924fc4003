"""Compiling a kernel, with the plain functions that it calls, once for each precision."""

import threading
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeVar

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
_compiling = threading.Lock()
_inlined: set[CodeType] = set()
_helpers: dict[tuple[Any, str], Any] = {}

Helper = TypeVar("Helper", bound=Callable[..., Any])


class Kernel:
    """A function with one fixed signature for each precision, which its first argument sets.

    Argument types are `real` (that precision) or a numba type name, then `[]`, `[,]` or `[,,]`
    for a contiguous array, then `!` if the kernel writes to it. `constants` replace globals of
    the same name in the function and its helpers, so that branches on them cost nothing.
    """

    def __init__(
        self, function: Any, arguments: str, team_lanes: int = 1, **constants: bool
    ) -> None:
        self._function, self._arguments, self._lanes = function, arguments.split(), team_lanes
        self._constants = constants
        self._versions: dict[np.dtype, Callable[..., Any]] = {}

    def __call__(self, first: np.ndarray, *rest: Any) -> Any:
        if isinstance(first, np.ndarray):
            return (self._versions.get(first.dtype) or self._compile(first.dtype))(first, *rest)
        from llknn.devices.cuda_lanes import launcher

        typed = (
            value if "[" in name else np.dtype(name.replace("boolean", "bool")).type(value)
            for name, value in zip(self._arguments[1:], rest, strict=True)
        )
        return launcher(self._function, first.dtype, self._lanes)(first, *typed)

    def _compile(self, dtype: np.dtype) -> Callable[..., Any]:
        variant = "_".join([str(dtype), *(name for name, on in self._constants.items() if on)])
        files = {self._function.__code__.co_filename, __file__}

        def compile_helper(twin: Any) -> Any:
            files.add(twin.__code__.co_filename)
            twin.__qualname__ += f"_{variant}"
            inline: Any = "always" if twin.__code__ in _inlined else "never"
            inner = numba.njit(twin, inline=inline, **_INNER, **_OPTIONS)
            return _helpers.setdefault((twin.__code__, variant), inner)

        words = {"real": dtype.type, "IS_FLOAT32": dtype == np.float32}
        with _compiling:
            if dtype not in self._versions:
                twin = translate(self._function, words | self._constants, compile_helper)
                # The name picks numba's cache file. That cache would miss a change to a helper,
                # and two processes that add two signatures to one file can corrupt it.
                source = zlib.crc32(b"".join(Path(file).read_bytes() for file in sorted(files)))
                twin.__qualname__ += f"_{variant}_{source:x}"
                signature = tuple(_parse(name, dtype) for name in self._arguments)
                try:
                    self._versions[dtype] = numba.njit(signature, cache=True, **_OPTIONS)(twin)
                except (RuntimeError, OSError):  # No cache folder can be written.
                    self._versions[dtype] = numba.njit(signature, **_OPTIONS)(twin)
            return self._versions[dtype]


def vectorized(arguments: str, team_lanes: int = 256) -> Callable[[Callable[..., Any]], Kernel]:
    """A kernel in the words of `lanes`, which runs on the device that holds its arrays."""
    return lambda function: Kernel(function, arguments, team_lanes)


def inlined(function: Helper) -> Helper:
    """For a large helper with large helpers: each level of calls optimises all below it again."""
    _inlined.add(function.__code__)
    return function


def translate(function: Any, words: Mapping[str, Any], compile_helper: Callable) -> FunctionType:
    """A copy of `function` in which `words` have these meanings, and its helpers are compiled."""
    scope = function.__globals__ | dict(words)
    for name in function.__code__.co_names:
        if isinstance(scope.get(name), FunctionType):
            scope[name] = compile_helper(translate(scope[name], words, compile_helper))
    return FunctionType(function.__code__, scope)


def _parse(name: str, dtype: np.dtype) -> Any:
    element, bracket, axes = name.partition("[")
    scalar = numba.from_dtype(dtype) if element == "real" else getattr(types, element)
    if not bracket:
        return scalar
    return types.Array(scalar, axes.count(",") + 1, "C", readonly=not axes.endswith("!"))
