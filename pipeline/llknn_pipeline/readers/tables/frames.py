"""A DataFrame of pandas or Dask, or any table that offers an Arrow stream, as Arrow batches."""

from itertools import chain
from typing import Any

import pyarrow as pa

from llknn.estimators.frames import is_frame
from llknn.preprocessing.table_cells import as_text
from llknn_pipeline.readers.tables.arrow_parts import Streamed


def open_frame(table: Any) -> Streamed:
    if is_frame(table):
        # Any other index tells which of a larger frame's rows these are.
        is_plain = table.index.name is None and table.index.equals(
            table[[]].reset_index(drop=True).index
        )
        whole = _as_arrow(table, keeps_index=not is_plain)
        return Streamed(whole.schema, iter(whole.to_batches()), len(whole))
    if not hasattr(table, "partitions"):
        stream = pa.RecordBatchReader.from_stream(table)
        return Streamed(stream.schema, iter(stream))
    # An index with no name often counts anew in each partition.
    keeps_index = table.index.name is not None
    parts = (_as_arrow(part.compute(), keeps_index=keeps_index) for part in table.partitions)
    first = next(parts)
    batches = (batch for part in chain([first], parts) for batch in part.to_batches())
    return Streamed(first.schema, batches)


def _as_arrow(frame: Any, *, keeps_index: bool) -> pa.Table:
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    for name, column in frame.items():
        if _holds_intervals(column):
            frame[name] = column.astype("category").cat.rename_categories(str)
        elif column.dtype == object and not _is_of_one_type(column):
            frame[name] = as_text(column.to_numpy(object, na_value=None))
    return pa.Table.from_pandas(frame, preserve_index=keeps_index)


def _holds_intervals(column: Any) -> bool:
    """As `pandas.cut` makes. Arrow would hold each as a pair of numbers, which is no category."""
    dtype = column.dtype.categories.dtype if column.dtype.name == "category" else column.dtype
    return dtype.name.startswith("interval")


def _is_of_one_type(column: Any) -> bool:
    """Arrow refuses numbers among words, which as text are read like a file's cells."""
    try:
        pa.array(column)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return False
    return True
