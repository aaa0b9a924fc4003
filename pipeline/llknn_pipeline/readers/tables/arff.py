"""Weka's dense files of numbers, categories and dates."""

import io
import re
from itertools import chain

import pyarrow as pa
from scipy.io.arff import loadarff

from llknn.errors import InputError
from llknn_pipeline.readers import text
from llknn_pipeline.readers.source import Source
from llknn_pipeline.readers.tables.arrow_parts import Streamed

_HEADER_END = re.compile(r"^@data.*\n?", re.IGNORECASE | re.MULTILINE)
_SPARSE_ROW = re.compile(r"^[ \t]*\{", re.MULTILINE)


def open_arff(source: Source, encoding: str | None, notes: list[str]) -> Streamed:
    """SciPy reads a file whole, so it is given the header with one piece of the rows at a time."""
    pieces = (_escaped(piece) for _, piece in text.pieces(source, encoding, notes))
    header = ""
    for piece in pieces:
        if end := _HEADER_END.search(piece):
            header, first_rows = header + piece[: end.end()], piece[end.end() :]
            break
        header += piece
    else:
        raise InputError(f"{source} is an ARFF file without a line that begins with @data")

    def parse(rows: str) -> pa.RecordBatch:
        if "{" in rows and _SPARSE_ROW.search(rows):
            raise InputError(f"{source} is a sparse ARFF file, which llknn does not read")
        records, described = loadarff(io.StringIO(header + rows))
        columns = {}
        for name, kind in zip(described.names(), described.types(), strict=True):
            if kind == "nominal":
                cells = [_unescaped(cell) for cell in records[name].astype(str).tolist()]
                columns[_unescaped(name)] = pa.array(cells, pa.string()).dictionary_encode()
            else:
                columns[_unescaped(name)] = pa.array(records[name].copy())
        return pa.record_batch(columns)

    first = parse(first_rows)
    return Streamed(first.schema, chain([first], map(parse, pieces)))


def _escaped(piece: str) -> str:
    """SciPy holds categories as ASCII, so other letters pass through it as escapes."""
    return piece.encode("ascii", "xmlcharrefreplace").decode()


def _unescaped(cell: str) -> str | None:
    return None if cell == "?" else re.sub(r"&#(\d{3,});", lambda code: chr(int(code[1])), cell)
