"""What the first cells of a column say about it."""

from dataclasses import dataclass
from functools import cached_property

from llknn.preprocessing.column_sample import ROWS_TO_TELL, ColumnSample
from llknn.preprocessing.table_cells import to_number

_ROWS_TO_TELL_SERIAL = 20


@dataclass(frozen=True)
class Column(ColumnSample):
    """A name (the position from 1, in a table with no header) and the first cells, as text."""

    vector_width: int = 0  # Where each cell is a vector. `cells` then only stand for them.
    is_index: bool = False  # The file says that it is its table's index.
    is_opaque: bool = False  # It holds records or bytes.
    is_partition: bool = False  # It comes from the name of a Hive folder.

    @cached_property
    def is_empty(self) -> bool:
        return not any(cell.strip() for cell in self.cells)

    @property
    def repeats(self) -> bool:
        return len(set(self.cells)) < len(self.cells)

    @property
    def is_whole(self) -> bool:
        numbers = (to_number(cell.replace(",", "."), None) for cell in set(self.cells))
        return all(number is None or number.is_integer() for number in numbers)

    @property
    def counts_rows(self) -> bool:
        cells = [cell.strip() for cell in self.cells]
        return len(cells) >= ROWS_TO_TELL and any(
            cells == [str(row + first) for row in range(len(cells))] for first in (0, 1)
        )

    @property
    def is_serial(self) -> bool:
        """Each cell is one more than the one above, from any start."""
        if len(self.cells) < _ROWS_TO_TELL_SERIAL or not self.cells[0].strip().isdecimal():
            return False
        numbered = enumerate(self.cells, int(self.cells[0]))
        return all(cell.strip() == str(number) for number, cell in numbered)
