"""What the first cells of a table's column say that it holds: numbers, categories or other text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from llknn.preprocessing.table_cells import is_missing, is_number

ROWS_TO_TELL = 5
_N_PROBED = 25
_REMARKS = re.compile(r"(remark|comment|note|description)s?", re.IGNORECASE)
# Text with a larger share of distinct cells is remarks or names, and no categories.
_MOST_DISTINCT_SHARE = 0.75
# Such as `12 cm`, `$5` or `40%`, but not `11th` or `10-19`.
_QUANTITY = re.compile(
    r"[-+(]?([$€£¥₹]\s?)?[-+]?[.,]?\d[\d.,\s]*"
    r"((?!(st|nd|rd|th)$)([^\W\d_]|[%°$€£¥₹/²³'\"\s])+\.?)?\)?"
)
_DATE_OR_TIME = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?([-/.])\s?\d\d?\2\s?\d{2,4}|\d\d?:\d\d"
    r"|\d\d?[- ][^\W\d]{3,9}[- ]\d{2,4}|[^\W\d]{3,9} \d\d?, \d{4}|\d{4}\.\d\d\.\d\d)([T\s:].*)?"
)


@dataclass(frozen=True)
class ColumnSample:
    name: str
    cells: Sequence[str]
    is_nominal: bool = field(default=False, kw_only=True)  # Its type says that it is categories.

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if not is_missing(cell)]

    @cached_property
    def is_text(self) -> bool:
        """Mostly words. A few among numbers are bad cells instead."""
        probed = self.cells[:: max(1, len(self.cells) // _N_PROBED)]
        filled = [cell for cell in probed if not is_missing(cell)]
        if 2 * len(filled) <= len(probed):
            filled = self.filled[:: max(1, len(self.filled) // _N_PROBED)]
        return 2 * sum(map(is_number, filled)) < len(filled)

    @cached_property
    def holds_quantities(self) -> bool:
        """Text that was meant as numbers."""
        return self._mostly_matches(_QUANTITY)

    @cached_property
    def holds_dates(self) -> bool:
        return self.is_text and self._mostly_matches(_DATE_OR_TIME)

    @property
    def is_free_text(self) -> bool:
        """Remarks, names and the like."""
        if not self.is_text or self.holds_quantities:
            return False
        is_long = len(self.cells) >= ROWS_TO_TELL
        return bool(_REMARKS.fullmatch(self.name.strip())) or (is_long and self._is_diverse)

    @property
    def holds_categories(self) -> bool:
        if not self.is_text:
            return self.is_nominal
        if self.is_nominal:
            return not self._is_diverse or len(self.cells) < ROWS_TO_TELL
        return not (self._is_diverse or self.holds_quantities or self.holds_dates)

    @property
    def _is_diverse(self) -> bool:
        return len(set(self.filled)) > _MOST_DISTINCT_SHARE * max(len(self.filled), 2)

    def _mostly_matches(self, pattern: re.Pattern[str]) -> bool:
        probed = self.filled[: 4 * _N_PROBED]
        return 2 * sum(bool(pattern.fullmatch(cell)) for cell in probed) > len(probed)
