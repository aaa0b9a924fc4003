"""libsvm and svmlight text: `label index:value ...`."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from llknn.errors import InputError
from llknn.raw_rows import dense
from llknn.sparse_rows import SparseRows
from llknn_pipeline.form import Form
from llknn_pipeline.readers.arrays.sparse_array import block_rows
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import (
    NONE,
    ROLES,
    Block,
    Reading,
    ReadRequest,
    RowText,
)
from llknn_pipeline.readers.source import Source


@dataclass(frozen=True)
class _Lines:
    """A piece of the file. The columns of `values` are the indices as written."""

    numbers: list[int]
    labels: list[str]
    values: sparse.csr_matrix
    faults: dict[int, str]


def read(source: Source, request: ReadRequest, pieces: Iterator[tuple[int, str]]) -> Reading:
    """The width is known only at the end, so the sparse values are all held at once."""
    for role in ROLES:
        if (name := getattr(request.options, role)) not in (None, NONE):
            raise InputError(f"--{role} {name} is no file, and {source} has no named columns")
    parts = [_parse_piece(text, line) for line, text in pieces]
    indices = [part.values.indices for part in parts if part.values.nnz] or [np.ones(1, int)]
    lowest, highest = int(min(map(np.min, indices))), int(max(map(np.max, indices)))
    like = request.like
    choices = (request.options.first_index, like.first_index if like else None, min(lowest, 1))
    first = next(choice for choice in choices if choice is not None)
    if lowest < first:
        raise InputError(
            f"{source} has index 0, but its columns were to start at 1; give --first-index 0"
        )
    width = like.width if like else highest + 1 - first
    n_rows = sum(len(part.numbers) for part in parts)
    step, stays_sparse = block_rows(n_rows, width, sum(part.values.nnz for part in parts))
    check_width(width, source, is_sparse=stays_sparse)
    request.notes.append(f"libsvm, indices from {first}")
    if highest >= first + width:
        if like and like.first_index is None:
            raise InputError(f"{source} has index {highest}, past the {width} training columns")
        request.notes.append(
            f"indices left out (never seen in training): above {first + width - 1}"
        )
    is_labelled = request.options.labels != NONE and (
        request.labelled or any(any(part.labels) for part in parts)
    )
    columns = slice(first, first + width)
    blocks = (
        block for part in parts for block in _blocks(part, columns, step, is_labelled, source)
    )
    if not stays_sparse:
        blocks = (replace(block, features=dense(block.features)) for block in blocks)
    return Reading(Form(width, first_index=first), blocks, n_rows, is_sparse=stays_sparse)


def _parse_piece(text: str, first_line: int) -> _Lines:
    numbers, labels, pairs = [], [], []
    for number, line in enumerate(text.split("\n"), first_line):
        if words := line.partition("#")[0].split():
            numbers.append(number)
            labels.append("" if ":" in words[0] else words.pop(0))
            pairs.append(" ".join(words))
    faults = {}
    try:
        values = _parse(pairs)
    except (ValueError, OverflowError):
        for row, line in enumerate(pairs):
            if fault := _fault(line):
                faults[row], pairs[row] = fault, ""
            else:
                pairs[row] = " ".join(
                    sorted(_pairs(line), key=lambda pair: int(pair.split(":")[0]))
                )
        values = _parse(pairs)
    faults |= {row: "a row has several labels" for row, name in enumerate(labels) if "," in name}
    return _Lines(numbers, labels, values, faults)


def _parse(pairs: list[str]) -> sparse.csr_matrix:
    """The labels are kept apart as text, so the library gets a stand-in."""
    content = "".join(f"0 {line}\n" for line in pairs).encode()
    return load_svmlight_file(io.BytesIO(content), zero_based=True)[0]


def _pairs(line: str) -> list[str]:
    return [pair for pair in line.split() if not pair.startswith("qid:")]


def _fault(line: str) -> str | None:
    seen = set()
    for pair in _pairs(line):
        match = re.fullmatch(
            r"([0-9]{1,9}):[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", pair
        )
        if not match:
            return f"{pair!r} is not index:number"
        if int(match[1]) in seen:
            return f"index {match[1]} is given twice"
        seen.add(int(match[1]))
    return None


def _blocks(
    part: _Lines, columns: slice, step: int, is_labelled: bool, source: Source
) -> Iterator[Block]:
    part.values.resize(len(part.numbers), columns.stop)
    for start in range(0, len(part.numbers), step):
        rows = slice(start, start + step)

        def place(row: int, column: int | None, numbers: list[int] = part.numbers[rows]) -> str:
            cell = "" if column is None else f", column {column + columns.start}"
            return f"{source}, row {numbers[row]}{cell}"

        faults = {
            row - start: f"{place(row - start, None)}: {fault}"
            for row, fault in part.faults.items()
            if start <= row < start + step
        }
        text: RowText = {"labels": part.labels[rows]} if is_labelled else {}
        yield Block(SparseRows.of(part.values[rows, columns]), text, place, faults)
