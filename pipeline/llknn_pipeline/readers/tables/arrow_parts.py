"""What a file must offer to be read as Arrow batches, and the formats that need no more."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np
import pyarrow as pa

from llknn.errors import InputError
from llknn_pipeline.read_ahead import map_ahead
from llknn_pipeline.readers.source import Source

_JSON_PIECE_BYTES = 1 << 24
_JSON_THREADS = 2


@dataclass(frozen=True)
class Batch:
    columns: pa.RecordBatch
    features: np.ndarray | None = None  # Where the format has a better way than through columns.


class Part(Protocol):
    schema: pa.Schema
    n_rows: int | None

    def sample(self, names: list[str], n_rows: int) -> pa.RecordBatch:
        """At least these columns, of its first rows."""

    def batches(self, features: list[str], others: list[str], n_rows: int) -> Iterator[Batch]:
        """At least these columns, of at most `n_rows` rows at a time."""


class Streamed:
    """A part whose library gives all its columns, in batches of its own choosing."""

    def __init__(
        self, schema: pa.Schema, batches: Iterator[pa.RecordBatch], n_rows: int | None = None
    ) -> None:
        self.schema, self.n_rows = schema, n_rows
        self._batches: Iterator[pa.RecordBatch] = filter(len, batches)

    def sample(self, names: list[str], n_rows: int) -> pa.RecordBatch:
        first = next(self._batches, pa.RecordBatch.from_pylist([], self.schema))
        self._batches = chain([first], self._batches)
        return first[:n_rows]

    def batches(self, features: list[str], others: list[str], n_rows: int) -> Iterator[Batch]:
        for batch in self._batches:
            for start in range(0, len(batch), n_rows):
                yield Batch(batch[start : start + n_rows])


def open_arrow(source: Source, opened: ExitStack) -> Streamed:
    """Arrow's file and stream formats, and Feather."""
    head = source.head(6)
    file = opened.enter_context(pa.OSFile(opened.enter_context(source.on_disk())))
    if head.startswith(b"FEA1"):
        from pyarrow.feather import read_table

        table = read_table(file)
        return Streamed(table.schema, iter(table.to_batches()), len(table))
    if head == b"ARROW1":
        reader = pa.ipc.open_file(file)
        return Streamed(reader.schema, map(reader.get_batch, range(reader.num_record_batches)))
    stream = pa.ipc.open_stream(file)
    return Streamed(stream.schema, iter(stream))


def open_json_lines(source: Source, opened: ExitStack) -> Streamed:
    """Each piece has its own types, so a number may first have a fraction far down the file."""
    from pyarrow import json

    stream = opened.enter_context(source.open())
    options = json.ParseOptions()

    def pieces() -> Iterator[tuple[int, bytes]]:
        line = 1
        while piece := stream.read(_JSON_PIECE_BYTES) + stream.readline():
            yield line, piece
            line += piece.count(b"\n")

    def parse(numbered: tuple[int, bytes]) -> pa.Table:
        line, piece = numbered
        whole = json.ReadOptions(use_threads=False, block_size=len(piece) + 1)
        try:
            return json.read_json(pa.BufferReader(piece), whole, options)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"cannot read {source}: {error} (counting from 0 at line {line})"
            ) from None

    remaining = pieces()
    if (first := next(remaining, None)) is None or not first[1].strip():
        return Streamed(pa.schema([]), iter([]))
    table = parse(first)
    # Arrow takes text that looks like a date for one, and would spell it in its own way.
    is_dated = any(pa.types.is_timestamp(kind) for kind in table.schema.types)
    texts = [f.name for f in table.schema if f.type == pa.string() or pa.types.is_timestamp(f.type)]
    options = json.ParseOptions(pa.schema([(name, pa.string()) for name in texts]))
    table = parse(first).select(table.schema.names) if is_dated else table
    tables = chain([table], map_ahead(parse, remaining, _JSON_THREADS))
    return Streamed(table.schema, (batch for each in tables for batch in each.to_batches()))


def as_matrix(batch: pa.RecordBatch) -> np.ndarray:
    """Columns of numbers as one matrix. Nulls become NaN."""
    kinds = set(batch.schema.types)
    if not all(kind in (pa.float32(), pa.float64()) or pa.types.is_integer(kind) for kind in kinds):
        is_narrow = kinds <= {pa.float16(), pa.float32(), pa.bool_()}
        common = pa.float32() if is_narrow else pa.float64()
        batch = batch.cast(pa.schema([(name, common) for name in batch.schema.names]), safe=False)
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
