"""Named arrays, from any container, as rows: their splits, and which way their samples lie."""

import math
from collections.abc import Iterator

import numpy as np

from llknn.errors import InputError
from llknn.raw_rows import RawRows, dense, sparse
from llknn_pipeline.form import Form
from llknn_pipeline.readers import names
from llknn_pipeline.readers.arrays.array import Array, Variables, is_matrix
from llknn_pipeline.readers.arrays.choice import Choice
from llknn_pipeline.readers.joining import join_splits
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import (
    ROLES,
    Block,
    Reading,
    ReadRequest,
    counted_from_zero,
    rows_per_block,
)
from llknn_pipeline.readers.source import Source

_MAX_ALIGNED_BYTES = 256 << 20


def read(
    variables: Variables, request: ReadRequest, source: Source, *, rows_first: bool
) -> Reading:
    """`rows_first` is false for MATLAB and Matrix Market, whose samples are often columns."""
    options = request.options
    for pattern in () if request.like else options.exclude:  # New data may well lack a variable.
        if not any(names.is_excluded(name, [pattern]) for name in variables):
            raise InputError(f"--exclude {pattern} matches no variable of {source}")
    variables = {
        name: array
        for name, array in variables.items()
        if not names.is_excluded(name, options.exclude)
    }

    def read_part(part: Variables, request: ReadRequest) -> Reading:
        return _read_split(part, request, source, rows_first)

    parts = {
        split: {name: array for name, array in variables.items() if names.split_of(name) == split}
        for split in ("train", "test")
    }
    if not parts["train"]:
        parts["train"] = {
            name: array for name, array in variables.items() if not names.split_of(name)
        }
    has_splits = all(any(map(is_matrix, part.values())) for part in parts.values())
    # `--features X_test` picks one array, while `--features X` stands for both splits' arrays.
    if options.features in variables and (names.split_of(options.features) or not has_splits):
        split = names.split_of(options.features)
        stated = {getattr(options, role) for role in ROLES}
        own = {
            name: array
            for name, array in variables.items()
            if names.split_of(name) in (split, None) or name in stated
        }
        return read_part(own, request)
    if not has_splits:
        return read_part(variables, request)
    in_splits = parts["train"] | parts["test"]
    if others := [name for name in variables if name not in in_splits]:
        request.notes.append(f"variables left out (in neither split): {names.listed(others)}")
    return join_splits(parts, read_part, request, source)


def _read_split(
    variables: Variables, request: ReadRequest, source: Source, rows_first: bool
) -> Reading:
    choice = Choice(variables, request, source)
    shape, text = choice.features.shape, choice.text
    in_rows = _samples_are_rows(choice, request, source, rows_first)
    n_rows, *sample_shape = (shape if in_rows else (shape[-1], *shape[:-1])) or (1,)
    for role, values in text.items():
        if len(values) != n_rows:
            raise InputError(f"{source} has {n_rows} samples but {len(values)} {role}")
    if len(shape) == 1 and not text:
        raise InputError(f"{source}: {choice.features_name!r} is a vector; save it as a matrix")
    width = math.prod(sample_shape)
    step, stays_sparse = _blocking(choice.features, n_rows, width, in_rows)
    check_width(width, source, is_sparse=stays_sparse)
    way = "rows" if in_rows else "columns"
    request.notes.append(f"features: {choice.described_features}, samples in {way}")
    if unused := [name for name in variables if name not in choice.used]:
        request.notes.append(f"variables left out: {names.listed(unused)}")
    grid = tuple(size for size in sample_shape if size > 1)
    form = Form(
        width,
        image_shape=grid if len(grid) == 2 else None,
        id_column=choice.stems.get("ids"),
        group_column=choice.stems.get("groups"),
    )

    def blocks() -> Iterator[Block]:
        if not n_rows:
            yield Block(np.empty((0, width)), text, counted_from_zero(source, 0))
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            values = _samples(choice.features, rows, width, in_rows)
            yield Block(
                values if stays_sparse else dense(values),
                {role: column[rows] for role, column in text.items()},
                counted_from_zero(f"{source}, {choice.features_name!r}", start),
            )

    return Reading(form, blocks(), n_rows, is_sparse=stays_sparse)


def _samples(features: Array, rows: slice, width: int, in_rows: bool) -> RawRows:
    values = features[rows] if in_rows else features[..., rows]
    if hasattr(features, "n_non_zeros"):
        return sparse(values if in_rows else values.T)
    return np.reshape(values if in_rows else np.moveaxis(values, -1, 0), (-1, width))


def _blocking(features: Array, n_rows: int, width: int, in_rows: bool) -> tuple[int, bool]:
    """The rows of a block, and whether it stays sparse."""
    if not hasattr(features, "n_non_zeros"):
        return _block_length(features, max(1, width), in_rows), False
    from llknn_pipeline.readers.arrays.sparse_array import block_rows

    return block_rows(n_rows, width, features.n_non_zeros)


def _samples_are_rows(
    choice: Choice, request: ReadRequest, source: Source, rows_first: bool
) -> bool:
    """By the option, else by the number of labels, else by the training data's width."""
    shape = choice.features.shape
    if request.options.samples_in or len(shape) < 2:
        return request.options.samples_in != "columns"
    n_samples = {"rows": shape[0], "columns": shape[-1]}
    width = {"rows": math.prod(shape[1:]), "columns": math.prod(shape[:-1])}
    ways = ["rows", "columns"]
    n_labels = next(map(len, choice.text.values()), request.n_rows)
    if n_labels is not None:
        ways = [way for way in ways if n_samples[way] == n_labels]
        if not ways:
            raise InputError(
                f"{source}: {n_labels} labels fit neither side of {choice.described_features}"
            )
    elif rows_first:
        return True
    if request.like:
        ways = [way for way in ways if width[way] == request.like.width] or ways
    if len(ways) > 1 and not rows_first:
        raise InputError(
            f"{source}: the samples of {choice.described_features} could be its rows "
            "or its columns; give --samples-in rows or --samples-in columns"
        )
    return "rows" in ways


def _block_length(features: Array, width: int, in_rows: bool) -> int:
    """Whole stored chunks where they fit in memory, so that none is decompressed twice."""
    usual = rows_per_block(width)
    chunks = getattr(features, "chunks", None)
    if not chunks:
        return usual
    chunk = chunks[0 if in_rows else -1]
    most = max(usual, _MAX_ALIGNED_BYTES // (width * features.dtype.itemsize))
    return max(chunk, usual - usual % chunk) if chunk <= most else most
