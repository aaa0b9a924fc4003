"""CSV and its kin.

pyarrow reads clean pieces fast. The first piece, and any that it cannot take whole, are read row
by row instead, which is more lenient and knows where each fault is.
"""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn.preprocessing.table_cells import GAPS_AMONG_NUMBERS, as_text, is_number
from llknn_pipeline.read_ahead import map_ahead
from llknn_pipeline.readers import text as text_files
from llknn_pipeline.readers.reading import Block, Reading, ReadRequest
from llknn_pipeline.readers.source import Source
from llknn_pipeline.readers.tables.header import Row
from llknn_pipeline.readers.tables.text_table import Table, is_blank, open_table
from llknn_pipeline.readers.text_vectors import MEASUREMENT

_DELIMITERS = "\t;,| "
_N_THREADS = 2
# A piece with a gap in any other spelling is read row by row.
_GAP_SPELLINGS = sorted(
    {case(gap) for gap in GAPS_AMONG_NUMBERS for case in (str.lower, str.upper, str.title)}
)
_N_PROBED_LINES = 20
_N_PROBED_CHARACTERS = 1000


def read(source: Source, request: ReadRequest) -> Reading:
    pieces = text_files.pieces(source, request.options.encoding, request.notes)
    line, first = next(pieces, (1, ""))
    if quotes_all_text(first):
        first = without_bare_na(first)
        pieces = ((number, without_bare_na(piece)) for number, piece in pieces)
    delimiter = request.options.delimiter or find_delimiter(first)
    request.notes.append(f"text table, separated by {delimiter!r}")
    table, rows = open_table(split_rows(first, line, delimiter, source), request, source)

    def blocks() -> Iterator[Block]:
        opening = table.block(rows)
        has_gaps = bool(np.isnan(opening.features[:, table.layout.number_places]).any())
        yield opening
        yield from map_ahead(partial(_read_piece, table, delimiter, has_gaps), pieces, _N_THREADS)

    return Reading(table.layout.form, blocks())


def quotes_all_text(text: str) -> bool:
    """As R does. It then writes a missing value as a bare `NA`, and a class so named in quotes."""
    if not text.startswith('"'):
        return False
    bare = re.sub(r'"[^"]*"', "", text)
    return set(re.findall(r"[^\W\d_]+", bare)) <= {"NA", "NaN", "Inf", "TRUE", "FALSE", "e", "E"}


def without_bare_na(text: str) -> str:
    if "NA" not in text:
        return text
    return re.sub(r'("[^"]*")|\bNA\b', lambda found: found[1] or '""', text)


def find_delimiter(text: str) -> str:
    """The one that leaves the most text in numeric cells, which decimal commas cannot mislead."""
    if "[" in text:  # A vector's commas separate no columns.
        text = re.sub(r"\[[-+\w\s.,()\[]*\]+", MEASUREMENT, text)
    lines = [line[:_N_PROBED_CHARACTERS] for line in text.split("\n") if line.strip()]
    probed = lines[:: max(1, len(lines) // _N_PROBED_LINES)]

    def score(delimiter: str) -> tuple[int, int]:
        rows = [next(csv.reader([line], delimiter=delimiter)) for line in probed]
        split = [cells for cells in rows if len(cells) > 1]
        n_unsplit = sum(any(map(_holds_a_delimiter, cells)) for cells in split if delimiter == " ")
        if 2 * (len(split) - n_unsplit) < len(rows):  # Its numbers are a title's, or within words.
            return 0, len(split)
        numeric = (cell.strip() for cells in split for cell in cells if is_number(cell))
        # Split on its spaces, `12, 40` would give `12,` for a number with a decimal comma.
        return sum(len(cell) for cell in numeric if cell[-1] != ","), len(split)

    return max(_DELIMITERS, key=score)


def _holds_a_delimiter(cell: str) -> bool:
    return any(mark in cell for mark in _DELIMITERS.strip(" ")) and not is_number(cell)


def split_rows(text: str, first_line: int, delimiter: str, source: object) -> list[Row]:
    if "[" in text:  # A vector of 8,192 values is longer than the module's usual limit on a cell.
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text)
    reader = csv.reader(
        (line.strip() for line in lines) if delimiter == " " else lines,
        delimiter=delimiter,
        skipinitialspace=True,
    )
    rows, number = [], first_line
    try:
        for cells in reader:
            n_lines = first_line + reader.line_num - number
            # An unclosed quote swallows the rows below it, which must not pass for one cell.
            if n_lines > 1 and any(map(partial(_holds_a_row, cells, delimiter), cells)):
                raise csv.Error("a quote is not closed")
            if not is_blank(cells):
                rows.append((number, cells))
            number += n_lines
    except csv.Error as error:
        raise InputError(f"{source}, row {number}: {error}") from error
    return rows


def _holds_a_row(cells: list[str], delimiter: str, cell: str) -> bool:
    parts = cell.partition("\n")[2].split(delimiter)
    return 2 * sum(map(is_number, parts)) >= max(len(cells), len(parts), 2)


def _read_piece(table: Table, delimiter: str, expects_gaps: bool, piece: tuple[int, str]) -> Block:
    line, text = piece
    # Looking out for gaps slows pyarrow by a tenth, which a table without any need not pay.
    for gaps in [_GAP_SPELLINGS] if expects_gaps else [[], _GAP_SPELLINGS]:
        if block := _read_clean(table, delimiter, gaps, line, text):
            return block
    return table.block(split_rows(text, line, delimiter, table.source))


def _read_clean(
    table: Table, delimiter: str, gaps: list[str], line: int, text: str
) -> Block | None:
    import pyarrow as pa

    from llknn_pipeline.readers.tables.arrow_cells import as_codes

    parse = partial(_parse, table, delimiter, gaps, text.encode())
    features = [str(at) for at in table.layout.features]
    texts = {
        str(at) for at in (*table.layout.roles.values(), *range(table.n_used, len(table.names)))
    }
    holds_vectors = table.layout.holds_vectors
    types = dict.fromkeys(features, pa.string() if holds_vectors else pa.float64())
    categories = [features[place] for place in table.layout.form.categorical]
    types |= dict.fromkeys(categories, pa.dictionary(pa.int32(), pa.string()))
    types |= dict.fromkeys(texts, pa.string())
    kept = list(map(str, table.layout.kept))
    try:
        read = parse(types)
        # By themselves, since one of them may be a feature too.
        read_kept: Any = kept and parse(dict.fromkeys(kept, pa.string()))
    except pa.ArrowInvalid:
        return None
    cells = {int(name): as_text(read[name].to_pylist()) for name in texts}
    kept_cells = [as_text(read_kept[name].to_pylist()) for name in kept]
    has_stray_cells = any(any(cells[at]) for at in range(table.n_used, len(table.names)))
    distinct = (part.dictionary.to_pylist() for name in categories for part in read[name].chunks)
    has_quoted_text = '"' in text and any(
        '"' in cell or "\n" in cell for cell in chain(*cells.values(), *kept_cells, *distinct)
    )
    if not read.num_rows or has_stray_cells or has_quoted_text:
        return None
    (batch,) = read.select(features).combine_chunks().to_batches()

    def place(row: int, column: int | None) -> str:
        return table.place(line_numbers())(row, column)

    @cache
    def line_numbers() -> list[int]:
        return [number for number, _ in split_rows(text, line, delimiter, table.source)]

    block = Block(np.empty(0), {role: cells[at] for role, at in table.layout.roles.items()}, place)
    block.kept = kept_cells
    if holds_vectors:
        table.fill_vectors(block, batch[0])
        return block
    for at in table.layout.form.categorical:
        batch = batch.set_column(at, features[at], pa.array(as_codes(batch[at]), pa.float64()))
    block.features = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    block.has_columns = True
    # Only the reading by rows tells an empty row, which is passed over, from a row of gaps.
    may_be_empty = block.features[np.isnan(block.features[:, 0])]
    return None if np.isnan(may_be_empty).all(axis=1).any() else block


def _parse(
    table: Table, delimiter: str, gaps: list[str], content: bytes, types: dict[str, Any]
) -> Any:
    """An Arrow table of the columns in `types`, which are named by their positions."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    return arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(
            use_threads=False,
            block_size=len(content) + 1,
            column_names=[str(at) for at in range(len(table.names))],
        ),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=table.layout.holds_vectors),
        arrow_csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=gaps,
            decimal_point=table.decimal or ".",
        ),
    )
