"""The one path from Arrow batches to rows, for Parquet, Arrow, JSON Lines, ARFF and DataFrames.

It believes what a table says of itself: pandas' and Dask's index columns, Hugging Face's class
names, and the columns in Hive's folder names.
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from llknn.errors import InputError
from llknn.preprocessing.table_cells import as_text
from llknn_pipeline.readers import names
from llknn_pipeline.readers.in_memory import HeldSource
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import (
    Block,
    Reading,
    ReadRequest,
    RowText,
    counted_from_zero,
    rows_per_block,
)
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.readers.tables import arrow_cells, arrow_parts, vectors
from llknn_pipeline.readers.tables.arrow_parts import Batch, Part, as_matrix
from llknn_pipeline.readers.tables.columns.column import Column
from llknn_pipeline.readers.tables.columns.layout import Layout, lay_out
from llknn_pipeline.readers.text_vectors import MEASUREMENT

_N_SAMPLED_ROWS = 1000
_MOST_SAMPLED_INTEGER_COLUMNS = 64
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read(
    kind: str, files: dict[str, Source], request: ReadRequest, source: Source, opened: ExitStack
) -> Reading:
    """`files` maps paths below `source`, which may hold Hive's `column=value`, to the parts."""
    request.notes.append(f"{kind}, {len(files)} parts" if len(files) > 1 else kind)
    remaining = list(files.items())
    while True:  # Writers of parts leave some of them empty.
        with ExitStack() as trial:
            first = _File.open(kind, *remaining.pop(0), request, trial)
            columns, n_sampled = first.columns()
            if n_sampled or not remaining:
                holding_first = opened.enter_context(trial.pop_all())
                break
    if not n_sampled and not (request.may_be_empty and columns):
        raise InputError(f"{source} has no rows")
    layout = lay_out(columns, True, request, source)

    def blocks() -> Iterator[Block]:
        text: RowText = {role: [] for role in layout.roles}
        if not n_sampled:
            yield Block(np.empty((0, layout.form.width)), text, counted_from_zero(source, 0))
        with holding_first:
            yield from first.blocks(first.names, layout)
        for path, file in remaining:
            with ExitStack() as holding:
                part = _File.open(kind, path, file, request, holding)
                yield from part.blocks(first.names, layout)

    return Reading(layout.form, blocks(), first.part.n_rows if len(files) == 1 else None)


def read_as_text(kind: str, source: Source, request: ReadRequest) -> dict[str, list[str]]:
    """A whole small table, such as one of labels: each column that is no vector."""
    with ExitStack() as opened:
        file = _File.open(kind, "", source, request, opened)
        wanted = [column.name for column in file.columns()[0] if not column.vector_width]
        found: dict[str, list[str]] = {name: [] for name in wanted}
        start = 0
        for batch in file.part.batches([], file.stored(wanted), 1 << 16):
            for name in wanted:
                found[name] += file.text(batch.columns, name, start)
            start += len(batch.columns)
    return found


@dataclass(frozen=True)
class _File:
    """One part, with the columns that its folders and its metadata add."""

    source: Source
    part: Part
    partition: dict[str, str]  # Columns with one value throughout.
    counters: dict[str, range]  # Named indexes that pandas has saved as their first and last value.
    index_columns: set[str]
    class_names: dict[str, list[str]]

    @classmethod
    def open(
        cls, kind: str, path: str, source: Source, request: ReadRequest, opened: ExitStack
    ) -> "_File":
        with blaming(source):
            part = _open_part(kind, source, request, opened)
        schema = part.schema
        check_width(len(schema) or 1, source)
        pairs = (map(unquote, name.split("=", 1)) for name in path.split("/")[:-1] if "=" in name)
        partition = {
            name: "" if value == _NULL_PARTITION else value
            for name, value in pairs
            if name not in schema.names
        }
        indexes = _metadata(schema, "pandas").get("index_columns", [])
        counters = {
            str(each["name"]): range(each["start"], each["stop"], each["step"])
            for each in indexes
            if isinstance(each, dict) and each["name"] is not None
        }
        # A part that Arrow has cut from a larger table still carries the whole one's range.
        counters = {
            name: values
            for name, values in counters.items()
            if name not in schema.names and part.n_rows == len(values)
        }
        index_columns = {each for each in indexes if isinstance(each, str)} | counters.keys()
        features = _metadata(schema, "huggingface").get("info", {}).get("features", {})
        class_names = {
            name: described["names"]
            for name, described in features.items()
            if isinstance(described, dict) and described.get("_type") == "ClassLabel"
            if described.get("names") and name in schema.names
            if pa.types.is_integer(schema.field(name).type)
        }
        return cls(source, part, partition, counters, index_columns, class_names)

    @property
    def names(self) -> list[str]:
        return [*self.counters, *self.part.schema.names, *self.partition]

    def stored(self, wanted: list[str]) -> list[str]:
        return [name for name in wanted if name not in self.partition and name not in self.counters]

    def columns(self) -> tuple[list[Column], int]:
        """What `lay_out` needs to know of each column, and how many rows that was seen in."""
        wanted = set(self._could_be_more_than_measurements())
        with blaming(self.source):
            sample = self.part.sample(self.stored(sorted(wanted)), _N_SAMPLED_ROWS)
        columns, measurements = [], [MEASUREMENT] * len(sample)
        for name in self.names:
            is_index = name in self.index_columns
            values = vectors.plain(self._column(sample, name, 0)) if name in wanted else None
            if values is None:
                columns.append(Column(name, measurements))
            elif width := vectors.width_of(values):
                columns.append(Column(name, measurements, vector_width=width))
            elif _is_opaque(values.type) and not (is_index or names.suggests_ids(name)):
                columns.append(Column(name, measurements, is_opaque=True))
            else:
                column = Column(name, self.text(sample, name, 0), is_index=is_index)
                is_nominal = _is_nominal(self._column(sample, name, 0).type, column)
                is_partition = name in self.partition
                is_nominal |= is_partition and column.is_text
                columns.append(replace(column, is_nominal=is_nominal, is_partition=is_partition))
        return columns, len(sample)

    def _could_be_more_than_measurements(self) -> Iterator[str]:
        """In a table of thousands of columns, reading a sample of each would take long."""
        schema, hints = self.part.schema, (names.suggests_labels, names.may_name_ids)
        integers = [field.name for field in schema if pa.types.is_integer(field.type)]
        yield from integers if len(integers) <= _MOST_SAMPLED_INTEGER_COLUMNS else ()
        yield from (*self.names[:3], *self.names[-3:], *self.partition, *self.class_names)
        yield from self.index_columns & set(self.names)
        for name, kind in zip(schema.names, schema.types, strict=True):
            if not vectors.is_numeric(kind) or any(hint(name) for hint in hints):
                yield name

    def _column(self, batch: pa.RecordBatch, name: str, start: int) -> pa.Array:
        if name in self.partition:
            return pa.repeat(self.partition[name], len(batch))
        if name in self.counters:
            return pa.array(self.counters[name][start : start + len(batch)], pa.int64())
        # A piece of JSON Lines lacks a key that none of its lines has.
        is_there = batch.schema.get_all_field_indices(name)
        return batch[name] if is_there else pa.nulls(len(batch))

    def text(self, batch: pa.RecordBatch, name: str, start: int) -> list[str]:
        column = vectors.plain(self._column(batch, name, start))
        values = column.to_pylist()
        if name in self.class_names:  # A withheld label is -1.
            known = dict(enumerate(self.class_names[name]))
            return [known.get(code, "") for code in values]
        if column.type == pa.binary(16):
            return ["" if value is None else str(uuid.UUID(bytes=value)) for value in values]
        return as_text(values)

    def _require_exact(self, batch: pa.RecordBatch, roles: list[str]) -> None:
        """JSON has no limit to its integers, and Arrow rounds those of 2^63 or more."""
        for name in set(roles) & set(batch.schema.names):
            is_float = pa.types.is_float64(batch[name].type)
            if is_float and (np.abs(batch[name].to_numpy(zero_copy_only=False)) > 2**53).any():
                raise InputError(
                    f"{self.source}: column {name!r} holds numbers too long to be read exactly; "
                    "write them as text"
                )

    def blocks(self, first_names: list[str], layout: Layout) -> Iterator[Block]:
        """`layout` counts the columns of the table's first part, which has `first_names`."""
        features = [first_names[at] for at in layout.features]
        roles = {role: first_names[at] for role, at in layout.roles.items()}
        kept = [first_names[at] for at in layout.kept]
        if not self.part.schema.names:
            return
        known = set(self.names)
        if absent := [name for name in (*features, *roles.values(), *kept) if name not in known]:
            raise InputError(
                f"{self.source} lacks the columns {names.listed(absent)} of the first part"
            )
        start, form, others = 0, layout.form, self.stored([*roles.values(), *kept])
        plain = features if layout.holds_vectors else self._plain_numbers(features, layout)
        rest = self.stored(sorted(set(features) - set(plain)))
        with blaming(self.source):
            for batch in self.part.batches(plain, rest + others, rows_per_block(form.width)):
                text = {role: self.text(batch.columns, name, start) for role, name in roles.items()}
                self._require_exact(batch.columns, list(roles.values()))
                block = Block(
                    np.empty(0), text, counted_from_zero(self.source, start, form.columns)
                )
                block.kept = [self.text(batch.columns, name, start) for name in kept]
                if layout.holds_texts:
                    block.texts = self.text(batch.columns, features[0], start)
                    block.features = np.empty((len(block.texts), 0))
                elif layout.holds_vectors:
                    cells = self._column(batch.columns, features[0], start)
                    block.features, block.faults = vectors.to_matrix(cells, form.width, block.row)
                else:
                    self._fill(block, batch, start, features, plain, form.categorical)
                yield block
                start += len(batch.columns)

    def _plain_numbers(self, features: list[str], layout: Layout) -> list[str]:
        """The features that the file holds as numbers, and that are no categories."""
        numeric = _numeric_names(self.part.schema)
        return [features[place] for place in layout.number_places if features[place] in numeric]

    def _fill(
        self,
        block: Block,
        batch: Batch,
        start: int,
        features: list[str],
        plain: list[str],
        categorical: tuple[int, ...],
    ) -> None:
        """The `plain` features are read as one matrix, and the others one at a time."""
        block.has_columns, matrix = True, batch.features
        if matrix is None and plain:
            schema = batch.columns.schema  # Each piece of JSON Lines has its own.
            if schema == self.part.schema or set(plain) <= _numeric_names(schema):
                matrix = as_matrix(batch.columns.select(plain))
        if matrix is not None and len(plain) == len(features):
            block.features = matrix
            return
        block.features = np.empty((len(batch.columns), len(features)), order="F")
        in_matrix = {} if matrix is None else dict(zip(plain, matrix.T, strict=True))
        for place, name in enumerate(features):
            if name in in_matrix:
                block.features[:, place] = in_matrix[name]
                continue
            cells = self._column(batch.columns, name, start)
            if place in categorical:
                block.features[:, place] = arrow_cells.as_codes(cells)
                continue
            block.features[:, place], words = arrow_cells.as_numbers(cells)
            for row, word in words.items():
                block.faults.setdefault(row, f"{block.place(row, place)}: {word!r} is not a number")


def _numeric_names(schema: pa.Schema) -> set[str]:
    kinds = zip(schema.names, schema.types, strict=True)
    return {name for name, kind in kinds if vectors.is_numeric(kind)}


def _open_part(kind: str, source: Source, request: ReadRequest, opened: ExitStack) -> Part:
    if isinstance(source, HeldSource):
        from llknn_pipeline.readers.tables.frames import open_frame

        return open_frame(source.values)
    if kind == "Parquet":
        from llknn_pipeline.readers.tables.parquet import ParquetPart

        return ParquetPart(source, opened)
    if kind == "ARFF":
        from llknn_pipeline.readers.tables.arff import open_arff

        return open_arff(source, request.options.encoding, request.notes)
    opener = arrow_parts.open_arrow if kind == "Arrow" else arrow_parts.open_json_lines
    return opener(source, opened)


def _metadata(schema: pa.Schema, writer: str) -> dict[str, Any]:
    return json.loads((schema.metadata or {}).get(writer.encode(), "{}"))


def _is_nominal(kind: pa.DataType, column: Column) -> bool:
    """A dictionary is what pandas and R save categories as. Text may begin with many gaps."""
    if pa.types.is_dictionary(kind):
        return not pa.types.is_floating(kind.value_type)
    return vectors.is_text(kind) and not column.filled


def _is_opaque(kind: pa.DataType) -> bool:
    """Such as a picture's bytes, or a record: neither a number nor a name."""
    return pa.types.is_nested(kind) or kind in (pa.binary(), pa.large_binary(), pa.binary_view())
