"""What a table's cell stands for: a number, a category or a gap.

Files and DataFrames are both read by these rules, so that one table gives one model.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from llknn.categories import category_codes

_GAPS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
# The further ones are real categories, as in a column of symptoms or of signs.
GAPS_AMONG_NUMBERS = _GAPS | {"none", "-", "."}
_FLAGS = {"true": 1.0, "false": 0.0}
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_PLAIN = re.compile(r"-?[0-9]+([.,][0-9]+)?")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_WHOLE = re.compile(r"(-?)0*([0-9]+)(\.0+)?")


def is_missing(cell: str) -> bool:
    """Whether it would be a gap in a column of numbers."""
    return cell.strip().lower() in GAPS_AMONG_NUMBERS


def to_number(cell: str, decimal: str | None) -> float | None:
    """None if the cell is no number. Thousands may be grouped once the decimal mark is known."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if decimal and _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d{decimal}-]", "", text)
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(decimal or ".", "."))
    except ValueError:
        return _FLAGS.get(text.lower())


def is_number(cell: str) -> bool:
    """Under either decimal mark."""
    if _PLAIN.fullmatch(cell):
        return True
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def number_or_gap(cell: str, decimal: str | None = None) -> float | None:
    """NaN for a gap, and None for any other cell that is no number."""
    return np.nan if is_missing(cell) else to_number(cell, decimal)


def codes_of_cells(cells: Iterable[str]) -> np.ndarray:
    """The `category_codes` of a column's distinct cells, and NaN for gaps.

    A whole number counts by its value: a spreadsheet makes `2134` of `02134`, and pandas `2134.0`.
    """

    def category(cell: str) -> str | None:
        if whole := _WHOLE.fullmatch(cell):
            return whole[1] + whole[2]
        return None if cell.lower() in _GAPS else cell.rstrip(".") or cell

    return category_codes(category(unicodedata.normalize("NFKC", cell)) for cell in as_text(cells))


def as_text(values: Iterable[Any]) -> list[str]:
    """Typed values as a user would write them: 1.0 is `1`, and a missing value is empty."""
    values = list(values)
    if set(map(type, values)) == {int}:  # The commonest labels need no more.
        return list(map(str, values))
    texts = (value if type(value) is str else _spelled(value) for value in values)
    return [text.rstrip("\0").strip() for text in texts]


def _spelled(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
