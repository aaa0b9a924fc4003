"""How a setting is defined, and checked against its definition.

A group of settings is a dataclass whose fields are made by `setting`. Options, docstrings and
job files are all derived from those fields. This module imports nothing heavy.
"""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeVar

from llknn.errors import InputError

SettingValue: TypeAlias = bool | int | float | str | None
Group = TypeVar("Group")


@dataclass(frozen=True)
class Allowed:
    """The values of one setting: numbers of a `kind` within bounds, and some special `words`."""

    kind: type | None = None
    low: float = -math.inf
    high: float = math.inf
    above: bool = False  # Whether `low` itself is excluded.
    words: tuple[Any, ...] = ()

    def describe(self) -> str:
        options = ["true", "false"] if self.kind is bool else []
        if self.kind in (int, float):
            number = "a whole number" if self.kind is int else "a number"
            options.append(number + self.describe_range())
        options += [spell(word) for word in self.words]
        return " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))

    def describe_range(self) -> str:
        """Such as " from 0 up to 1", to follow the name of the kind."""
        low = f" {'above' if self.above else 'from'} {self.low:g}" if self.low > -math.inf else ""
        return low + (f" up to {self.high:g}" if self.high < math.inf else "")

    def check(self, name: str, value: Any) -> Any:
        """`value` as a plain Python value, or an error that says what `name` may be."""
        if hasattr(value, "ndim") and value.ndim == 0:
            value = value.item()
        if value is None or isinstance(value, str):
            if value in self.words:
                return value
            if value == "none" and None in self.words:  # TOML has no null.
                return None
        elif isinstance(value, bool):
            if self.kind is bool:
                return value
        elif self.kind in (int, float) and isinstance(value, Real):
            number = float(value)
            is_whole = isinstance(value, Integral) or number.is_integer()
            in_range = number > self.low if self.above else number >= self.low
            if math.isfinite(number) and in_range and number <= self.high:
                if self.kind is float:
                    return number
                if is_whole:
                    return int(value)  # type: ignore[call-overload]
        raise InputError(f"{name} must be {self.describe()}, not {value!r}")


def spell(value: Any) -> str:
    """A value as it is typed on the command line."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Definition:
    allowed: Allowed
    meaning: str
    topic: str  # Its heading in `--help`.


def setting(default: SettingValue, allowed: Allowed, meaning: str, topic: str) -> Any:
    return field(default=default, metadata={"definition": Definition(allowed, meaning, topic)})


def definitions(group: Any) -> dict[str, Definition]:
    """Of the fields of a dataclass that `setting` made, by name."""
    return {each.name: each.metadata["definition"] for each in fields(group) if each.metadata}


def names_of(group: Any) -> list[str]:
    return [each.name for each in fields(group)]


def values_of(source: Any, group: Any = None) -> dict[str, SettingValue]:
    """The fields of the dataclass `source`, or only those that `group` has too."""
    return {name: getattr(source, name) for name in names_of(group or source)}


def pick(values: Mapping[str, Any], group: type) -> Mapping[str, Any]:
    """Those of `values` that are fields of the dataclass `group`."""
    return {name: values[name] for name in names_of(group) if name in values}


def checked(group: type[Group], values: Mapping[str, object], where: str) -> Group:
    """An instance of `group`, once each of `values` has met its definition."""
    defined = definitions(group)
    refuse_unknown(values, defined, where)
    return group(**{name: defined[name].allowed.check(name, each) for name, each in values.items()})


def refuse_unknown(keys: Iterable[str], known: Iterable[str], where: str) -> None:
    known = list(known)
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(key.lower().replace("-", "_"), known, n=1, cutoff=0.5)
            advice = f"did you mean {near[0]!r}?" if near else f"known: {', '.join(known)}"
            raise InputError(f"unknown key {key!r} in {where}; {advice}")
