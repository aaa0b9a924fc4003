"""Job files: an evaluation, a sweep or a prediction, written down in TOML."""

import os
import tomllib
from dataclasses import dataclass, field, fields
from types import UnionType
from typing import Any, get_args, get_origin

from llknn.definitions import names_of, refuse_unknown
from llknn.errors import InputError
from llknn.settings import AskedSettings
from llknn_pipeline.evaluation import EvaluationOptions
from llknn_pipeline.protocol import Protocol
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.storage.location import absolute, is_remote

# A table as the file has it. Its values are checked once options have overridden them.
Table = dict[str, Any]

_PATHS = ("data", "test", "model", "out", "export", "skip_done")
# These may name a column, a variable or a network instead of a file.
_PATHS_OR_NAMES = ("test_labels", "labels", "ids", "groups", "embed")
_TABLE_OF = {"settings": AskedSettings, "protocol": Protocol, "read": ReadOptions}
_TYPE_WORDS = {str: "text", int: "a number", bool: "true or false", list: "a list", dict: "a table"}


@dataclass(frozen=True, kw_only=True)
class _Job:
    title: str | None = None
    data: str | None = None
    read: Table = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class EvaluationJob(_Job, EvaluationOptions):
    settings: Table = field(default_factory=dict)
    protocol: Table = field(default_factory=dict)
    paper: Table = field(default_factory=dict)
    sweep: Table = field(default_factory=dict)
    points: list[Table] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PredictionJob(_Job):
    model: str
    out: str | None = None
    export: str | None = None
    probabilities: bool = False
    evidence: int = 0
    keep_codes: bool = False
    skip_done: str | None = None
    block_rows: int | None = None
    device: str = "cpu"


def read_job(location: str) -> EvaluationJob | PredictionJob:
    """Read and check a job file. Its relative paths start at its own folder."""
    try:
        with open(location, encoding="utf-8-sig") as file:
            keys = tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"cannot read the job file {location}: {cause}") from None
    kind = PredictionJob if "model" in keys else EvaluationJob
    _check_keys(keys, kind, location)
    refuse_unknown(keys.get("read", {}), names_of(ReadOptions), "[read]")
    for table in (keys, keys.get("read", {})):
        _make_paths_absolute(table, os.path.dirname(absolute(location)))
    return kind(**keys)


def _check_keys(keys: Table, kind: type, location: str) -> None:
    types = {each.name: _toml_type(each.type) for each in fields(kind)}
    for name in keys.keys() - types.keys():
        for table, group in _TABLE_OF.items():
            if table in types and name in names_of(group):
                raise InputError(f"{name!r} in {location} belongs under [{table}]")
    refuse_unknown(keys, [*types, "model"], location)
    for name, value in keys.items():
        if type(value) is not types[name]:
            raise InputError(f"{name} in {location} must be {_TYPE_WORDS[types[name]]}")


def _toml_type(annotation: Any) -> type:
    """`str` for `str | None`, and `list` for `list[str]`."""
    if isinstance(annotation, UnionType):
        return get_args(annotation)[0]
    return get_origin(annotation) or annotation


def _make_paths_absolute(table: Table, folder: str) -> None:
    def from_folder(path: str) -> str:
        is_rooted = is_remote(path) or not path.strip() or path.startswith("~")
        return absolute(path if is_rooted else os.path.join(folder, path))

    def names_a_file(text: str) -> bool:
        before_column = text.rpartition(":")[0] or text  # As in FILE:COLUMN.
        return os.path.exists(from_folder(text)) or os.path.exists(from_folder(before_column))

    for name, value in table.items():
        if name in _PATHS or (name in _PATHS_OR_NAMES and names_a_file(str(value))):
            is_folder_of_parts = name == "export" and str(value).endswith("/")
            table[name] = from_folder(str(value)) + "/" * is_folder_of_parts
