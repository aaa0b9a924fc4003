"""A column whose every cell is a vector, as a matrix.

Cells may be lists, nested lists, Arrow tensors, Spark's dense or sparse vectors, or text such as
`[0.1, 0.2]` and NumPy's `[0.1 0.2]`.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llknn.preprocessing.table_cells import is_number
from llknn_pipeline.readers.text_vectors import width_of_text_vectors

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_SPARK_FIELDS = {"type", "size", "indices", "values"}
_N_PROBED_ROWS = 100


def is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    checks = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
    return any(check(kind) for check in checks)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain(column: pa.Array) -> pa.Array:
    """The values that an extension type or a dictionary stands for."""
    if isinstance(column, pa.ExtensionArray):
        return column.storage
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def _is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == _SPARK_FIELDS


def width_of(column: pa.Array) -> int:
    """The usual length of its vectors, or 0 if its cells are none."""
    column = plain(column)
    if is_text(column.type):
        return width_of_text_vectors(column[:_N_PROBED_ROWS].drop_null().to_pylist())
    if _is_spark_vector(column.type):
        lengths = _spark_lengths(column)
    elif isinstance(column.type, _LISTS):
        values, lengths = _flattened(column)
        lengths = lengths * is_numeric(values.type)
    else:
        return 0
    return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())


def to_matrix(
    column: pa.Array, width: int, place: Callable[[int], str]
) -> tuple[np.ndarray, dict[int, str]]:
    """The rows, and what is wrong with each bad one, which is left as zeros."""
    column = plain(column)
    faults: dict[int, str] = {}
    if is_text(column.type):
        column, faults = _parsed(column, place)
    is_spark = _is_spark_vector(column.type)
    values, lengths = _flattened(pc.struct_field(column, "values") if is_spark else column)
    sizes = _spark_lengths(column) if is_spark else lengths
    for row in np.flatnonzero(sizes != width).tolist():
        faults.setdefault(row, f"{place(row)} has {sizes[row]} values, not {width}")
    if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        values = values.cast(pa.float64(), safe=False)
    numbers = values.to_numpy(zero_copy_only=False)  # A null becomes NaN.
    # A sparse vector that lists every value lists them in order, as a dense one does.
    if not faults and (lengths == width).all():
        return numbers.reshape(-1, width), faults
    rows = np.repeat(np.arange(len(column)), lengths)
    places = np.arange(len(rows)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    if is_spark:
        is_sparse = pc.equal(pc.struct_field(column, "type"), 0).fill_null(False)
        indices = pc.struct_field(column, "indices").filter(is_sparse).flatten()
        places[is_sparse.to_numpy(zero_copy_only=False)[rows]] = indices.to_numpy()
    matrix, is_good = np.zeros((len(column), width), numbers.dtype), (sizes == width)[rows]
    matrix[rows[is_good], places[is_good]] = numbers[is_good]
    return matrix, faults


def _flattened(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The innermost values of all cells, and how many of them each cell has."""
    values, bounds = lists, np.arange(len(lists) + 1)
    if pa.types.is_null(lists.type):
        return lists[:0], np.zeros(len(lists), np.int64)
    while isinstance(values.type, _LISTS):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        values, bounds = plain(values.flatten()), np.r_[0, np.cumsum(lengths)][bounds]
    return values, np.diff(bounds)


def _spark_lengths(vectors: pa.Array) -> np.ndarray:
    """Only a sparse vector states its size."""
    dense = pc.list_value_length(pc.struct_field(vectors, "values"))
    stated = pc.struct_field(vectors, "size").cast(dense.type)
    return pc.coalesce(stated, dense).fill_null(0).to_numpy()


def _parsed(cells: pa.Array, place: Callable[[int], str]) -> tuple[pa.Array, dict[int, str]]:
    spaced = pc.replace_substring(cells.cast(pa.large_string()), ",", " ")
    if pc.any(pc.match_substring(spaced[:_N_PROBED_ROWS], "np.")).as_py():
        # As `list(array)` prints under NumPy 2.
        spaced = pc.replace_substring_regex(spaced, r"np\.\w+\(|\)", "")
    words = pc.ascii_split_whitespace(pc.ascii_trim(spaced, "[] \t\r\n"))
    try:
        return words.cast(pa.list_(pa.float64())), {}
    except pa.ArrowInvalid:
        pass
    lists, faults = [], {}
    for row, listed in enumerate(words.to_pylist()):
        own = [word for word in (word.strip("[]") for word in listed or []) if word]
        bad = next((word for word in own if not is_number(word)), None)
        if bad == "...":
            faults[row] = f"{place(row)}: NumPy has cut the vector short; save it with .tolist()"
        elif bad is not None:
            faults[row] = f"{place(row)}: {bad!r} is not a number"
        lists.append([] if bad else list(map(float, own)))
    return pa.array(lists, pa.list_(pa.float64())), faults
