"""The files that tell `edit` which training rows to remove or to relabel."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.class_names import class_value
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import formats, names, second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.reading import ReadRequest
from llknn_pipeline.readers.signatures import ARROW_FORMATS
from llknn_pipeline.readers.source import Source, blaming

_MARKS = dict.fromkeys(("true", "1", "yes", "y", "x"), True)
_MARKS |= dict.fromkeys(("false", "0", "no", "n", ""), False)
_MOST_ROWS_ABOVE_THE_HEADER = 10


class RowsById:
    """A model's training rows, by their ids as a file may spell them."""

    def __init__(self, ids: np.ndarray) -> None:
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(map(str, ids.tolist())):
            self._rows[name].append(row)
        self._spellings: dict[object, list[str]] | None = None

    def __getitem__(self, cell: str) -> list[int]:
        """Empty if no row has this id. A spreadsheet may have made `7` of `007`."""
        if (name := unguarded(cell, self._rows)) in self._rows:
            return self._rows[name]
        if self._spellings is None:
            self._spellings = defaultdict(list)
            for own in self._rows:
                self._spellings[class_value(own)].append(own)
        spellings = self._spellings.get(class_value(cell), [])
        return self._rows[spellings[0]] if len(spellings) == 1 else []


def unguarded(cell: str, known: Collection[str]) -> str:
    """Without the apostrophe that a CSV export puts before what looks like a formula."""
    return cell[1:] if cell not in known and cell[:1] == "'" and cell[1:] in known else cell


@dataclass(frozen=True)
class _Table:
    source: Source
    columns: dict[str, Sequence[str]]  # By their plain names, or without a header their positions.

    def column(self, *candidates: str) -> Sequence[str] | None:
        return next((self.columns[name] for name in candidates if name in self.columns), None)


def rows_to_remove(source: Source, rows_by_id: RowsById) -> np.ndarray:
    lines = _lines_to_apply(_read(source, rows_by_id), rows_by_id)
    return np.unique([row for rows in lines.values() for row in rows]).astype(np.int64)


def new_labels(source: Source, rows_by_id: RowsById) -> dict[int, str]:
    """By row number. An audit's export gives its `suggested` labels."""
    table, found = _read(source, rows_by_id), dict[int, str]()
    if not (lines := _lines_to_apply(table, rows_by_id)):
        return found
    others = [name for name in table.columns if name not in (_id_name(table), "flagged")]
    named = [name for name in others if names.suggests_labels(name)]
    only = [each[0] for each in (others, named) if len(each) == 1]
    if (labels := table.column("new_label", "new label", "suggested", *only)) is None:
        raise InputError(f"{source} needs one column of labels beside its ids; name it 'label'")
    for line, rows in lines.items():
        for row in rows:
            if not labels[line] or found.setdefault(row, labels[line]) != labels[line]:
                name, fault = table.columns[_id_name(table)][line], "two labels"
                raise InputError(f"{source} gives {name!r} {fault if labels[line] else 'no label'}")
    return found


def _id_name(table: _Table) -> str:
    titles = list(table.columns)
    found = [*filter(names.means_ids, titles), *filter(names.suggests_ids, titles), *titles]
    return found[0]


def _lines_to_apply(table: _Table, rows_by_id: RowsById) -> dict[int, list[int]]:
    """Each line's rows. Where the table has a column `flagged`, only the lines that it marks."""
    if not table.columns:
        return {}
    ids, marks = table.columns[_id_name(table)], table.column("flagged")
    if marks is not None and (odd := [mark for mark in marks if mark.lower() not in _MARKS]):
        raise InputError(f"{table.source}: flagged must be true or false, not {odd[0]!r}")
    lines = [line for line in range(len(ids)) if marks is None or _MARKS[marks[line].lower()]]
    rows_of_line = {line: rows_by_id[ids[line]] for line in lines}
    if unknown := [ids[line] for line, rows in rows_of_line.items() if not rows]:
        raise InputError(
            f"the model has no training row for {len(unknown):,} of the ids in {table.source}: "
            f"{names.listed(unknown)}"
        )
    n_marked = Counter(ids[line] for line in lines)
    for line, rows in rows_of_line.items():
        if marks is not None and n_marked[ids[line]] < len(rows):
            raise InputError(
                f"{table.source} flags only some of the {len(rows)} training rows with the id "
                f"{ids[line]!r}, which cannot be told apart; flag all of them or none"
            )
    return rows_of_line


def _read(source: Source, rows_by_id: RowsById) -> _Table:
    with blaming(source):
        if not source.is_file():
            raise InputError(f"there is no file {source}")
        if source.is_empty():
            return _Table(source, {})
        source, request = source.unzipped(), ReadRequest(ReadOptions(), labelled=False)
        if (kind := formats.format_of(source)) in ARROW_FORMATS:
            from llknn_pipeline.readers.tables.arrow_table import read_as_text

            found = read_as_text(kind, source, request)
            return _Table(source, {plain_name(name): cells for name, cells in found.items()})
        rows = second_files.text_rows(source, kind, request)

    def is_header(cells: list[str]) -> bool:
        return any(cell and names.suggests_ids(cell) and not rows_by_id[cell] for cell in cells)

    top = enumerate(rows[:_MOST_ROWS_ABOVE_THE_HEADER])
    start = next((at + 1 for at, cells in top if is_header(cells)), 0)
    width = max(map(len, rows[max(0, start - 1) :]))
    if not start and any(any(cells[2:]) for cells in rows):
        raise InputError(f"{source} has {width} columns and no header; give one id a line")
    header, *body = (
        [*cells, *[""] * (width - len(cells))]
        for cells in [rows[start - 1] if start else [], *rows[start:]]
    )
    columns = {
        plain_name(title) or str(at + 1): [cells[at] for cells in body]
        for at, title in enumerate(header)
    }
    return _Table(
        source,
        {name: cells for name, cells in columns.items() if any(cells) or not name.isdecimal()},
    )
