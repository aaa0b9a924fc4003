"""Options made from the definitions of the settings and of the protocol."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from llknn.settings import Checked, spell
from llknn_pipeline.phrases import option_name

Command = Callable[..., Any]


def _parse(text: str | bool) -> Any:
    """A number where the text is one. The setting's own definition checks it later."""
    if isinstance(text, bool):
        return text
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text.strip().lower()


def options_of(kind: type[Checked]) -> Callable[[Command], Command]:
    """Add an option for each field. The command gets only those that were given."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_given(**keywords: Any) -> Any:
            typed = {each.name: keywords.pop(each.name) for each in fields(kind)}
            given = {name: _parse(text) for name, text in typed.items() if text is not None}
            return command(**keywords, **given)

        for each in reversed(fields(kind)):
            allowed, flag = each.metadata["allowed"], option_name(each.name)
            meaning = f"{each.metadata['meaning']}  [default: {spell(each.default)}]"
            if allowed.kind is bool:
                click.option(f"{flag}/--no-{flag[2:]}", default=None, help=meaning)(with_given)
            else:
                number = {int: ["N"], float: ["X"]}.get(allowed.kind, [])
                metavar = "|".join([*number, *map(spell, allowed.words)])
                click.option(flag, metavar=metavar, help=meaning)(with_given)
        return with_given

    return decorate
