"""Letting a command take arrays and DataFrames wherever it takes a file."""

from typing import Any

from llknn.errors import InputError
from llknn_pipeline.arguments import Data
from llknn_pipeline.readers.in_memory import as_location
from llknn_pipeline.readers.reading import ROLES


def with_locations(data: Data, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The data and the options, with a stand-in location for each that is values."""
    options = dict(options)
    location = _located(data, options, {role: role for role in ROLES})
    if options.get("test") is not None:
        options["test"] = _located(options["test"], options, {"labels": "test_labels"})
    return location, options


def _located(data: Data, options: dict[str, Any], option_of_role: dict[str, str]) -> str:
    """Also mends the options that give this data's roles."""
    if isinstance(data, tuple):
        labels_option = option_of_role["labels"]
        if len(data) != 2 or options.get(labels_option) is not None:
            raise InputError(f"a tuple as data must be (X, y), with no {labels_option} beside it")
        data, options[labels_option] = data
    for option in option_of_role.values():
        values = options.get(option)
        if values is not None and not isinstance(values, int):  # That is a column's position.
            options[option] = _own_column(data, values) or as_location(values, option)
    return as_location(data)


def _own_column(data: Data, values: Any) -> str | None:
    """With `labels=frame["kind"]`, that column must not stay among the features."""
    name = getattr(values, "name", None)
    if not isinstance(name, str) or name not in list(getattr(data, "columns", ())):
        return None
    is_lazy = hasattr(values, "__dask_graph__")
    return name if is_lazy or values.equals(data[name]) else None
