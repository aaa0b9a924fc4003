"""Rows of text cells, from a CSV file or a sheet: the table they form, and its numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn.preprocessing.table_cells import as_text, codes_of_cells, is_number, number_or_gap
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import Block, Place, ReadRequest
from llknn_pipeline.readers.tables.columns.column import Column
from llknn_pipeline.readers.tables.columns.layout import Layout, lay_out
from llknn_pipeline.readers.tables.decimal_mark import find_decimal_mark
from llknn_pipeline.readers.tables.header import N_TOP_ROWS, Row, column_titles, find_header
from llknn_pipeline.readers.text_vectors import MEASUREMENT, is_text_vector, width_of_text_vectors


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


@dataclass(frozen=True)
class Table:
    source: object
    names: list[str]
    layout: Layout
    decimal: str | None
    n_used: int  # The cells of a row. Any after them must be blank.

    @cached_property
    def number_columns(self) -> list[int]:
        return [self.layout.features[place] for place in self.layout.number_places]

    def place(self, numbers: Sequence[int]) -> Place:
        """For a block whose rows have these numbers in the file."""

        def place(row: int, column: int | None) -> str:
            where = f"{self.source}, row {numbers[row]}"
            if column is None or self.layout.holds_vectors:
                return where
            return f"{where}, column {self.names[self.layout.features[column]]!r}"

        return place

    def block(self, rows: list[Row]) -> Block:
        """Read rows one by one, noting exactly what is wrong with each."""
        features = np.zeros((len(rows), self.layout.form.width))
        text = {role: as_text(_column(rows, at)) for role, at in self.layout.roles.items()}
        block = Block(features, text, self.place([number for number, _ in rows]))
        block.kept = [as_text(_column(rows, at)) for at in self.layout.kept]
        block.has_columns = not self.layout.holds_vectors
        numbers = np.zeros((len(rows), len(self.number_columns)))
        for row, (_, cells) in enumerate(rows):
            if len(cells) < self.n_used or not is_blank(cells[self.n_used :]):
                block.faults[row] = (
                    f"{block.place(row, None)} has {len(cells)} cells, not {self.n_used}"
                )
            elif not self.layout.holds_vectors:
                numbers[row] = self._numbers(block, row, [cells[at] for at in self.number_columns])
        if self.layout.holds_texts:
            block.texts = as_text(_column(rows, self.layout.features[0]))
            return block
        if self.layout.holds_vectors:
            self.fill_vectors(block, _column(rows, self.layout.features[0]))
            return block
        features[:, self.layout.number_places] = numbers
        for place in self.layout.form.categorical:
            cells = _column(rows, self.layout.features[place])
            distinct = list(set(cells))
            code_of = dict(zip(distinct, codes_of_cells(distinct).tolist(), strict=True))
            features[:, place] = list(map(code_of.get, cells))
        return block

    def fill_vectors(self, block: Block, cells: Any) -> None:
        """From the text of the one column of features, as a list or an Arrow array."""
        import pyarrow as pa

        from llknn_pipeline.readers.tables.vectors import to_matrix

        cells = pa.array(cells, pa.string()) if isinstance(cells, list) else cells
        block.features, faults = to_matrix(cells, self.layout.form.width, block.row)
        block.faults = faults | block.faults

    def _numbers(self, block: Block, row: int, cells: list[str]) -> Sequence[float | None]:
        """Of a row's cells in the `number_columns`. The first that is none is the row's fault."""
        # The quick way, unless `float` would misread a cell: it takes `1_0` for 10.
        if self.decimal != "," and "_" not in "".join(cells):
            try:
                return list(map(float, cells))
            except ValueError:
                pass
        numbers = [number_or_gap(cell, self.decimal) for cell in cells]
        if None in numbers:
            cell = cells[at := numbers.index(None)].strip()
            cause = f"{cell!r} is not a number"
            if is_number(cell):
                cause += f" with the decimal mark {self.decimal or '.'!r}, which --decimal sets"
            block.faults[row] = f"{block.place(row, self.layout.number_places[at])}: {cause}"
        return numbers


def _column(rows: list[Row], at: int) -> list[str]:
    return [cells[at] if at < len(cells) else "" for _, cells in rows]


def open_table(rows: list[Row], request: ReadRequest, source: object) -> tuple[Table, list[Row]]:
    """The table that begins with these non-blank rows, and those of them that are data."""
    if not rows:
        raise InputError(f"{source} has no rows")
    # The commonest length among the last rows, which are surely data.
    width = Counter(len(cells) for _, cells in rows[-N_TOP_ROWS:][::-1]).most_common(1)[0][0]
    check_width(width, source)
    # To tell the header and the columns apart, a vector counts as one number.
    given, rows = rows, [(number, _with_vectors_as_numbers(cells)) for number, cells in rows]
    header, start = find_header(rows, width, request, source)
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
        titles = column_titles(rows[start - 1], regular, width, source)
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
    features = [columns[layout.features[place]] for place in layout.number_places]
    decimal = request.options.decimal or find_decimal_mark(features, source)
    if decimal == ",":
        request.notes.append("decimal mark: ','")
    titles = [column.name for column in columns]
    return Table(source, titles, layout, decimal, used[-1] + 1), given[start:]


def _with_vectors_as_numbers(cells: list[str]) -> list[str]:
    if "[" not in "".join(cells):
        return cells
    return [MEASUREMENT if is_text_vector(cell) else cell for cell in cells]


def _vector_widths(rows: list[list[str]]) -> dict[int, int]:
    top = rows[:N_TOP_ROWS]
    found = {at for cells in top for at, cell in enumerate(cells) if cell[:3].count("[")}
    return {at: width_of_text_vectors([cells[at] for cells in top]) for at in found}
