"""The Parameters section of public docstrings, from the definitions of the settings."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from llknn.definitions import Allowed, definitions
from llknn.settings import AUTO, TOPICS

Documented = TypeVar("Documented", bound=Callable[..., Any])

_WHERE_TO_RUN = """\
n_jobs : int or None, default=None
    Threads that solve. None is one, and -1 is one for each core.

device : "cpu" or "cuda", default="cpu"
    Where the codes are solved: "cuda" is an NVIDIA GPU, and needs CuPy."""


def with_parameters(group: type, *, solves: bool = True) -> Callable[[Documented], Documented]:
    """Put the settings of `group` in place of `{parameters}` in a docstring.

    What `solves` has `n_jobs` and `device` too.
    """

    def document(target: Documented) -> Documented:
        in_order = sorted(definitions(group).items(), key=lambda each: TOPICS.index(each[1].topic))
        entries = []
        for name, definition in in_order:
            default = getattr(target, name, getattr(group, name))
            values = _python_values(definition.allowed, default)
            meaning = textwrap.fill(
                definition.meaning, 88, initial_indent="    ", subsequent_indent="    "
            )
            entries.append(f"{name} : {values}, default={_literal(default)}\n{meaning}")
        parameters = "\n\n".join([*entries, _WHERE_TO_RUN] if solves else entries)
        target.__doc__ = inspect.cleandoc(target.__doc__ or "").replace("{parameters}", parameters)
        return target

    return document


def _python_values(allowed: Allowed, default: object) -> str:
    # The tuned classifier takes `auto` for more settings than the others do.
    words = dict.fromkeys([*allowed.words, AUTO] if default == AUTO else allowed.words)
    kinds = [f"{allowed.kind.__name__}{allowed.describe_range()}"] if allowed.kind else []
    *others, last = [*kinds, *map(_literal, words)]
    return f"{', '.join(others)} or {last}" if others else last


def _literal(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) else repr(value)
