"""Excel and OpenDocument workbooks."""

import io

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from llknn.errors import InputError
from llknn.preprocessing.table_cells import as_text, is_number
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers.joining import join_splits
from llknn_pipeline.readers.names import listed, split_of
from llknn_pipeline.readers.reading import Reading, ReadRequest
from llknn_pipeline.readers.source import Source
from llknn_pipeline.readers.tables.header import Row
from llknn_pipeline.readers.tables.table_of_texts import open_table_of_texts
from llknn_pipeline.readers.tables.text_table import is_blank, open_table


def read(source: Source, request: ReadRequest) -> Reading:
    sheets = read_sheets(source, request.options.sheet)
    is_table = _holds_rows if request.wants_texts else _holds_numbers
    opener = open_table_of_texts if request.wants_texts else open_table
    tables = [name for name, rows in sheets.items() if is_table(rows)] or list(sheets)[:1]

    def read_sheet(name: str, request: ReadRequest) -> Reading:
        request.notes.append(f"workbook, sheet {name!r}")
        table, rows = opener(sheets[name], request, f"{source}, sheet {name!r}")
        return Reading(table.layout.form, iter([table.block(rows)]))

    if others := [name for name in sheets if name not in tables and sheets[name]]:
        request.notes.append(f"sheets left out (no table of numbers): {listed(others)}")
    if len(tables) == 1:
        return read_sheet(tables[0], request)
    splits = {split_of(name) or name: name for name in tables}
    if len(tables) == 2 and set(splits) == {"train", "test"}:
        return join_splits(splits, read_sheet, request, source)
    raise InputError(f"{source} has tables in the sheets {listed(tables)}; give --sheet NAME")


def read_sheets(source: Source, wanted: str | None) -> dict[str, list[Row]]:
    """The non-blank rows of the wanted sheet, or else of every visible one."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(source.head(-1)))
    if wanted is None:
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    else:
        names = [name for name in book.sheet_names if plain_name(name) == plain_name(wanted)]
    if not names:
        raise InputError(f"{source} has no sheet {wanted!r}, only {listed(book.sheet_names)}")
    sheets = {}
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = enumerate(map(as_text, sheet.to_python()), start=(sheet.start or (0, 0))[0] + 1)
        sheets[name] = [(number, cells) for number, cells in rows if not is_blank(cells)]
    return sheets


def _holds_rows(rows: list[Row]) -> bool:
    return len(rows) > 1


def _holds_numbers(rows: list[Row]) -> bool:
    return 2 * sum(any(map(is_number, cells)) for _, cells in rows) >= max(len(rows), 2)
