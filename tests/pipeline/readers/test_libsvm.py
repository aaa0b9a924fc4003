import pytest

from support.input_files import assert_holds, load, refusal, saved

TRAINING = "+1 1:0.5 3:2 # remark\n\n-1 qid:4 2:7\n-1\n"


def test_rows_labels_and_comments(tmp_path):
    dataset = load(saved(tmp_path / "data", TRAINING))
    assert_holds(dataset, [[0.5, 0, 2], [0, 7, 0], [0, 0, 0]], ["+1", "-1", "-1"])


def test_a_test_file_keeps_the_base_and_width_of_training(tmp_path):
    like = load(saved(tmp_path / "data", "1 0:1 2:3\n2 1:1\n")).form
    assert_holds(load(saved(tmp_path / "data.t", "1 1:5\n"), like=like), [[0, 5, 0]], [1])
    wider = load(saved(tmp_path / "wide.t", "1 1:5 9:1\n"), like=like)
    assert_holds(wider, [[0, 5, 0]], [1])
    assert any("never seen in training" in note for note in wider.notes)


def test_index_zero_after_training_from_one_needs_an_option(tmp_path):
    like = load(saved(tmp_path / "data", TRAINING)).form
    assert "--first-index 0" in refusal(saved(tmp_path / "data.t", "1 0:5\n"), like=like)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2:", "row 5: '2:' is not index:number"),
        ("1 2:1 2:3", "row 5: index 2 is given twice"),
        ("1 2:inf", "row 5, column 2: the value is infinite"),
        ("1,2 2:1", "row 5: a row has several labels"),
    ],
)
def test_a_bad_line_is_located_or_skipped(tmp_path, line, cause):
    path = saved(tmp_path / "data", TRAINING + line)
    assert cause in refusal(path)
    assert load(path, skip_bad_rows=True).n_rows == 3


def test_a_huge_index_is_refused_before_rows_are_made_dense(tmp_path):
    assert "the limit" in refusal(saved(tmp_path / "data", "1 900000000:1\n"))
