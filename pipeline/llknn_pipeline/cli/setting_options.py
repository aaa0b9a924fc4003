"""Options made from the definitions of the settings and of the protocol."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from llknn.definitions import definitions, spell
from llknn_pipeline.cli.help import Callback, options_under
from llknn_pipeline.phrases import option_name


def _parse(text: str | bool) -> Any:
    """A number where the text is one. The setting's own definition checks it later."""
    if isinstance(text, bool):
        return text
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text.strip().lower()


def options_of(group: type) -> Callable[[Callback], Callback]:
    """Add an option for each setting of `group`. The command gets only those that were given."""

    def decorate(command: Callback) -> Callback:
        @wraps(command)
        def with_given(**keywords: Any) -> Any:
            typed = {name: keywords.pop(name) for name in definitions(group)}
            given = {name: _parse(text) for name, text in typed.items() if text is not None}
            return command(**keywords, **given)

        for name, definition in reversed(definitions(group).items()):
            option, allowed = options_under(definition.topic), definition.allowed
            flag = option_name(name)
            meaning = f"{definition.meaning}  [default: {spell(getattr(group, name))}]"
            if allowed.kind is bool:
                option(f"{flag}/--no-{flag[2:]}", default=None, help=meaning)(with_given)
            else:
                number = [] if allowed.kind is None else ["N" if allowed.kind is int else "X"]
                metavar = "|".join([*number, *map(spell, allowed.words)])
                option(flag, metavar=metavar, help=meaning)(with_given)
        return with_given

    return decorate
