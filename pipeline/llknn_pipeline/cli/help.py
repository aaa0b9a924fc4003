"""`--help` in groups, the common options first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from llknn.settings import TOPICS
from llknn_pipeline.protocol import SPLITTING

COMMON, READING, RUNNING = "Common options", "Reading", "Where to run"
_ORDER = (COMMON, SPLITTING, READING, RUNNING, *TOPICS)

Callback = Callable[..., Any]


class _OptionOfTopic(click.Option):
    def __init__(self, *names: Any, topic: str, **attributes: Any) -> None:
        super().__init__(*names, **attributes)
        self.topic = topic


def options_under(topic: str) -> Callable[..., Callable[[Callback], Callback]]:
    """`click.option`, for options that are listed under `topic`. Plain ones are `COMMON`."""
    return partial(click.option, cls=_OptionOfTopic, topic=topic)


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed: dict[str, list[tuple[str, str]]] = {topic: [] for topic in _ORDER}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                listed[getattr(option, "topic", COMMON)].append(record)
        for topic, records in listed.items():
            if records:
                with formatter.section(f"Settings: {topic}" if topic in TOPICS else topic):
                    formatter.write_dl(records)
