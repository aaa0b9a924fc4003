import gzip

import numpy as np
import pandas as pd
import pytest

from llknn_pipeline.readers import text
from support.input_files import (
    HEADER,
    LABELS,
    ROWS,
    X,
    assert_holds,
    labels_of,
    load,
    refusal,
    saved,
    table,
)

GERMAN = table(delimiter=";").replace(".", ",")
SAVED_AS = {
    "clean": table(),
    "decimal commas": GERMAN,
    "quoted decimal commas": table(
        [[f'"{cell}"' for cell in row] for row in (HEADER, *ROWS)]
    ).replace(".", ","),
    "tabs": table(delimiter="\t"),
    "spaces": table(delimiter="   "),
    "padded cells": table(delimiter=" , "),
    "byte-order mark": table().encode("utf-8-sig"),
    "utf-16": table().encode("utf-16"),
    "windows-1252": table().encode("cp1252"),
    "crlf": table(end="\r\n"),
    "title": "Survey, spring 2024\n\n" + table(),
    "padded title": "Survey;;;\n" + GERMAN,
    "empty rows": table(end="\n\n,,,\n"),
    "trailing separator": table(end=",\n"),
    "upper-case header": table([[f" {name.upper()} " for name in HEADER], *ROWS]),
    "pandas index": table([["", *HEADER], *([str(at), *row] for at, row in enumerate(ROWS))]),
    "r row names": table([HEADER, *([f"s{at}", *row] for at, row in enumerate(ROWS))]),
    "unnamed counter": table([[str(at), *row] for at, row in enumerate(ROWS)]),
    "remarks": table([[*HEADER, "remark"], *([*row, "fine"] for row in ROWS)]),
    "numeric header": table([["0", "1", "2", "kind"], *ROWS]),
    "numpy header": "# " + table(delimiter=" "),
    "no header": table(ROWS),
    "label first": table([[row[-1], *row[:-1]] for row in ROWS]),
}


@pytest.fixture(params=["one piece", "many pieces"])
def pieces(request, monkeypatch):
    """Past its first piece, a file is read by pyarrow."""
    if request.param == "many pieces":
        monkeypatch.setattr(text, "_FIRST_PIECE", 170)
        monkeypatch.setattr(text, "_MIN_FIRST_LINES", 3)
        monkeypatch.setattr(text, "_PIECE", 10)


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, pieces, way):
    assert_holds(load(saved(tmp_path / "data.csv", SAVED_AS[way])))


def test_a_gzipped_table(tmp_path):
    assert_holds(load(saved(tmp_path / "data.tsv.gz", gzip.compress(SAVED_AS["tabs"].encode()))))


def test_a_truncated_gzip_is_refused(tmp_path):
    path = saved(tmp_path / "data.csv.gz", gzip.compress(table().encode())[:-20])
    assert "data.csv.gz" in refusal(path)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,abc,3,a", "row 15, column 'width': 'abc' is not a number"),
        ("1,1_0,3,a", "row 15, column 'width': '1_0' is not a number"),
        ("1,,inf,a", "row 15, column 'mass': the value is infinite"),
        ("1e39,2,3,a", "row 15, column 'length': the value is infinite or too large"),
        ("1,2,3", "row 15 has 3 cells, not 4"),
        ("1,2,3,a,5", "row 15 has 5 cells, not 4"),
        ("1,2,3,", "row 15: the label is missing"),
    ],
)
def test_a_bad_row_is_located_or_skipped(tmp_path, pieces, row, cause):
    path = saved(tmp_path / "data.csv", f"{table()}\n{row}\n{table(ROWS[:1])}")
    assert cause in refusal(path)
    dataset = load(path, skip_bad_rows=True)
    assert_holds(dataset, [*X, X[0]], [*LABELS, LABELS[0]])
    assert dataset.ids()[-2:].tolist() == [11, 13]
    assert any(cause in note for note in dataset.notes)


def test_an_unclosed_quote_does_not_swallow_rows(tmp_path, pieces):
    path = saved(tmp_path / "data.csv", table() + '1,2,3,"a\n' + table(ROWS[:3]))
    assert "row 14: a quote is not closed" in refusal(path)


def test_a_line_break_within_quotes_stays_in_its_cell(tmp_path, pieces):
    path = saved(tmp_path / "data.csv", table() + '1,2,3,"long first line\nsecond"\n')
    assert labels_of(load(path))[-1] == "long first line\nsecond"


def test_a_short_first_row_is_not_taken_for_a_title(tmp_path):
    path = saved(tmp_path / "data.csv", "1.5\n" + table(ROWS))
    assert "row 1 has 1 cells" in refusal(path)


@pytest.mark.parametrize("header", ["a,label", "a,b,label"])
def test_a_header_with_too_few_names(tmp_path, header):
    path = saved(tmp_path / "data.csv", f"{header}\n{table(ROWS * 2)}")
    assert "the rows below have 4" in refusal(path)
    assert load(path, header=False).n_rows == 24


def test_a_bad_first_row_is_not_taken_for_a_header(tmp_path):
    path = saved(tmp_path / "data.csv", "1.5,oops,2,007\n" + table(ROWS))
    assert "--header or --no-header" in refusal(path)
    assert "row 1, column '2'" in refusal(path, header=False)


def test_a_comma_before_three_digits_is_ambiguous(tmp_path):
    path = saved(tmp_path / "data.csv", "a;b;label\n1,234;5;x\n2,500;6;y\n")
    assert "--decimal" in refusal(path)
    assert load(path, decimal=".").features()[0, 0] == 1234
    assert load(path, decimal=",").features()[0, 0] == np.float32(1.234)


def test_thousands_are_read_where_the_decimal_mark_is_clear(tmp_path):
    path = saved(tmp_path / "data.csv", "a;b;label\n1.234;5,5;x\n2.500,25;6;y\n")
    assert load(path).features().tolist() == [[1234, 5.5], [2500.25, 6]]


def test_a_late_change_of_encoding_names_the_option(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_N_PROBED_BYTES", 60)
    path = saved(tmp_path / "data.csv", SAVED_AS["windows-1252"])
    assert "--encoding" in refusal(path)
    assert_holds(load(path, encoding="cp1252"))


@pytest.mark.parametrize("content", ["", "\n\n", table([HEADER])])
def test_no_rows(tmp_path, content):
    assert "no rows" in refusal(saved(tmp_path / "data.csv", content))


def test_integers_after_a_comma_and_a_space(tmp_path):
    path = saved(tmp_path / "data.csv", "ash, 12, 40, red\nelm, 7, 113, blue\n" * 3)
    assert_holds(
        load(path, labels="first", exclude="4"), [[12, 40], [7, 113]] * 3, ["ash", "elm"] * 3
    )


def test_a_little_valid_utf_8_is_utf_8(tmp_path):
    path = saved(tmp_path / "data.csv", "a,label\n1,猫\n2,犬\n3,猫\n4,犬\n")
    assert labels_of(load(path)) == list("猫犬猫犬")


def test_two_unicode_forms_of_a_label_are_one_class(tmp_path):
    dataset = load(
        saved(tmp_path / "data.csv", "a,label\n1,caf\u00e9\n2,cafe\u0301\n3,Caf\u00e9\n")
    )
    assert dataset.classes == ["Caf\u00e9", "caf\u00e9"]
    assert any("spelled in two ways" in note for note in dataset.notes)


def test_the_bare_na_of_r_is_a_missing_label_and_a_quoted_one_a_class(tmp_path, pieces):
    rows = [f'"{at}",0.{at},"{"NA" if at % 2 else "EU"}"' for at in range(1, 30)]
    path = saved(tmp_path / "data.csv", "\n".join(['"","a","label"', *rows, '"30",0.5,NA\n']))
    assert "row 31: the label is missing" in refusal(path)
    assert load(path, skip_bad_rows=True).classes == ["EU", "NA"]


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
@pytest.mark.parametrize(
    "spell", [list, np.array, lambda row: [row]], ids=["list", "numpy", "nested"]
)
def test_a_vector_in_a_cell(tmp_path, pieces, delimiter, spell):
    wide = np.tile(X, 9)  # NumPy breaks such a row into lines.
    vectors = [spell(row) for row in wide.astype(float).round(2).tolist()]
    frame = pd.DataFrame({"note": "a, b", "year": 2024, "embedding": vectors, "label": LABELS})
    frame.to_csv(path := tmp_path / "data.csv", sep=delimiter, index=False)
    assert_holds(load(path), wide)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("[1, 2]", "has 2 values, not 3"),
        ("[1, x, 3]", "'x' is not"),
        ("[1 ... 3]", "cut the vector"),
    ],
)
def test_a_bad_vector_is_located_or_skipped(tmp_path, pieces, cell, cause):
    lines = [f'"[{", ".join(row[:3])}]",{row[3]}' for row in ROWS]
    path = saved(tmp_path / "data.csv", "\n".join(["v,label", *lines, f'"{cell}",a\n']))
    assert "row 14" in refusal(path)
    assert cause in refusal(path)
    assert_holds(load(path, skip_bad_rows=True))


def test_a_long_vector_of_numpy_scalars(tmp_path):
    row = np.random.default_rng(0).normal(size=8192)
    path = saved(tmp_path / "data.csv", "v,label\n" + f'"{list(row)}",a\n' * 2)
    assert_holds(load(path), np.float32([row, row]), "aa")
