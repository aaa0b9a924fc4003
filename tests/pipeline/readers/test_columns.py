import numpy as np
import pytest

from llknn_pipeline.class_names import match_classes
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.readers import limits
from support.input_files import HEADER, ROWS, X, assert_holds, load, refusal, saved, table

WHOLE = "1,0.5,4\n2,0.25,4\n1,0.75,5\n"


@pytest.fixture
def training(tmp_path):
    return load(saved(tmp_path / "training.csv", table())).form


def with_column(name, cells):
    return table([[*HEADER, name], *([*row, cell] for row, cell in zip(ROWS, cells, strict=True))])


def test_integers_at_both_ends_need_an_option(tmp_path):
    path = saved(tmp_path / "data.csv", WHOLE)
    assert "--labels first or --labels last" in refusal(path)
    assert_holds(load(path, labels="last"), [[1, 0.5], [2, 0.25], [1, 0.75]], [4, 4, 5])
    assert load(path, labelled=None, labels="none").form.width == 3


def test_a_second_headerless_file_follows_the_first(tmp_path):
    path = saved(tmp_path / "data.csv", WHOLE)
    like = load(path, labels="first").form
    assert_holds(load(path, like=like), [[0.5, 4], [0.25, 4], [0.75, 5]], [1, 2, 1])
    bare = load(saved(tmp_path / "new.csv", "3,4\n3,5\n"), labelled=False, like=like)
    assert (bare.features().tolist(), bare.has_labels) == ([[3, 4], [3, 5]], False)


def test_two_columns_named_like_labels_need_an_option(tmp_path):
    path = saved(tmp_path / "data.csv", with_column("class", "12" * 6))
    assert "--labels 'label' or --labels 'class'" in refusal(path)
    assert_holds(load(path, labels="LABEL", exclude="class"))


def test_y_beside_x_is_a_coordinate(tmp_path):
    path = saved(tmp_path / "data.csv", "x,y,kind\n1,2,a\n3,2,b\n4,5,a\n")
    assert_holds(load(path), [[1, 2], [3, 2], [4, 5]], "aba")


@pytest.mark.parametrize("name", ["id", "Unnamed: 0", "patient_id"])
def test_ids_never_become_features(tmp_path, name):
    ids = [str(100 + 3 * row) for row in range(12)]
    dataset = load(saved(tmp_path / "data.csv", with_column(name, ids)))
    assert_holds(dataset)
    assert dataset.ids().tolist() == ids


def test_groups_and_chosen_features(tmp_path):
    path = saved(tmp_path / "data.csv", with_column("site", "12" * 6))
    dataset = load(path, groups="site", features="len*,mass")
    assert_holds(dataset, X[:, [0, 2]])
    assert dataset.groups().tolist() == list("12" * 6)
    assert any("left out" in note and "width" in note for note in dataset.notes)


def test_numbers_with_units_are_not_left_out(tmp_path):
    path = saved(tmp_path / "data.csv", with_column("depth", ["1 cm", "2 cm"] * 6))
    assert "column 'depth' holds text, such as '1 cm'" in refusal(path)


def test_test_columns_are_matched_by_name(tmp_path, training):
    rows = [["Label", "extra", " MASS", "width", "length"]]
    rows += [[row[3], "9", row[2], row[1], row[0]] for row in ROWS]
    path = saved(tmp_path / "test.csv", table(rows))
    assert_holds(load(path, labelled=False, like=training))
    alone = load(path)
    np.testing.assert_array_equal(alone.features()[:, column_order(alone.form, training, "")], X)


def test_a_missing_test_column_is_named(tmp_path, training):
    path = saved(tmp_path / "test.csv", table().replace("mass", "weight"))
    assert "'mass'" in refusal(path, like=training)


def test_one_row_with_an_empty_label_can_be_predicted(tmp_path, training):
    path = saved(tmp_path / "test.csv", table([HEADER, ["1", "2", "3", ""]]))
    dataset = load(path, labelled=False, like=training)
    assert (dataset.features().tolist(), dataset.has_labels) == ([[1, 2, 3]], False)


def test_pixel_names_give_the_image_shape(tmp_path):
    names = [f"pixel_{row}_{column}" for row in range(2) for column in range(3)]
    path = saved(tmp_path / "data.csv", table([[*names, "label"], [*"314159", "a"]]))
    assert load(path).form.image_shape == (2, 3)


def test_too_many_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    assert "the limit is 2" in refusal(saved(tmp_path / "data.csv", table()))


def test_labels_match_across_files_by_value():
    found = match_classes(
        ["1.0", "+2", "7", "cat", "Cat", "3"], ["1", "2", "007", "cat", "03", "3.0"]
    )
    assert found.tolist() == [0, 1, 2, 3, -1, -1]


def test_forms_that_differ_only_in_unnamed_columns_line_up():
    assert column_order(Form(2), Form(2, columns=("a", "b")), "") is None


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("CustomerId", [15_000_007, 15_000_001] * 6),
        ("CUSTOMERID", range(900, 0, -75)),
        ("order no", range(7, 91, 7)),
        ("RowNumber", range(1, 13)),
    ],
)
def test_a_second_column_like_ids_is_a_feature_only_if_named(tmp_path, name, cells):
    rows = zip("abcdefghijkl", ROWS, map(str, cells), strict=True)
    lines = [["id", *HEADER, name], *([own, *row, cell] for own, row, cell in rows)]
    path = saved(tmp_path / "data.csv", table(lines))
    dataset = load(path)
    assert_holds(dataset)
    assert (dataset.form.left_out, dataset.ids()[0]) == ((name,), "a")
    assert f"columns left out (like ids): {name!r}" in dataset.notes
    assert load(path, features=f"mass,{name}").form.columns == ("mass", name)


def test_a_measurement_whose_name_ends_like_an_id_stays(tmp_path):
    cells = [f"0.{at}5" for at in range(12)]
    assert load(saved(tmp_path / "data.csv", with_column("lipid", cells))).form.width == 4


def test_a_serial_number_under_any_name_is_no_feature(tmp_path):
    lines = [["a", "ticket", "label"], *([f"0.{at % 7}", str(at), "x"] for at in range(400, 430))]
    assert load(saved(tmp_path / "data.csv", table(lines))).form.columns == ("a",)


def test_numbers_as_column_names_are_known_from_training(tmp_path):
    like = load(
        saved(tmp_path / "spectra.csv", table([["900", "902", "904", "label"], *ROWS]))
    ).form
    for header in ("904,902,900", "904.0,902.0,900.0"):
        path = saved(tmp_path / "new.csv", f"{header}\n3,2,1\n")
        assert load(path, labelled=False, like=like).features().tolist() == [[1, 2, 3]]


def test_a_last_column_named_like_a_key_may_be_the_labels(tmp_path):
    path = saved(tmp_path / "data.csv", "a,steps,activityID\n0.5,3,1\n1.5,3,2\n2.5,4,1\n")
    assert_holds(load(path), [[0.5, 3], [1.5, 3], [2.5, 4]], "121")


def test_ids_in_a_column_with_no_name_are_remembered(tmp_path):
    like = load(saved(tmp_path / "a.csv", ",a,label\nc1,0.5,x\nc2,1.5,y\n")).form
    new = load(saved(tmp_path / "b.csv", ",a\nc3,0.5\nc3,1.5\n"), labelled=False, like=like)
    assert new.ids().tolist() == ["c3", "c3"]


def test_a_short_vector_does_not_displace_more_numbers(tmp_path):
    path = saved(
        tmp_path / "data.csv", 'box,a,b,c,d,label\n"[3, 40]",1,2,3,4,x\n"[5, 6]",2,3,4,5,y\n'
    )
    assert load(path).form.columns == ("a", "b", "c", "d")
