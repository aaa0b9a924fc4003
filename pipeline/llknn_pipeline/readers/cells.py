"""Cells as numbers, and values as label text."""

import re
from collections.abc import Iterable
from typing import Any

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."}
_FLAGS = {"true": 1.0, "false": 0.0}
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_PLAIN = re.compile(r"-?[0-9]+([.,][0-9]+)?")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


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


def as_text(values: Iterable[Any]) -> list[str]:
    """Typed values as a user would write them: 1.0 is `1`, and a missing value is empty."""
    texts = (value if type(value) is str else _spelled(value) for value in values)
    return [text.rstrip("\0").strip() for text in texts]


def _spelled(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)
