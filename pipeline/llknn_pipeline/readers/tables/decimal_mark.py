"""Whether a table of text cells writes its fractions with a point or a comma."""

from collections import Counter

from llknn.errors import InputError
from llknn.preprocessing.table_cells import is_number, to_number
from llknn_pipeline.readers.tables.columns.column import Column

_N_VOTING_ROWS = 1000


def find_decimal_mark(features: list[Column], source: object) -> str | None:
    """The mark that most cells prove; `1,234` proves neither. None where no cell has one."""
    marked = [
        (column.name, cell)
        for column in features
        if "," in "".join(column.cells)
        for cell in column.cells[:_N_VOTING_ROWS]
        if "," in cell or "." in cell
    ]
    votes: Counter[str] = Counter()
    for _, cell in marked:
        possible = [mark for mark in ".," if to_number(cell, mark) is not None]
        if len(possible) == 1:
            votes.update(possible)
    if votes:
        return votes.most_common(1)[0][0]
    has_points = any("." in "".join(column.cells) for column in features)
    if has_points and any(_needs_a_point(cell) for column in features for cell in column.cells):
        return "."
    for name, cell in marked:
        if is_number(cell):
            raise InputError(
                f"{source}, column {name!r}: {cell.strip()!r} could have a decimal mark or a "
                "thousands separator; give --decimal ',' or --decimal '.'"
            )
    return None


def _needs_a_point(cell: str) -> bool:
    return is_number(cell) and to_number(cell, ",") is None
