import pyarrow as pa
import pyarrow.parquet as pq

from llknn_pipeline.readers import reading
from llknn_pipeline.readers.tables import parquet
from support.input_files import LABELS, X, assert_holds, load, refusal, saved

WIDE = {"a": X[:, 0], "b": X[:, 1].astype(float), "c": X[:, 2], "label": LABELS}


def written(path, columns, rows=slice(None)):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns)[rows], path, row_group_size=5)
    return path


def test_a_column_a_feature(tmp_path):
    dataset = load(written(tmp_path / "data.parquet", WIDE | {"__index_level_0__": range(12)}))
    assert_holds(dataset)
    assert dataset.form.columns == ("a", "b", "c")


def test_large_row_groups_go_through_a_scratch_file(tmp_path, monkeypatch):
    for name, value in {
        "_MAX_OPEN_COLUMNS": 0,
        "_MAX_GROUP_BYTES": 0,
        "_SPILLED_CELLS": 10,
    }.items():
        monkeypatch.setattr(parquet, name, value)
    monkeypatch.setattr(reading, "_MAX_BLOCK_ROWS", 3)
    assert_holds(load(written(tmp_path / "data.parquet", WIDE)))


def test_one_column_of_lists(tmp_path):
    columns = {"year": [2024] * 12, "embedding": X.tolist(), "label": LABELS}
    path = written(tmp_path / "data.parquet", columns)
    dataset = load(path)
    assert_holds(dataset)
    assert_holds(load(path, labelled=False, like=dataset.form))


def test_ragged_lists_do_not_shift_rows(tmp_path):
    lists = [[1.0, 2.0], [1.0, 2.0, 3.0, 4.0], None, *X.tolist()]
    path = written(tmp_path / "data.parquet", {"v": lists, "label": ["a", "a", "a", *LABELS]})
    assert "row 0 (counting from 0) has 2 values, not 3" in refusal(path)
    assert_holds(load(path, skip_bad_rows=True))


def test_an_infinity_is_located(tmp_path):
    path = written(tmp_path / "data.parquet", WIDE | {"b": [None] * 7 + [float("inf")] * 5})
    assert "row 7, column 'b'" in refusal(path)


def test_parts_are_read_in_order_and_by_column_name(tmp_path):
    written(tmp_path / "data/part-2.parquet", WIDE, slice(4))
    written(tmp_path / "data/part-10.parquet", dict(reversed(WIDE.items())), slice(4, None))
    saved(tmp_path / "data/_SUCCESS", "")
    assert_holds(load(tmp_path / "data"))


def test_labels_in_partition_folders(tmp_path):
    features = {name: WIDE[name] for name in "abc"}
    written(tmp_path / "data/label=007/0.parquet", features, slice(4))
    written(tmp_path / "data/label=b%20c/0.parquet", features, slice(4, None))
    assert_holds(load(tmp_path / "data"), X, ["007"] * 4 + ["b c"] * 8)


def test_parts_named_as_splits(tmp_path):
    written(tmp_path / "data/train-0.parquet", WIDE, slice(9))
    written(tmp_path / "data/test-0.parquet", WIDE, slice(9, None))
    dataset = load(tmp_path / "data")
    assert_holds(dataset)
    assert dataset.n_train == 9
