"""Rows of text cells, from a CSV file or a sheet: finding the header, and reading the numbers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import itemgetter
from statistics import median_high
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.form import column_key
from llknn_pipeline.readers import names
from llknn_pipeline.readers.cells import (
    MEASUREMENT,
    as_text,
    is_missing,
    is_number,
    is_text_vector,
    to_number,
    width_of_text_vectors,
)
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import Block, Request
from llknn_pipeline.readers.tables.columns.column import Column
from llknn_pipeline.readers.tables.columns.layout import Layout, lay_out

Row = tuple[int, list[str]]
"""A row's number as an editor shows it, and its cells."""

_N_TOP_ROWS = 50
_N_PROBED_CELLS = 64
_MIN_AXIS_LENGTH = 8


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


@dataclass(frozen=True)
class Table:
    source: object
    names: list[str]
    layout: Layout
    decimal: str | None
    n_used: int

    def place(self, numbers: Sequence[int]) -> Callable[[int, int | None], str]:
        def place(row: int, column: int | None) -> str:
            is_named = column is not None and not self.layout.holds_vectors
            name = self.names[self.layout.features[column or 0]] if is_named else None
            return f"{self.source}, row {numbers[row]}" + f", column {name!r}" * (name is not None)

        return place

    def block(self, rows: list[Row]) -> Block:
        """Read rows one by one, noting exactly what is wrong with each."""
        features = np.zeros((len(rows), self.layout.form.width))
        text = {
            role: as_text(cells[at] if at < len(cells) else "" for _, cells in rows)
            for role, at in self.layout.roles.items()
        }
        block = Block(features, text, self.place([number for number, _ in rows]))
        for row, (_, cells) in enumerate(rows):
            if len(cells) < self.n_used or not is_blank(cells[self.n_used :]):
                block.faults[row] = (
                    f"{block.place(row, None)} has {len(cells)} cells, not {self.n_used}"
                )
            elif not self.layout.holds_vectors:
                self._fill(block, row, [cells[at] for at in self.layout.features])
        if self.layout.holds_vectors:
            (at,) = self.layout.features
            self.fill_vectors(block, [cells[at] if at < len(cells) else "" for _, cells in rows])
        return block

    def fill_vectors(self, block: Block, cells: Any) -> None:
        """From the text of the one column of features, as a list or an Arrow array."""
        import pyarrow as pa

        from llknn_pipeline.readers.tables.vectors import to_matrix

        cells = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
        block.features, faults = to_matrix(cells, self.layout.form.width, block.row)
        block.faults = faults | block.faults

    def _fill(self, block: Block, row: int, cells: list[str]) -> None:
        if self.decimal != "," and "_" not in "".join(cells):
            try:
                block.features[row] = list(map(float, cells))
                return
            except ValueError:
                pass
        numbers = [to_number(cell, self.decimal) for cell in cells]
        if None not in numbers:
            block.features[row] = numbers
            return
        column = numbers.index(None)
        cell = cells[column].strip()
        cause = f"{cell!r} is not a number" if cell else "the value is missing"
        if is_number(cell):
            cause += f" with the decimal mark {self.decimal or '.'!r}, which --decimal sets"
        block.faults[row] = f"{block.place(row, column)}: {cause}"


def open_table(rows: list[Row], request: Request, source: object) -> tuple[Table, list[Row]]:
    """The table that begins with these non-blank rows, and those of them that are data."""
    if not rows:
        raise InputError(f"{source} has no rows")
    width = Counter(len(cells) for _, cells in rows[-_N_TOP_ROWS:][::-1]).most_common(1)[0][0]
    check_width(width, source)
    # To tell the header and the columns apart, a vector counts as one number.
    given, rows = rows, [(number, _with_vectors_as_numbers(cells)) for number, cells in rows]
    header, start = _find_header(rows, width, request, source)
    if n_above := start - (header is not None):
        request.notes.append(f"rows left out above the table: {n_above}")
    data = rows[start:]
    if not data and not request.may_be_empty:
        raise InputError(f"{source} has no rows below its header")
    regular = [cells for _, cells in data if len(cells) == width]
    if header is None:
        request.notes.append("no header: columns are numbered from 1")
        titles = [str(at + 1) for at in range(width)]
    else:
        titles = [cell.strip() for cell in header]
        # NumPy writes its header as a comment, and R writes no name above its row names.
        titles[0] = titles[0].removeprefix("# ")
        if titles[0] == "#" and len(titles) > width:
            del titles[0]
        if len(titles) < width and any(cells[-1].strip() for cells in regular):
            if len({cells[0] for cells in regular}) < len(regular):
                raise _odd_header(rows[start - 1], width, source)
            titles.insert(0, "")
    vector_widths = _vector_widths([cells for _, cells in given[start:] if len(cells) == width])
    columns = [
        Column(title or "", cells or [""] * len(regular), vector_widths.get(at, 0))
        for at, (title, cells) in enumerate(zip_longest(titles, zip(*regular, strict=True)))
    ]
    named = header is not None
    layout = lay_out(columns, named, request, source)
    used = [
        at for at, column in enumerate(columns) if (named and column.name) or not column.is_empty
    ]
    decimal = request.options.decimal or _decimal_mark(columns, layout, source)
    if decimal == ",":
        request.notes.append("decimal mark: ','")
    titles = [column.name for column in columns]
    return Table(source, titles, layout, decimal, used[-1] + 1), given[start:]


def _with_vectors_as_numbers(cells: list[str]) -> list[str]:
    if "[" not in "".join(cells):
        return cells
    return [MEASUREMENT if is_text_vector(cell) else cell for cell in cells]


def _vector_widths(rows: list[list[str]]) -> dict[int, int]:
    top = rows[:_N_TOP_ROWS]
    found = {at for cells in top for at, cell in enumerate(cells) if cell[:3].count("[")}
    return {at: width_of_text_vectors([cells[at] for cells in top]) for at in found}


def _ends(cells: list[str]) -> list[str]:
    half = _N_PROBED_CELLS // 2
    return cells if len(cells) <= _N_PROBED_CELLS else cells[:half] + cells[-half:]


def _find_header(
    rows: list[Row], width: int, request: Request, source: object
) -> tuple[list[str] | None, int]:
    """The header's cells, if any, and the index of the first row of data."""
    top = [cells for _, cells in rows[:_N_TOP_ROWS]]
    if request.like and request.like.columns and request.options.header is not False:
        known = set(map(column_key, request.like.columns))
        for at, cells in enumerate(top):
            if known <= set(map(column_key, cells)):
                return cells, at + 1
    n_numbers = [sum(map(is_number, _ends(cells))) for cells in top]
    n_filled = [sum(bool(cell.strip()) for cell in _ends(cells)) for cells in top]
    usual_numbers, usual_filled = (median_high(n[len(top) // 2 :]) for n in (n_numbers, n_filled))
    is_full = [2 * count > usual_filled for count in n_filled]
    first = next(
        (at for at, count in enumerate(n_numbers) if is_full[at] and 2 * count > usual_numbers),
        len(top),
    )
    above = [at for at in range(first) if is_full[at] and len(top[at]) >= width - 1]
    if request.options.header is False:
        return None, next((at for at in above if len(top[at]) == width), first)
    if above:
        at = next((at for at in above if any(map(names.suggests_labels, top[at]))), above[0])
        return top[at], at + 1
    if first == len(top):
        raise InputError(f"{source} holds no table of numbers")
    if request.options.header or _is_numeric_header(rows[first:], source):
        request.notes.append(f"header: row {rows[first][0]}, though it holds numbers")
        return top[first], first + 1
    # A row of data that is too short must be reported, not taken for a title.
    while first and 2 * n_numbers[first - 1] > n_filled[first - 1]:
        first -= 1
    if first and any(map(names.suggests_labels, top[first - 1])):
        raise _odd_header(rows[first - 1], width, source)
    return None, first


def _odd_header(header: Row, width: int, source: object) -> InputError:
    number, cells = header
    return InputError(
        f"{source}, row {number} has {len(cells)} cells, and the rows below have {width}; "
        "mend the header, or give --no-header to leave it out"
    )


def _is_numeric_header(rows: list[Row], source: object) -> bool:
    """Whether a first row of mostly numbers (0, 1, 2..., or wavelengths) names the columns."""
    (number, cells), below = rows[0], [cells for _, cells in rows[1:_N_TOP_ROWS]]
    if not below:
        return False
    columns = [Column("", column) for column in zip(*below, strict=False)]
    odd = [
        cell.strip()
        for cell, column in zip(cells, columns, strict=False)
        if not is_number(cell) and not is_missing(cell) and cell not in column.cells
        if names.suggests_labels(cell) or names.suggests_ids(cell) or not column.is_text
    ]
    if any(
        len(cell) > 1 and (names.suggests_labels(cell) or names.suggests_ids(cell)) for cell in odd
    ):
        return True
    numbers = _numbers(cells)
    counts = len(numbers) > 1 and numbers == list(range(len(numbers)))
    is_axis = len(numbers) >= _MIN_AXIS_LENGTH and _is_ordered(numbers)
    is_axis = is_axis and not any(_is_ordered(_numbers(row)) for row in below)
    # A short 0, 1, 2 can be a row of data, but not above fractions.
    if counts and (odd or is_axis or not all(column.is_whole for column in columns)):
        return True
    if odd or is_axis or (counts and len(numbers) > 2):
        word = f", as it holds {odd[0]!r}" if odd else ""
        raise InputError(
            f"{source}, row {number} could be a header or data{word}; give --header or --no-header"
        )
    return False


def _numbers(cells: list[str]) -> list[float]:
    found = (to_number(cell.replace(",", "."), None) for cell in cells)
    return [number for number in found if number is not None]


def _is_ordered(numbers: list[float]) -> bool:
    return bool(abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1)


def _decimal_mark(columns: list[Column], layout: Layout, source: object) -> str | None:
    """The mark that most cells prove; `1,234` proves neither. None where no cell has one."""
    marked = [
        (columns[at].name, cell)
        for at in layout.features
        if "," in "".join(columns[at].cells)
        for cell in columns[at].cells[:1000]
        if "," in cell or "." in cell
    ]
    has_points = any("." in "".join(columns[at].cells) for at in layout.features)
    votes: Counter[str] = Counter()
    for cell in map(itemgetter(1), marked):
        valid = [mark for mark in ".," if to_number(cell, mark) is not None]
        votes.update(valid if len(valid) == 1 else ())
    if votes:
        return votes.most_common(1)[0][0]
    if has_points and any(
        is_number(cell) and to_number(cell, ",") is None
        for at in layout.features
        for cell in columns[at].cells
    ):
        return "."
    for name, cell in marked:
        if is_number(cell):
            raise InputError(
                f"{source}, column {name!r}: {cell.strip()!r} could have a decimal mark or a "
                "thousands separator; give --decimal ',' or --decimal '.'"
            )
    return None
