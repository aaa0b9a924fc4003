"""Cells of text that hold a whole vector."""

import re
from collections import Counter
from collections.abc import Sequence

# A cell that stands for a measurement, where only its kind matters.
MEASUREMENT = "0.5"
_TEXT_VECTOR = re.compile(r"\s*\[[\s\[]*[-+]?(\.?\d|nan|inf|np\.).*\]\s*", re.DOTALL)


def is_text_vector(cell: str) -> bool:
    """Such as `[0.1, 0.2]`, or as NumPy prints it, `[0.1 0.2]`."""
    is_bracketed = "[" in cell[:3] and _TEXT_VECTOR.fullmatch(cell)
    return bool(is_bracketed and re.search(r"[\w.)][\s,]+[-+\w.]", cell))  # `[1]` is a footnote.


def width_of_text_vectors(cells: Sequence[str]) -> int:
    """The usual length of a column's vectors, or 0 if it does not hold vectors."""
    lengths = Counter(len(re.findall(r"[^\s,\[\]]+", c)) for c in cells if is_text_vector(c))
    if 2 * lengths.total() <= sum(map(bool, cells)):
        return 0
    return lengths.most_common(1)[0][0]
