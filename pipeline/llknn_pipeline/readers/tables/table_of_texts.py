"""Rows of cells, from a CSV file or a sheet, of which one column holds texts to embed.

Such a table may have no number at all, so its header is told by its words.
"""

from collections import Counter
from itertools import zip_longest

from llknn.errors import InputError
from llknn.preprocessing.table_cells import is_number
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.reading import ReadRequest
from llknn_pipeline.readers.tables.columns.column import Column
from llknn_pipeline.readers.tables.columns.layout import lay_out
from llknn_pipeline.readers.tables.header import N_TOP_ROWS, Row, column_titles
from llknn_pipeline.readers.tables.text_table import Table

_MOST_WORDS_A_NAME = 3


def open_table_of_texts(
    rows: list[Row], request: ReadRequest, source: object
) -> tuple[Table, list[Row]]:
    """The table that begins with these non-blank rows, and those of them that are data."""
    if not rows:
        raise InputError(f"{source} has no rows")
    header_at = _header_position([cells for _, cells in rows[:N_TOP_ROWS]], request, source)
    data = rows if header_at is None else rows[header_at + 1 :]
    if not data and not request.may_be_empty:
        raise InputError(f"{source} has no rows below its header")
    if header_at is None:
        request.notes.append("no header: columns are numbered from 1")
        titles = [str(at + 1) for at in range(usual_width([cells for _, cells in data]))]
    else:
        if header_at:
            request.notes.append(f"rows left out above the table: {header_at}")
        titles = _titles(rows[header_at], [cells for _, cells in data], source)
    regular = [cells for _, cells in data if len(cells) == len(titles)]
    columns = [
        Column(title, cells or ())
        for title, cells in zip_longest(titles, zip(*regular, strict=True))
    ]
    layout = lay_out(columns, header_at is not None, request, source)
    return Table(source, titles, layout, None, len(titles)), data


def usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def names_a_column(cell: str, request: ReadRequest) -> bool:
    """Whether the cell is a name that the options or training gave, or a usual one."""
    hints = (names.suggests_texts, names.suggests_labels, names.means_ids)
    return _is_the_texts_name(cell, request) or (len(cell) > 1 and any(f(cell) for f in hints))


def _is_the_texts_name(cell: str, request: ReadRequest) -> bool:
    known = request.options.features or (request.like and request.like.text_column)
    return bool(known and not known.isdecimal() and plain_name(cell) == plain_name(known))


def _titles(header: Row, data: list[list[str]], source: object) -> list[str]:
    """Rows are longer than the header where commas were not quoted, or R wrote its row names."""
    width = len(header[1])
    longer = [cells for cells in data if len(cells) == width + 1 and cells[0].isdecimal()]
    has_row_names = data and len(longer) == len(data)
    return column_titles(header, longer, width + bool(has_row_names), source)


def _header_position(top: list[list[str]], request: ReadRequest, source: object) -> int | None:
    if request.options.header is False:
        return None
    # Titles above a table fill one cell.
    n_filled = [sum(bool(cell.strip()) for cell in cells) for cells in top]
    is_wide = 2 * sum(count > 1 for count in n_filled) > len(top)
    at = next(at for at, count in enumerate(n_filled) if count > 1) if is_wide else 0
    if any(names_a_column(cell, request) for cell in top[0]) and len(top[0]) > 1:
        at = 0
    cells, below = top[at], top[at + 1 :]
    if request.options.header or any(_is_the_texts_name(cell, request) for cell in cells):
        return at
    recurs = any(
        cell and row[place : place + 1] == [cell] and row != cells
        for place, cell in enumerate(cells)
        for row in below
    )
    is_like_data = any(is_number(c) or len(c.split()) > _MOST_WORDS_A_NAME for c in cells)
    if recurs or is_like_data:
        return None
    if any(names_a_column(cell, request) for cell in cells):
        return at
    if len(cells) == 1 and len(cells[0].split()) > 1:
        return None
    raise InputError(
        f"{source}: the row {names.listed(cells)} could be a header or data; give --header or "
        "--no-header"
    )
