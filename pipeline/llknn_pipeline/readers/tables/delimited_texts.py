"""CSV and its kin with a column of texts, and plain files with one text a line.

A text may hold anything: delimiters, line breaks, stray quotes, rows of numbers. So none of
`delimited.py`'s guesses apply, nor its need for speed, as embedding takes a thousand times as long.
"""

import csv
import io
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from llknn_pipeline.readers import text as text_files
from llknn_pipeline.readers.reading import Block, Reading, ReadRequest
from llknn_pipeline.readers.source import Source
from llknn_pipeline.readers.tables.delimited import quotes_all_text, without_bare_na
from llknn_pipeline.readers.tables.header import N_TOP_ROWS, Row
from llknn_pipeline.readers.tables.table_of_texts import (
    names_a_column,
    open_table_of_texts,
    usual_width,
)
from llknn_pipeline.readers.tables.text_table import is_blank

_DELIMITERS = "\t,;|"
_NO_DELIMITER = "\N{INFORMATION SEPARATOR ONE}"  # For a file of one column.
_ROWS_A_BLOCK = 1000
_MOST_CHARACTERS_A_CELL = (1 << 31) - 1


def read(source: Source, request: ReadRequest) -> Reading:
    csv.field_size_limit(_MOST_CHARACTERS_A_CELL)
    pieces = (
        piece for _, piece in text_files.pieces(source, request.options.encoding, request.notes)
    )
    first = next(pieces, "")
    delimiter = request.options.delimiter or _find_delimiter(first, source, request)
    is_one_column = delimiter == _NO_DELIMITER
    request.notes.append(
        "text table, of one column" if is_one_column else f"text table, separated by {delimiter!r}"
    )
    whole: Iterator[str] = chain([first], pieces)
    if quotes_all_text(first):
        whole = map(without_bare_na, whole)
    rows = _rows(chain.from_iterable(map(io.StringIO, whole)), delimiter)
    table, opening = open_table_of_texts(list(islice(rows, _ROWS_A_BLOCK)), request, source)

    def blocks() -> Iterator[Block]:
        yield table.block(opening)
        while part := list(islice(rows, _ROWS_A_BLOCK)):
            yield table.block(part)

    return Reading(table.layout.form, blocks())


def _find_delimiter(text: str, source: Source, request: ReadRequest) -> str:
    """The one that splits a header into known names, or else most rows alike."""
    tops = {
        delimiter: [cells for _, cells in islice(_rows(io.StringIO(text), delimiter), N_TOP_ROWS)]
        for delimiter in (_NO_DELIMITER, *_DELIMITERS)
    }
    if not all(tops.values()):
        return _NO_DELIMITER
    for delimiter, (first, *below) in tops.items():
        fits = delimiter == _NO_DELIMITER or len(first) in map(len, below or [first])
        if fits and any(names_a_column(cell, request) for cell in first):
            return delimiter

    def n_alike(delimiter: str) -> int:
        width = usual_width(tops[delimiter])
        return sum(len(cells) == width > 1 for cells in tops[delimiter])

    # In a plain file with no header, commas are punctuation.
    best = max("\t" if source.suffix == ".txt" else _DELIMITERS, key=n_alike)
    return best if 2 * n_alike(best) > len(tops[best]) else _NO_DELIMITER


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    """The non-blank rows. Where a quote opens no well-formed cell, it is part of the text."""
    put_back: deque[str] = deque()
    taken: list[str] = []

    def take() -> str | None:
        line = put_back.popleft() if put_back else next(lines, None)
        if line is not None:
            taken.append(line)
        return line

    number = 1
    while True:
        taken.clear()
        reader = csv.reader(
            iter(take, None), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader, None)
        except csv.Error:
            put_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = taken[0].rstrip("\n").split(delimiter)
        if cells is None:
            return
        if not is_blank(cells):
            yield number, cells
        number += len(taken)
