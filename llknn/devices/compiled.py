"""Compiling a kernel, with the plain functions that it calls, once for each precision."""

import inspect
import threading
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeVar

import numba
import numpy as np

from llknn.devices import vector_code
from llknn.devices.arguments import GroupType, argument_types

# Reordering lets sums vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
}
_HELPER_OPTIONS: dict[str, Any] = {
    # Only compiled code calls a helper, and wrappers take time to compile.
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    # A call would reach the helper's own build in the process that compiled it, and the kernel's
    # copy in one that read the cache. The two are optimised apart, and so round differently.
    "forceinline": True,
}
_compiling = threading.Lock()
_inlined: set[CodeType] = set()
_helpers: dict[tuple[Any, str], Any] = {}

Helper = TypeVar("Helper", bound=Callable[..., Any])


class Kernel:
    """A function with one fixed signature for each precision, which its first argument sets.

    The signature comes from the function's annotations: see `arguments`. A caller may pass
    arguments by name. `constants` replace globals of the same name in the function and its
    helpers, so that branches on them cost nothing. One may be a function.
    """

    def __init__(self, function: Any, team_lanes: int = 1, **constants: object) -> None:
        self.function, self._lanes, self._constants = function, team_lanes, constants
        self._types = argument_types(function)
        self._names = list(self._types)
        self._groups = {
            place: kind
            for place, kind in enumerate(self._types.values())
            if isinstance(kind, GroupType)
        }
        self._versions: dict[np.dtype, Callable[..., Any]] = {}

    def __call__(self, *by_position: Any, **by_name: Any) -> Any:
        values = self._in_order(by_position, by_name)
        precision = values[0].dtype
        if isinstance(values[0], np.ndarray):
            # numba converts a lone argument to the declared type, but not a group's fields.
            for place, group in self._groups.items():
                values[place] = group.exactly(values[place])
            return (self._versions.get(precision) or self._compile(precision))(*values)
        from llknn.devices.cuda_lanes import launcher

        # CuPy compiles for the types that it is given, and ignores annotations.
        pairs = zip(self._types.values(), values, strict=True)
        typed = [kind.exactly(value) for kind, value in pairs]
        return launcher(self.function, precision, self._lanes)(*typed)

    def _in_order(self, by_position: tuple[Any, ...], by_name: dict[str, Any]) -> list[Any]:
        remaining = self._names[len(by_position) :]
        if by_name.keys() != set(remaining):
            raise TypeError(f"{self.function.__name__} needs {remaining}, not {list(by_name)}")
        return [*by_position, *[by_name[name] for name in remaining]]

    def _compile(self, dtype: np.dtype) -> Callable[..., Any]:
        variant = "_".join([str(dtype), *(name for name, on in self._constants.items() if on)])
        files = {self.function.__code__.co_filename, __file__, inspect.getfile(GroupType)}
        files.add(vector_code.__file__)
        files |= {inspect.getfile(kind.group) for kind in self._groups.values()}

        def compile_helper(translated: Any) -> Any:
            files.add(translated.__code__.co_filename)
            translated.__qualname__ += f"_{variant}"
            inline: Any = "always" if translated.__code__ in _inlined else "never"
            inner = numba.njit(translated, inline=inline, **_HELPER_OPTIONS, **_OPTIONS)
            return _helpers.setdefault((translated.__code__, variant), inner)

        words = {"real": dtype.type, "IS_FLOAT32": dtype == np.float32}
        with _compiling:
            if dtype not in self._versions:
                translated = translate(self.function, words | self._constants, compile_helper)
                # The name picks numba's cache file. That cache would miss a change to a helper,
                # and two processes that add two signatures to one file can corrupt it.
                checksum = zlib.crc32(b"".join(Path(file).read_bytes() for file in sorted(files)))
                translated.__qualname__ += f"_{variant}_{checksum:x}"
                signature = tuple(kind.for_numba(dtype) for kind in self._types.values())
                try:
                    self._versions[dtype] = numba.njit(signature, cache=True, **_OPTIONS)(
                        translated
                    )
                except (RuntimeError, OSError):  # No cache folder can be written.
                    self._versions[dtype] = numba.njit(signature, **_OPTIONS)(translated)
            return self._versions[dtype]


def vectorized(*, team_lanes: int = 256) -> Callable[[Callable[..., Any]], Kernel]:
    """A kernel in the words of `lanes`, which runs on the device that holds its arrays."""
    return lambda function: Kernel(function, team_lanes)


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
