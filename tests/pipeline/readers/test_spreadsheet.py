import openpyxl

from support.input_files import HEADER, LABELS, X, assert_holds, load, refusal

CELLS = [HEADER, *([*row, label] for row, label in zip(X.tolist(), LABELS, strict=True))]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(path)
    return path


def test_the_table_is_found_below_a_title_and_behind_a_cover_sheet(tmp_path):
    path = workbook(tmp_path / "data.xlsx", About=[["Read me"]], Data=[[], ["Survey"], [], *CELLS])
    assert_holds(load(path))


def test_a_bad_cell_has_the_row_that_the_spreadsheet_shows(tmp_path):
    path = workbook(tmp_path / "data.xlsx", Data=[[], [], *CELLS, [1, "x", 3, "a"]])
    assert "sheet 'Data', row 16, column 'width'" in refusal(path)


def test_two_tables_need_an_option(tmp_path):
    path = workbook(tmp_path / "data.xlsx", Old=CELLS[:4], New=CELLS)
    assert "--sheet" in refusal(path)
    assert_holds(load(path, sheet="new"))


def test_sheets_named_as_splits(tmp_path):
    dataset = load(workbook(tmp_path / "data.xlsx", Test=[HEADER, *CELLS[9:]], Train=CELLS[:9]))
    assert_holds(dataset)
    assert dataset.n_train == 8
