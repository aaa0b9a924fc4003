"""Parquet: a column a feature or one column of lists, in one file or a folder of parts."""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from llknn.errors import InputError
from llknn_pipeline.readers.cells import as_text
from llknn_pipeline.readers.columns import Column, Layout, lay_out
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.names import listed, matches
from llknn_pipeline.readers.reading import (
    Block,
    Reading,
    Request,
    counted_from_zero,
    rows_per_block,
)
from llknn_pipeline.readers.source import Source, blaming

_N_SAMPLED_CELLS = 100_000
_BUFFER_BYTES = 1 << 16
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read(parts: dict[str, Source], request: Request, source: Source) -> Reading:
    """`parts` maps paths below `source`, which may hold Hive's `column=value`, to files."""
    sample = next((batch for path in parts for batch in _batches(path, parts[path])), None)
    if sample is None:
        raise InputError(f"{source} has no rows")
    request.notes.append("Parquet" + f", {len(parts)} parts" * (len(parts) > 1))
    names = sample.schema.names
    vector = _vector_column(sample.schema, request, source)
    if vector:
        like = request.like and replace(request.like, columns=None)
        request = replace(request, options=replace(request.options, features=vector), like=like)
    columns = [Column(name, _cells(sample.column(at))) for at, name in enumerate(names)]
    layout = lay_out(columns, True, request, source)
    if vector:
        request.notes.append(f"features: the lists in column {vector!r}")
        width = int(np.bincount(_lengths(sample[vector])).argmax())
        check_width(width, source)
        layout = replace(layout, form=replace(layout.form, width=width, columns=None))
    blocks = (block for path in parts for block in _blocks(path, parts[path], names, layout))
    return Reading(layout.form, blocks)


def _batches(
    path: str, part: Source, wanted: list[str] | None = None, n_rows: int = 0
) -> Iterator[pa.RecordBatch]:
    keys = dict(unquote(name).split("=", 1) for name in path.split("/")[:-1] if "=" in name)
    with blaming(part), part.on_disk() as local:
        file = pq.ParquetFile(local, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        stored = set(file.schema_arrow.names)
        if absent := [name for name in wanted or () if name not in stored and name not in keys]:
            raise InputError(f"{part} lacks the columns {listed(absent)}, which other parts have")
        for batch in file.iter_batches(
            n_rows or min(max(_N_SAMPLED_CELLS // len(stored), 20), 1000),
            columns=wanted and [name for name in wanted if name in stored],
        ):
            for name in sorted(keys.keys() - stored):
                value = "" if keys[name] == _NULL_PARTITION else keys[name]
                batch = batch.append_column(name, pa.repeat(value, len(batch)))
            yield batch


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    checks = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
    return any(check(kind) for check in checks)


def _is_vector(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(kind, lists) and _is_number(kind.value_type)


def _vector_column(schema: pa.Schema, request: Request, source: Source) -> str | None:
    options = request.options
    found = [
        field.name
        for field in schema
        if _is_vector(field.type) and not matches(field.name, options.exclude)
        if matches(field.name, [options.features or "*"])
    ]
    if len(found) > 1:
        raise InputError(f"{source} has lists in the columns {listed(found)}; give --features NAME")
    return found[0] if found else None


def _cells(column: pa.Array) -> list[str]:
    """Text that tells `lay_out` what the column holds; a list stands as one measurement."""
    if _is_vector(column.type):
        return ["0.5"] * len(column)
    if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
        return [f"{column.type} {row}" for row in range(len(column))]
    return as_text(column.to_pylist())


def _lengths(lists: pa.Array) -> np.ndarray:
    return lists.value_lengths().fill_null(0).to_numpy()


def _blocks(path: str, part: Source, names: list[str], layout: Layout) -> Iterator[Block]:
    features = [names[at] for at in layout.features]
    roles = {role: names[at] for role, at in layout.roles.items()}
    wanted = list(dict.fromkeys([*features, *roles.values()]))
    start, form = 0, layout.form
    for batch in _batches(path, part, wanted, rows_per_block(form.width)):
        text = {role: as_text(batch[name].to_pylist()) for role, name in roles.items()}
        block = Block(np.empty(0), text, counted_from_zero(part, start, form.columns))
        if form.columns:
            block.features = _matrix(batch.select(features))
        else:
            _fill_from_lists(block, batch[features[0]], form.width)
        yield block
        start += len(batch)


def _matrix(batch: pa.RecordBatch) -> np.ndarray:
    """Nulls become NaN, which is refused later with its row and column."""
    if not all(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in batch.schema.types
    ):
        batch = batch.cast(
            pa.schema([(name, pa.float64()) for name in batch.schema.names]), safe=False
        )
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()


def _fill_from_lists(block: Block, lists: pa.Array, width: int) -> None:
    lengths = _lengths(lists)
    is_whole = lengths == width
    for row in np.flatnonzero(~is_whole).tolist():
        block.faults[row] = f"{block.place(row, None)} has {lengths[row]} values, not {width}"
    values = (lists.filter(is_whole) if block.faults else lists).flatten()
    values = values.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False).reshape(-1, width)
    if block.faults:
        block.features = np.zeros((len(lists), width), np.float32)
        block.features[is_whole] = values
    else:
        block.features = values
