from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from llknn.categories import category_codes
from llknn.errors import InputError
from llknn_pipeline.form import column_order
from llknn_pipeline.readers import text
from support.input_files import assert_holds, load, refusal, saved

LABELS = ["ash", "birch", "cedar"] * 10
GRADES = ["11th", "7th-8th", None, "<=50K", "None"] * 6
SIZES = [np.nan if row % 4 == 0 else row / 4 for row in range(30)]
FLAGS = [True, None, False] * 10
FRAME = pd.DataFrame({"grade": GRADES, "size": SIZES, "flag": FLAGS, "label": LABELS})
RAW = np.float32(np.c_[category_codes(GRADES), SIZES, np.array(FLAGS, float)])


def save_arff(frame, path):
    head = "@relation r\n@attribute grade {11th,7th-8th,<=50K,None}\n@attribute size numeric\n"
    head += "@attribute flag numeric\n@attribute label {ash,birch,cedar}\n@data\n"
    rows = frame.astype({"flag": float}).to_csv(header=False, index=False, na_rep="?")
    saved(path, head + rows)


WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "na.csv": lambda frame, path: frame.to_csv(path, index=False, na_rep="NA"),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", na_rep=" ? "),
    "typed.csv": lambda frame, path: frame.replace("11th", "\uff111TH. ").to_csv(path),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=7),
    "text.parquet": lambda frame, path: frame.map(str, "ignore").fillna("null").to_parquet(path),
    "a.feather": lambda frame, path: frame.astype({"grade": "category"}).to_feather(path),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.arff": save_arff,
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that pyarrow reads the end of each text table."""
    monkeypatch.setattr(text, "_FIRST_PIECE", 10)
    monkeypatch.setattr(text, "_PIECE", 60)


def as_csv(path, frame=FRAME, **columns):
    frame.assign(**columns).to_csv(path, index=False)
    return path


@pytest.fixture
def training(tmp_path):
    return load(as_csv(tmp_path / "training.csv")).form


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    WRITERS[name](FRAME, tmp_path / name)
    dataset = load(tmp_path / name)
    assert_holds(dataset, RAW, LABELS)
    assert dataset.form.categorical == (0,)
    assert "categories: 4 in 'grade'" in dataset.notes
    assert "gaps: 6 in 'grade', 8 in 'size', 10 in 'flag'" in dataset.notes


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
@pytest.mark.parametrize("grades", [[7, 8], [None, None]])
def test_new_data_is_read_by_the_training_form(tmp_path, training, name, grades):
    new = pd.DataFrame({"flag": [1, 0], "size": [None, 2], "GRADE": grades})
    WRITERS[name](new, tmp_path / name)
    codes = category_codes([grade and str(grade) for grade in grades])
    found = load(tmp_path / name, labelled=False, like=training).features()
    np.testing.assert_array_equal(found, np.c_[codes, [np.nan, 2], [1, 0]])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_text_among_numbers_is_an_error(tmp_path, training, name):
    WRITERS[name](FRAME.assign(size=["1.5"] * 29 + ["big"]), path := tmp_path / name)
    assert "column 'size'" in refusal(path)
    assert "'big' is not a number" in refusal(path)
    assert load(path, skip_bad_rows=True).n_rows == 29
    WRITERS[name](FRAME.assign(size=["big", "small"] * 15), path)
    assert "where the training data held numbers" in refusal(path, like=training)


@pytest.mark.parametrize("cell", ["12 cm", "$5", "40%", "1.5kg", "3,50 €"])
def test_quantities_are_no_categories_unless_named(tmp_path, cell):
    path = as_csv(tmp_path / "a.csv", size=cell)
    assert "column 'size' holds text" in refusal(path)
    assert load(path, categories="size").form.categorical == (0, 1)


def test_codes_count_by_value_however_they_were_saved(tmp_path):
    padded = load(as_csv(tmp_path / "a.csv", zip_id=["02134", "10001", ""] * 10), categories="zip*")
    FRAME.assign(zip_id=[2134, 10001, None] * 10).to_parquet(tmp_path / "a.parquet")
    floats = as_csv(tmp_path / "b.csv", zip_id=[2134, 10001, None] * 10)
    assert padded.form.categorical == (0, 3)
    for path in (tmp_path / "a.parquet", floats):
        assert_holds(load(path, like=padded.form), padded.features(), LABELS)


@pytest.mark.parametrize(
    ("name", "cells", "why"),
    [
        ("label_text", ["A", "B", "C"] * 10, "they give the class away"),
        ("label_name", ["A", "B", "C"] * 10, "they give the class away"),
        ("classCode", [4, 9, 2] * 10, "they give the class away"),
        ("day", ["2024-01-05", "2024-01-06"] * 15, "dates"),
        ("part", ["train", "test"] * 15, "splits"),
        ("patient", ["P1", "P2"] * 15, "like groups"),
        ("site_id", ["a", "b"] * 15, "like ids"),
        ("story", [f"{row and row - 1} little words, at most" for row in range(30)], "text"),
    ],
)
def test_columns_that_would_mislead_are_left_out(tmp_path, name, cells, why):
    dataset = load(as_csv(tmp_path / "a.csv", **{name: cells}))
    assert_holds(dataset, RAW, LABELS)
    assert f"columns left out ({why}): {name!r}" in dataset.notes


def test_a_column_that_only_decides_the_class_or_only_mentions_one_is_used(tmp_path):
    more = {"colour": ["grey", "white", "red"] * 10, "ticket_class": ["1st", "2nd"] * 15}
    assert load(as_csv(tmp_path / "a.csv", **more)).form.categorical == (0, 3, 4)


def test_a_coordinate_that_decides_the_class_is_used(tmp_path):
    rows = "".join(f"{at % 5},{at % 4},{'ab'[at % 4 > 1]}\n" for at in range(20))
    assert load(saved(tmp_path / "a.csv", "x,y,label\n" + rows)).form.columns == ("x", "y")


def test_a_hive_folder_is_a_category_unless_it_follows_the_class(tmp_path):
    for name, cells in (("fair", ["eu", "us"] * 15), ("leak", ["a", "b", "c"] * 10)):
        FRAME.assign(shelf=cells).to_parquet(tmp_path / name, partition_cols="shelf", index=False)
    assert "categories: 4 in 'grade', 2 in 'shelf'" in load(tmp_path / "fair").notes
    assert load(tmp_path / "leak").form.left_out == ("shelf",)


@pytest.mark.parametrize("has_header", [True, False])
def test_a_table_of_only_words(tmp_path, has_header):
    frame = pd.DataFrame({"cap": list("xy") * 15, "smell": list("nyyfn") * 6, "kind": LABELS})
    frame.to_csv(path := tmp_path / "a.csv", index=False, header=has_header)
    dataset = load(path, labels="last")
    assert_holds(dataset, np.c_[category_codes(frame.cap), category_codes(frame.smell)], LABELS)
    new = saved(tmp_path / "b.csv", "cap,smell\n" * has_header + "x,n\n")
    assert (load(new, False, dataset.form).features() == dataset.features()[:1]).all()
    assert_holds(load(path, like=dataset.form), dataset.features(), LABELS)


@pytest.mark.parametrize("label", ["ash", "type 2"])
def test_a_table_of_only_words_with_a_title_or_with_its_header_twice(tmp_path, label):
    content = "cap,class\n" + f"flat,{label}\nround,{label}\n" * 12
    assert load(saved(tmp_path / "a.csv", "Survey 2024\n" + content)).classes == [label]
    assert "row 26 repeats the header" in refusal(saved(tmp_path / "b.csv", 2 * content))


def test_gaps_that_begin_far_down(tmp_path):
    path = saved(tmp_path / "a.csv", "a,b,label\n" + "1.5,2,x\n" * 40 + "NA,3,y\n,,y\n")
    assert_holds(load(path), [[1.5, 2]] * 40 + [[np.nan, 3], [np.nan] * 2], "x" * 40 + "yy")


def test_a_first_row_of_gaps_is_no_header_and_an_empty_row_no_sample(tmp_path):
    path = saved(tmp_path / "a.csv", "NA,NA,1,a\n" + "0.5,2,3,b\n,,,\n" * 20)
    assert load(path).n_rows == 21


def test_a_store_lines_up_only_if_its_columns_are_of_the_same_kinds(tmp_path, training):
    reordered = load(as_csv(tmp_path / "a.csv", FRAME.iloc[:, ::-1])).form
    assert column_order(reordered, training, "a").tolist() == [2, 1, 0]
    digits = load(as_csv(tmp_path / "b.csv", grade=[7, 8] * 15)).form
    with pytest.raises(InputError, match="'grade' holds numbers in b, but categories in the"):
        column_order(digits, training, "b")


def test_gaps_are_bad_rows_for_a_model_that_cannot_fill_them(tmp_path, training):
    old, path = replace(training, takes_gaps=False), as_csv(tmp_path / "a.csv")
    assert "row 2, column 'size': the value is missing" in refusal(path, like=old)
    assert load(path, like=old, skip_bad_rows=True).n_rows == (~np.isnan(RAW)).all(axis=1).sum()
