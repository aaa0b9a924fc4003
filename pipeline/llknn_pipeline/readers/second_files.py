"""Labels, ids or groups that come in a file of their own."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from llknn.errors import InputError
from llknn.preprocessing.table_cells import as_text, is_number
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import formats, names, text
from llknn_pipeline.readers.arrays.array import Variables, one_a_sample
from llknn_pipeline.readers.in_memory import HeldSource
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.reading import NONE, ROLES, ReadRequest, Role
from llknn_pipeline.readers.signatures import ARRAY_FORMATS, ARROW_FORMATS
from llknn_pipeline.readers.source import Source, StandIn, blaming
from llknn_pipeline.readers.tables import delimited
from llknn_pipeline.readers.tables.columns.column import Column

_FILE_AND_LABEL = re.compile(r"\S+\.[A-Za-z]+ +\S+\s*")
_NAMES = {
    "labels": names.suggests_labels,
    "ids": names.suggests_ids,
    "groups": lambda name: names.matches(name, ["group*", "subject*", "*_id"]),
}


def file_named_by(option: str) -> Source | None:
    """The file of an option that is FILE or FILE:COLUMN."""
    if isinstance(option, StandIn):
        return option.source
    path, _, column = option.rpartition(":")
    for name in filter(str.strip, [option, "" if column.startswith("//") else path]):
        source = Source.at(name)
        if source.is_file() or (".zarr" in source.shown and source.is_folder()):
            return source
    return None


def find(options: ReadOptions) -> dict[Role, Source]:
    """The roles whose option names a file or a Zarr array, and not a column or variable."""
    stated = {
        role: name for role in ROLES if (name := getattr(options, role)) not in (None, NONE, "")
    }
    return {role: file for role, name in stated.items() if (file := file_named_by(name))}


@dataclass(frozen=True)
class SecondFile:
    """`keys` are its other columns, of which one may hold the data's ids."""

    source: Source
    values: list[str]
    keys: Sequence[Column] = ()
    column: str | None = None  # The name of the values' column or variable.

    def by_key(self, key: Column) -> dict[str, str]:
        if repeated := [cell for cell, count in Counter(key.cells).items() if count > 1]:
            raise InputError(f"{self.source} gives the id {repeated[0]!r} more than once")
        return dict(zip(key.cells, self.values, strict=True))


def read(source: Source, role: Role, request: ReadRequest) -> SecondFile:
    """`source` is what `find` gave for this role."""
    option = getattr(request.options, role)
    wanted = None if Source.at(option) == source else option.rpartition(":")[2]
    with blaming(source), ExitStack() as opened:
        if isinstance(source, HeldSource):
            return SecondFile(source, source.as_text(role))
        source = source.unzipped()
        kind = formats.format_of(source)
        if kind in ARRAY_FORMATS:
            found = formats.variables_of(source, kind, request, opened)
            return _from_arrays(found, role, wanted, source)
        if kind in ARROW_FORMATS:
            from llknn_pipeline.readers.tables.arrow_table import read_as_text

            columns = [Column(*pair) for pair in read_as_text(kind, source, request).items()]
        else:
            rows = text_rows(source, kind, request)
            is_one_line = len(rows) == 1 and kind != "workbook"  # As a row vector is saved.
            columns = _columns(
                [[cell] for cell in rows[0]] if is_one_line else rows, role, wanted, source
            )
        return _from_columns(columns, role, wanted, source)


def _from_arrays(found: Variables, role: Role, wanted: str | None, source: Source) -> SecondFile:
    chosen = [name for name in found if len(found) == 1 or _NAMES[role](name)]
    chosen = chosen if wanted is None else [name for name in found if name == wanted]
    values = one_a_sample(found[chosen[0]]) if len(chosen) == 1 else None
    if values is None:
        raise InputError(
            f"{source} must hold one vector of {role}, not {names.listed(list(found))}; name it "
            f"as --{role} {source}:VARIABLE"
        )
    return SecondFile(source, values)


def text_rows(source: Source, kind: str, request: ReadRequest) -> list[list[str]]:
    if kind == "workbook":
        from llknn_pipeline.readers.tables.spreadsheet import read_sheets

        return [cells for _, cells in next(iter(read_sheets(source, None).values()))]
    if kind not in ("text", "libsvm"):
        raise InputError(f"{source} is a {kind}; give a text file, a table or an array")
    content = "".join(piece for _, piece in text.pieces(source, request.options.encoding, []))
    content = delimited.without_bare_na(content) if delimited.quotes_all_text(content) else content
    lines = [line for line in content.split("\n")[:100] if line.strip()]
    headers = (at for at, line in enumerate(lines[:10]) if _is_keyed_header(line))
    lines = lines[next(headers, 0) :]  # Less any title.
    # A mark on only some lines is part of a label, and so is a space, except after a file name.
    delimiter = next((mark for mark in "\t;," if all(mark in line for line in lines[-20:])), "\t")
    if delimiter not in content and all(map(_FILE_AND_LABEL.fullmatch, lines)):
        delimiter = " "
    return [as_text(cells) for _, cells in delimited.split_rows(content, 1, delimiter, source)]


def _is_keyed_header(line: str) -> bool:
    cells = re.split("[\t;,]", line)
    return len(cells) > 1 and any(names.means_ids(cell.strip(' "\r')) for cell in cells)


def _columns(rows: list[list[str]], role: Role, wanted: str | None, source: Source) -> list[Column]:
    def is_header(at: int) -> bool:
        if wanted and not wanted.isdecimal():
            return plain_name(wanted) in map(plain_name, rows[at])
        return _is_header(rows, at, role)

    start = next((at + 1 for at in range(min(len(rows), 10)) if is_header(at)), 0)
    header, rows = (rows[start - 1] if start else []), rows[start:]
    if len(widths := {len(cells) for cells in rows}) != 1:
        raise InputError(
            f"{source} has rows of different lengths" if rows else f"{source} has no rows"
        )
    width = widths.pop()
    # R writes no name above its row names.
    titles = ["", *header] if header and len(header) == width - 1 else [*header, *[""] * width]
    columns = [Column(*pair) for pair in zip(titles, zip(*rows, strict=True), strict=False)]
    return [column for column in columns if column.name or not column.is_empty]


def _from_columns(
    columns: list[Column], role: Role, wanted: str | None, source: Source
) -> SecondFile:
    found = _named(columns, wanted, source) if wanted else _likeliest(columns, role)
    if len(found) != 1 or (role == "labels" and not wanted and _is_keyed(found[0])):
        example = next((column.name for column in found if column.name), "COLUMN")
        raise InputError(
            f"{source} has no clear column of {role}; name one, as in --{role} {source}:{example}"
        )
    keys = [
        column
        for column in columns
        if column is not found[0] and (not column.repeats or names.means_ids(column.name))
    ]
    values = list(found[0].cells)
    return SecondFile(source, values, keys if role != "ids" else (), found[0].name or None)


def _named(columns: list[Column], wanted: str, source: Source) -> list[Column]:
    found = [column for column in columns if plain_name(column.name) == plain_name(wanted)]
    if not found and wanted.isdecimal() and 1 <= int(wanted) <= len(columns):
        return [columns[int(wanted) - 1]]
    if not found:
        titles = [column.name or column.cells[0] for column in columns]
        raise InputError(f"{source} has no column {wanted!r}, only {names.listed(titles)}")
    return found


def _likeliest(columns: list[Column], role: Role) -> list[Column]:
    """By its name, or else by its values: labels and groups repeat, and are words if any are."""
    named = [column for column in columns if column.name and _NAMES[role](column.name)]
    fitting = [column for column in columns if column.repeats != (role == "ids")] or columns
    words = [column for column in fitting if column.is_text]
    return next((found for found in (named, fitting, words) if len(found) == 1), words or fitting)


def _is_keyed(column: Column) -> bool:
    return bool(column.name) and names.suggests_ids(column.name) and not column.repeats


def _is_header(rows: list[list[str]], at: int, role: Role) -> bool:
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
