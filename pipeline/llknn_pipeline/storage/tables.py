"""Tables for people and other programs: CSV, Parquet or JSON lines, appearing all at once."""

import json
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llknn_pipeline.storage.streams import atomic_file

_FORMULA = r"^[\s]*[=+\-@]|^[\t\r]"
# A number is no formula, and nor are signs with nothing to work on, such as the labels + and -.
_HARMLESS = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$|^[+\-/=@]+$"


def write_table(location: str, parts: Iterable[pa.Table]) -> None:
    """Stream `parts`, of which there is at least one, to a location that has been checked."""
    is_csv = not location.lower().endswith((".jsonl", ".parquet"))
    parts = map(_safe_in_spreadsheets, parts) if is_csv else iter(parts)
    first = next(parts)
    parts = chain([first], parts)
    with atomic_file(location) as file:
        if location.lower().endswith(".jsonl"):
            for row in chain.from_iterable(part.to_pylist() for part in parts):
                file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
            return
        if is_csv:
            from pyarrow.csv import CSVWriter as Writer
        else:
            from pyarrow.parquet import ParquetWriter as Writer
        with Writer(file, first.schema) as writer:
            for part in parts:
                writer.write_table(part)


def _safe_in_spreadsheets(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guard(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if not pa.types.is_string(column.type):
            return column
        is_formula = pc.and_not(
            pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _HARMLESS)
        )
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)

    names = guard(pa.chunked_array([table.column_names])).to_pylist()
    return pa.table([guard(column) for column in table.columns], names=names)


def id_column(ids: np.ndarray) -> pa.Array:
    return pa.array(ids) if ids.dtype.kind == "i" else pa.array(ids.tolist(), pa.string())
