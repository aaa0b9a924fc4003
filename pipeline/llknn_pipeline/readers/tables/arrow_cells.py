"""Arrow columns as raw values, where a cast is not enough. Each distinct cell is read once."""

import numpy as np
import pyarrow as pa

from llknn.preprocessing.table_cells import as_text, codes_of_cells, number_or_gap
from llknn_pipeline.readers.tables.vectors import plain


def distinct_cells(column: pa.Array) -> tuple[list[str], np.ndarray]:
    """As text, and each row's index into them. The last stands for a null."""
    if not isinstance(column, pa.DictionaryArray):
        column = plain(column)
        column = column.cast(pa.string()) if pa.types.is_null(column.type) else column
        column = column.dictionary_encode()
    cells = [*as_text(column.dictionary.to_pylist()), ""]
    return cells, column.indices.cast(pa.int32()).fill_null(len(cells) - 1).to_numpy()


def as_codes(column: pa.Array) -> np.ndarray:
    cells, indices = distinct_cells(column)
    return codes_of_cells(cells)[indices]


def as_numbers(column: pa.Array) -> tuple[np.ndarray, dict[int, str]]:
    """The values, and for each row that has no number, its text."""
    try:
        return plain(column).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), {}
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cells, indices = distinct_cells(column)
    numbers = list(map(number_or_gap, cells))
    bad_rows = np.flatnonzero(np.array([number is None for number in numbers])[indices]).tolist()
    return np.array(numbers, np.float64)[indices], {row: cells[indices[row]] for row in bad_rows}
