"""Checking a command's keywords, before any work."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from llknn.definitions import names_of, pick, refuse_unknown
from llknn.settings import AskedSettings
from llknn_cluster import ClusterOptions
from llknn_cluster.errors import without_secrets
from llknn_pipeline.arguments import Location
from llknn_pipeline.phrases import as_command
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.storage import remote


def reading_and_cluster(
    options: Mapping[str, Any], *groups: type
) -> tuple[ReadOptions, ClusterOptions]:
    """How to read and where to run. Every one of `options` must be a field of one of `groups`.

    The command's `timeout` holds from here on, for the first request to its storage too.
    """
    refuse_unknown(options, [name for group in groups for name in names_of(group)], "the options")
    where = dict(pick(options, ClusterOptions))
    if isinstance(where.get("cluster"), os.PathLike):
        where["cluster"] = os.fspath(where["cluster"])
    cluster = ClusterOptions(**where)
    remote.set_deadline(cluster.timeout)
    return ReadOptions(**pick(options, ReadOptions)), cluster


def repeating_command(name: str, arguments: list[Location], options: Mapping[str, Any]) -> str:
    """The command that repeats a call. Where it ran and what it wrote are left to the reader."""
    left_to_reader = (*names_of(ClusterOptions), "device", "out", "export")
    defaults = {each.name: each.default for each in fields(ReadOptions)}
    defaults |= {"tune": False, "keep_codes": False}
    shown = {}
    for key, value in options.items():
        if key == "compare" and not isinstance(value, str):
            value = ",".join(value)
        # Naming a setting counts even at its default, since tuning then leaves it alone.
        says_something = key in names_of(AskedSettings) or value not in (
            None,
            "",
            defaults.get(key),
        )
        if says_something and key not in left_to_reader:
            shown[key] = value
    return without_secrets(as_command(name, arguments, shown))
