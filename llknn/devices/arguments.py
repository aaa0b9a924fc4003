"""The annotations from which a kernel's signature is made.

An argument is a `float`, an `int`, a `bool`, or one of the contiguous arrays below. An array is
read-only unless it is marked, as in `codes: Written[RealMatrix]`. A kernel for the CPU alone may
also take a group: a `NamedTuple` whose fields are annotated in the same way.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_type_hints

import numba
import numpy as np
from numba import types


@dataclass(frozen=True)
class ValueType:
    """The type of a scalar or of an array."""

    element: str  # The name of a dtype, or `real` for the kernel's precision.
    ndim: int = 0
    is_written: bool = False

    def for_numba(self, precision: np.dtype) -> Any:
        scalar = numba.from_dtype(precision if self.element == "real" else np.dtype(self.element))
        if not self.ndim:
            return scalar
        return types.Array(scalar, self.ndim, "C", readonly=not self.is_written)

    def exactly(self, value: Any) -> Any:
        """`value` with just this type, for a callee that converts nothing."""
        if not self.ndim:
            return np.sctypeDict[self.element](value)
        if isinstance(value, np.ndarray) and not self.is_written:
            value = value.view()
            value.setflags(write=False)
        return value


@dataclass(frozen=True)
class GroupType:
    """The type of a `NamedTuple` of arguments."""

    group: type
    fields: tuple["ValueType | GroupType", ...]

    def for_numba(self, precision: np.dtype) -> Any:
        fields = [field.for_numba(precision) for field in self.fields]
        return types.BaseTuple.from_types(fields, self.group)

    def exactly(self, values: Any) -> Any:
        pairs = zip(self.fields, values, strict=True)
        return self.group(*[field.exactly(value) for field, value in pairs])


RealVector: TypeAlias = Annotated[np.ndarray, ValueType("real", 1)]
RealMatrix: TypeAlias = Annotated[np.ndarray, ValueType("real", 2)]
RealStack: TypeAlias = Annotated[np.ndarray, ValueType("real", 3)]
Float64Vector: TypeAlias = Annotated[np.ndarray, ValueType("float64", 1)]
Float64Matrix: TypeAlias = Annotated[np.ndarray, ValueType("float64", 2)]
IntVector: TypeAlias = Annotated[np.ndarray, ValueType("int64", 1)]
IntMatrix: TypeAlias = Annotated[np.ndarray, ValueType("int64", 2)]
Int32Matrix: TypeAlias = Annotated[np.ndarray, ValueType("int32", 2)]
BoolVector: TypeAlias = Annotated[np.ndarray, ValueType("bool", 1)]
BoolMatrix: TypeAlias = Annotated[np.ndarray, ValueType("bool", 2)]

_Array = TypeVar("_Array")
Written: TypeAlias = Annotated[_Array, "written"]

_SCALARS = {float: ValueType("float64"), int: ValueType("int64"), bool: ValueType("bool")}


def argument_types(annotated: Any) -> dict[str, ValueType | GroupType]:
    """The type of each argument of a function, or of each field of a group, in order."""
    found: dict[str, ValueType | GroupType] = {}
    for name, hint in get_type_hints(annotated, include_extras=True).items():
        if name == "return":
            continue
        marks = get_args(hint)[1:]
        if hint in _SCALARS:
            found[name] = _SCALARS[hint]
        elif hasattr(hint, "_fields"):
            found[name] = GroupType(hint, tuple(argument_types(hint).values()))
        elif marks and isinstance(marks[0], ValueType):
            found[name] = replace(marks[0], is_written="written" in marks)
        else:
            raise TypeError(
                f"{name} of {annotated.__name__} is annotated {hint}, which no kernel can take; "
                f"use a type from {__name__}"
            )
    return found
