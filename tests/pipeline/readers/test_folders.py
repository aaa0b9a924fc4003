"""Which files make up a table: parts, splits, archives, and formats that are not read."""

import json
import os
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from llknn_pipeline.readers import source
from support.input_files import (
    HEADER,
    LABELS,
    NUMBERS,
    ROWS,
    X,
    assert_holds,
    labels_of,
    load,
    refusal,
    save_images,
    saved,
    table,
)

FRAME = pd.DataFrame(X, columns=HEADER[:3]).assign(label=LABELS)


def write(path, frame=FRAME, kind=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = kind or path.suffix
    if kind == ".csv":
        frame.to_csv(path, index=False)
    elif kind == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame = frame.reset_index(drop=True)
        frame.to_feather(path) if kind == ".arrow" else frame.to_parquet(path)


@pytest.mark.parametrize("has_suffix", [True, False])
@pytest.mark.parametrize("kind", [".csv", ".jsonl", ".parquet", ".arrow"])
def test_numbered_parts_as_spark_leaves_them(tmp_path, kind, has_suffix):
    suffix = kind * has_suffix
    for number, rows in ((1, slice(0)), (2, slice(7)), (3, slice(0)), (10, slice(7, None))):
        write(tmp_path / f"data/part-{number}{suffix}", FRAME[rows], kind)
    write(tmp_path / f"data/_temporary/0/part-4{suffix}", kind=kind)
    saved(tmp_path / "data/_SUCCESS", "")
    saved(tmp_path / "data/README.md", "About")
    assert_holds(load(tmp_path / "data"))


def test_text_parts_must_agree(tmp_path):
    write(tmp_path / "data/0.csv", FRAME[:6])
    write(tmp_path / "data/1.csv", FRAME[6:][FRAME.columns[::-1]])
    assert_holds(load(tmp_path / "data"))
    write(tmp_path / "data/1.csv", FRAME[6:].assign(depth=0.5))
    assert "1.csv has other columns" in refusal(tmp_path / "data")


def test_files_that_are_not_numbered_alike_are_not_parts(tmp_path):
    write(tmp_path / "data/raw.csv")
    write(tmp_path / "data/cleaned.csv")
    assert "give one of its files" in refusal(tmp_path / "data")


def test_numbered_npy_files_are_one_array_unless_one_is_named(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for number, rows in ((2, slice(5)), (10, slice(5, None))):
        np.save(folder / f"emb_{number}.npy", X[rows])
        np.save(folder / f"labels_{number}.npy", NUMBERS[rows])
    assert_holds(load(folder), X, NUMBERS)
    assert_holds(load(folder, features="emb_2", labels="labels_2"), X[:5], NUMBERS[:5])
    np.save(folder / "emb_11.npy", X[:, :2])
    assert "does not continue" in refusal(folder)


def test_the_values_of_hive_folders_name_no_split(tmp_path):
    classes = ["de", "te", "test_tube", "tr"]
    for name in classes:
        write(tmp_path / f"data/label={name}/0.parquet", FRAME[:3].drop(columns="label"))
    dataset = load(tmp_path / "data")
    assert (dataset.classes, dataset.n_train) == (classes, None)
    write(tmp_path / "text/label=a/0.csv", FRAME.drop(columns="label"))
    assert "columns in its folders' names" in refusal(tmp_path / "text", labelled=None)


@pytest.mark.parametrize(
    "paths",
    [
        ("train-00000-of-00001.parquet", "validation-00000-of-00001.parquet"),
        ("split=train/0.parquet", "split=test/0.parquet"),
        ("train/data-00000-of-00001.arrow", "test/data-00000-of-00001.arrow"),
        ("train.csv", "val.jsonl"),
    ],
)
def test_splits(tmp_path, paths):
    write(tmp_path / "data" / paths[0], FRAME[:9])
    write(tmp_path / "data" / paths[1], FRAME[9:])
    dataset = load(tmp_path / "data")
    assert_holds(dataset)
    assert dataset.n_train == 9


def test_a_saved_hub_data_set_lists_its_own_files(tmp_path):
    write(tmp_path / "data/data-0.arrow")
    write(tmp_path / "data/cache-1f.arrow")
    saved(tmp_path / "data/state.json", json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
    assert_holds(load(tmp_path / "data"))


def test_a_delta_table_is_refused_by_name(tmp_path):
    write(tmp_path / "data/part-0.parquet")
    (tmp_path / "data/_delta_log").mkdir()
    saved(tmp_path / "data/_delta_log/00000000000000000000.json", "{}")
    assert "is a Delta table" in refusal(tmp_path / "data")


@pytest.mark.parametrize("name", ["train.csv", "train.parquet", "train.jsonl"])
def test_a_zipped_table(tmp_path, name):
    write(tmp_path / name)
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"__MACOSX/._{name}", "")
        archive.writestr("README.txt", "About")
        archive.write(tmp_path / name, f"data/{name}")
    assert_holds(load(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", table())
    assert "archive of 2 files" in refusal(path)


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("a.json", FRAME.to_json(orient="records"), "a JSON document"),
        ("a.txt", FRAME.to_json(indent=2), "a JSON document"),
        ("a.csv", "<!DOCTYPE html><p>Sign in, 1, 2</p>", "HTML"),
        ("a.db", b"SQLite format 3\0", "SQLite"),
        ("a.bin", np.arange(99, dtype="f4").tobytes(), "no known format"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, what):
    message = refusal(saved(tmp_path / name, content))
    assert what in message
    assert "does not read" in message
    assert "--" not in message


def test_class_folders_on_other_mounts_may_share_an_inode_number(tmp_path, monkeypatch):
    photos, stat = save_images(tmp_path / "photos", ["a/1.png", "b/2.png"]), os.stat

    def as_mount_points(path, **keywords):
        fields = list(status := stat(path, **keywords))
        if not os.path.basename(path).endswith(".png") and str(path).startswith(str(photos)):
            fields[1:3] = 2, hash(str(path)) % 1000
            return os.stat_result(fields)
        return status

    monkeypatch.setattr(source.os, "stat", as_mount_points)
    assert labels_of(load(photos)) == ["a", "b"]


def test_a_zipped_table_may_be_the_labels(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "y.zip", "w") as archive:
        archive.writestr("y.csv", "\n".join(["label", *LABELS]))
    assert_holds(load(saved(tmp_path / "X.csv", table([row[:3] for row in ROWS])), labels=path))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("restarts", [False, True])
def test_an_index_is_the_ids_only_if_it_runs_on_through_the_parts(tmp_path, kind, restarts):
    index = np.arange(12) % 6 if restarts else 3 * np.arange(12)
    parts = dd.from_pandas(FRAME.set_axis(index), chunksize=6, sort=False)
    parts.to_csv(tmp_path / "data/x-*.csv") if kind == "csv" else parts.to_parquet(
        tmp_path / "data"
    )
    dataset = load(tmp_path / "data")
    assert_holds(dataset)
    assert list(map(int, dataset.ids())) == list(range(12) if restarts else index)


def test_rows_to_be_labelled_are_kept_where_only_earlier_parts_have_labels(tmp_path):
    write(tmp_path / "days/2024-01-01.csv", FRAME[:6])
    like = load(tmp_path / "days").form
    write(tmp_path / "days/2024-01-02.csv", FRAME[6:].assign(label=""))
    dataset = load(tmp_path / "days", labelled=False, like=like, skip_bad_rows=True)
    assert (dataset.n_rows, dataset.has_labels) == (12, False)
