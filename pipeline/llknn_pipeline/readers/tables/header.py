"""Finding the header among the first rows of a table, and the names that it gives."""

from statistics import median_high

import numpy as np

from llknn.errors import InputError
from llknn.preprocessing.table_cells import is_missing, is_number, to_number
from llknn_pipeline.form import column_key
from llknn_pipeline.readers import names
from llknn_pipeline.readers.reading import ReadRequest
from llknn_pipeline.readers.tables.columns.column import Column

Row = tuple[int, list[str]]
"""A row's number as an editor shows it, and its cells."""

N_TOP_ROWS = 50
_N_PROBED_CELLS = 64
_MIN_AXIS_LENGTH = 8


def find_header(
    rows: list[Row], width: int, request: ReadRequest, source: object
) -> tuple[list[str] | None, int]:
    """The header's cells, if any, and the index of the first row of data."""
    top = [cells for _, cells in rows[:N_TOP_ROWS]]
    if request.like and request.like.columns and request.options.header is not False:
        known = set(map(column_key, request.like.columns))
        for at, cells in enumerate(top):
            if known <= set(map(column_key, cells)):
                return cells, at + 1
    # Data begins at the first row with over half the usual number of filled cells and of numbers.
    # A full row above that is a header, and a sparse one is a title.
    n_numbers = [sum(map(is_number, _ends(cells))) for cells in top]
    n_filled = [sum(bool(cell.strip()) for cell in _ends(cells)) for cells in top]
    usual_numbers, usual_filled = (median_high(n[len(top) // 2 :]) for n in (n_numbers, n_filled))
    is_full = [2 * count > usual_filled for count in n_filled]
    first = next(
        (at for at, count in enumerate(n_numbers) if is_full[at] and 2 * count > usual_numbers),
        len(top),
    )
    first = next((at for at in range(first) if _is_data(at, top, width, request)), first)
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


def _is_data(at: int, top: list[list[str]], width: int, request: ReadRequest) -> bool:
    """For a row with few numbers: whether its cells are gaps, or categories of the rows below."""
    cells, like = top[at], request.like
    if len(cells) != width:
        return False
    if like and like.categorical and not like.columns and not request.options.header:
        return all(map(str.strip, cells)) or any(map(is_number, cells))
    # A header may come again where files were joined.
    later = top[max(at + 1, len(top) // 4) :]
    below = [_ends(row) for row in later if len(row) == width and row != cells]
    filled = [(place, cell) for place, cell in enumerate(_ends(cells)) if cell.strip()]
    words = [(place, cell) for place, cell in filled if not is_number(cell)]
    n_known = sum(
        is_missing(cell) or any(row[place] == cell for row in below) for place, cell in words
    )
    has_role = any(len(cell) > 1 and _names_a_role(cell) for _, cell in words)
    return 2 * n_known > len(words) and not has_role


def column_titles(header: Row, regular: list[list[str]], width: int, source: object) -> list[str]:
    """The header's names, lined up with the `regular` rows, which have `width` cells."""
    titles = [cell.strip() for cell in header[1]]
    # NumPy writes its header as a comment.
    titles[0] = titles[0].removeprefix("# ")
    if titles[0] == "#" and len(titles) > width:
        del titles[0]
    # R writes no name above its row names, which are distinct.
    if len(titles) < width and any(cells[-1].strip() for cells in regular):
        if len({cells[0] for cells in regular}) < len(regular):
            raise _odd_header(header, width, source)
        titles.insert(0, "")
    return titles


def _odd_header(header: Row, width: int, source: object) -> InputError:
    number, cells = header
    return InputError(
        f"{source}, row {number} has {len(cells)} cells, and the rows below have {width}; "
        "mend the header, or give --no-header to leave it out"
    )


def _is_numeric_header(rows: list[Row], source: object) -> bool:
    """Whether a first row of mostly numbers (0, 1, 2..., or wavelengths) names the columns."""
    (number, cells), below = rows[0], [cells for _, cells in rows[1:N_TOP_ROWS]]
    if not below:
        return False
    columns = [Column("", column) for column in zip(*below, strict=False)]
    # Text that would be out of place in a row of data.
    words = [
        cell.strip()
        for cell, column in zip(cells, columns, strict=False)
        if not is_number(cell) and not is_missing(cell) and cell not in column.cells
        if _names_a_role(cell) or not column.is_text
    ]
    if any(len(word) > 1 and _names_a_role(word) for word in words):
        return True
    numbers = _numbers(cells)
    counts_from_zero = len(numbers) > 1 and numbers == list(range(len(numbers)))
    is_axis = len(numbers) >= _MIN_AXIS_LENGTH and _is_ordered(numbers)
    is_axis = is_axis and not any(_is_ordered(_numbers(row)) for row in below)
    # A short 0, 1, 2 can be a row of data, but not above fractions.
    if counts_from_zero and (words or is_axis or not all(column.is_whole for column in columns)):
        return True
    if words or is_axis or (counts_from_zero and len(numbers) > 2):
        word = f", as it holds {words[0]!r}" if words else ""
        raise InputError(
            f"{source}, row {number} could be a header or data{word}; give --header or --no-header"
        )
    return False


def _names_a_role(cell: str) -> bool:
    return names.suggests_labels(cell) or names.suggests_ids(cell)


def _numbers(cells: list[str]) -> list[float]:
    found = (to_number(cell.replace(",", "."), None) for cell in cells)
    return [number for number in found if number is not None]


def _is_ordered(numbers: list[float]) -> bool:
    """Strictly rising or strictly falling."""
    return bool(abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1)


def _ends(cells: list[str]) -> list[str]:
    """The first and last cells, which are enough to judge a wide row."""
    half = _N_PROBED_CELLS // 2
    return cells if len(cells) <= _N_PROBED_CELLS else cells[:half] + cells[-half:]
