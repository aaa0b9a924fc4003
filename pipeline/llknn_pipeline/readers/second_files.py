"""Labels, ids or groups that come in a file of their own."""

import re
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from llknn.errors import InputError
from llknn_pipeline.readers import arrays, delimited, formats, names, text
from llknn_pipeline.readers.cells import as_text, is_number
from llknn_pipeline.readers.columns import Column
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.reading import NONE, ROLES, Request
from llknn_pipeline.readers.source import Source, blaming

_FILE_AND_LABEL = re.compile(r"\S+\.[A-Za-z]+ +\S+\s*")
_NAMES = {
    "labels": names.suggests_labels,
    "ids": names.suggests_ids,
    "groups": lambda name: names.matches(name, ["group*", "subject*", "*_id"]),
}


def find(options: ReadOptions) -> dict[str, Source]:
    """The roles whose option names a file or a Zarr array, and not a column or variable."""
    stated = {
        role: name for role in ROLES if (name := getattr(options, role)) not in (None, NONE, "")
    }
    sources = {role: Source.at(name) for role, name in stated.items()}
    return {
        role: source
        for role, source in sources.items()
        if source.is_file() or (".zarr" in source.shown and source.is_folder())
    }


@dataclass(frozen=True)
class SecondFile:
    """`keys` are the ids that the file gives beside its values, if it gives any."""

    source: Source
    values: list[str]
    keys: list[str] | None = None

    @property
    def counts_rows(self) -> bool:
        return Column("", self.keys or ()).counts_rows

    @cached_property
    def by_key(self) -> dict[str, str]:
        if repeated := [key for key, count in Counter(self.keys).items() if count > 1]:
            raise InputError(f"{self.source} gives the id {repeated[0]!r} more than once")
        return dict(zip(self.keys or (), self.values, strict=False))


def read(source: Source, role: str, request: Request) -> SecondFile:
    with blaming(source), ExitStack() as opened:
        kind = formats.format_of(source)
        if kind in formats.ARRAY_FORMATS:
            return _from_arrays(formats.variables(source, kind, request, opened), role, source)
        return _from_rows(_rows(source, kind, request), role, source)


def _from_arrays(variables: arrays.Variables, role: str, source: Source) -> SecondFile:
    found = [name for name in variables if len(variables) == 1 or _NAMES[role](name)]
    values = arrays.one_a_sample(variables[found[0]]) if len(found) == 1 else None
    if values is None:
        raise InputError(
            f"{source} must hold one vector of {role}, not {names.listed(list(variables))}"
        )
    return SecondFile(source, values)


def _rows(source: Source, kind: str, request: Request) -> list[list[str]]:
    if kind == "workbook":
        from llknn_pipeline.readers.spreadsheet import read_sheets

        return [cells for _, cells in next(iter(read_sheets(source, None).values()))]
    if kind == "Parquet":
        import pyarrow.parquet as pq

        with source.on_disk() as path:
            columns = pq.read_table(path).to_pydict()
        return [list(columns), *map(as_text, zip(*columns.values(), strict=True))]
    if kind != "text":
        raise InputError(f"{source} is a {kind}; give a text file, a table or an array")
    content = "".join(piece for _, piece in text.pieces(source, request.options.encoding, []))
    lines = [line for line in content.split("\n")[:100] if line.strip()]
    # A mark on only some lines is part of a label, and so is a space, except after a file name.
    delimiter = next((mark for mark in "\t;," if all(mark in line for line in lines[-20:])), "\t")
    if delimiter not in content and all(map(_FILE_AND_LABEL.fullmatch, lines)):
        delimiter = " "
    rows = [as_text(cells) for _, cells in delimited.split_rows(content, 1, delimiter, source)]
    return [[cell] for cell in rows[0]] if len(rows) == 1 else rows


def _from_rows(rows: list[list[str]], role: str, source: Source) -> SecondFile:
    is_named = _NAMES[role]
    start = next((at + 1 for at in range(min(len(rows), 10)) if _is_header(rows, at, role)), 0)
    header, rows = (rows[start - 1] if start else []), rows[start:]
    if len(widths := {len(cells) for cells in rows}) != 1:
        raise InputError(
            f"{source} has rows of different lengths" if rows else f"{source} has no rows"
        )
    titles = [*header, *[""] * widths.pop()]
    columns = [Column(*pair) for pair in zip(titles, zip(*rows, strict=True), strict=False)]
    columns = [column for column in columns if column.name or not column.is_empty]
    found = [column for column in columns if column.name and is_named(column.name)]
    if len(found) != 1:
        found = [column for column in columns if column.repeats != (role == "ids")] or columns
    if len(found) != 1 or (role == "labels" and _is_keyed(found[0])):
        raise InputError(f"{source} has no clear column of {role}; name one {role[:-1]!r}")
    keys = [column for column in columns if column is not found[0] and not column.repeats]
    keys.sort(key=lambda column: names.suggests_row_numbers(column.name))
    return SecondFile(
        source, list(found[0].cells), list(keys[0].cells) if keys and role != "ids" else None
    )


def _is_keyed(column: Column) -> bool:
    return bool(column.name) and names.suggests_ids(column.name) and not column.repeats


def _is_header(rows: list[list[str]], at: int, role: str) -> bool:
    """A telling name that never recurs, or a first row of words above numbers."""
    below = rows[at + 1 :]
    if at == 0 and len(below) > 1 and not any(map(is_number, rows[0])):
        has_numbers = (all(map(is_number, cells)) for cells in zip(*below, strict=False))
        if any(has_numbers):
            return True
    return any(
        cell
        and (_NAMES[role](cell) or names.suggests_ids(cell))
        and all(cell not in cells for cells in below)
        for cell in rows[at]
    )
