"""Stores that earlier releases wrote open whole, and work as they did."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import llknn_pipeline as pipeline
from llknn import InputError
from support.exports import read_export
from support.runs import contents


@pytest.fixture
def old(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_they_open_and_are_not_changed(cli, old):
    before = contents(old)
    assert cli.json("info", "dataset")["n_rows"] == 60
    assert cli.json("info", "model")["classes"] == ["ash", "birch", "cedar"]
    for run in ("evaluation", "runs/ids"):
        assert (pipeline.info(run)["format"], pipeline.status(run)["state"]) == (1, "complete")
        assert "Largest gap" in cli("info", run, "--details").stdout
    assert contents(old) == before
    assert "ash" in Path(pipeline.write_report("evaluation")).read_text()


@pytest.mark.parametrize(
    ("model", "data", "export"),
    [
        ("model", "inbox.csv", "ids.csv"),
        ("mfa-model", "inbox.csv", "mfa.csv"),
        ("photo-model", "photos", "photos.csv"),
    ],
)
def test_models_give_the_same_labels(old, model, data, export):
    pipeline.predict(model, data, export="now.csv")
    then, now = read_export(old / export), read_export(old / "now.csv")
    assert [(row["id"], row["label"]) for row in now] == [(r["id"], r["label"]) for r in then]
    np.testing.assert_allclose(
        *([float(row["confidence"]) for row in rows] for rows in (now, then)), atol=5e-3
    )


def test_a_dataset_holds_what_its_source_gives(old):
    pipeline.import_data("train.csv", "dataset")  # The file has moved, so it is compared.
    figures = [pipeline.evaluate(data, folds=2)["rules"] for data in ("dataset", "train.csv")]
    assert figures[0] == figures[1]


def test_the_commands_that_made_them_find_them_done(cli, old):
    stored = pipeline.info("evaluation")["accuracy"]
    again = cli.json("evaluate", "train.csv", "--folds", 2, "--out", "evaluation")
    assert again["accuracy"] == stored
    assert cli.json("fit", "photos", "--image-size", 4, "--out", "photo-model")["format"] == 1


def test_runs_still_count_as_done(old):
    lines = (old / "inbox.csv").read_text().splitlines()
    lines[3] = "n2,1,1,1,1,1,1"
    (old / "inbox.csv").write_text("\n".join([*lines, "n20,0,1,0,1,0,1"]))
    found = pipeline.predict("model", "inbox.csv", out="runs/new", skip_done="runs", export="a.csv")
    assert found["skipped"] == 19
    assert [row["id"] for row in read_export(old / "a.csv")] == ["n2", "n20"]
    found = pipeline.predict("model", "inbox.npy", out="b", skip_done="runs/numbers")
    assert (found["skipped"], found["n_test"]) == (10, 0)
    shutil.copy(old / "photos/a/0.png", old / "photos/a/new.png")
    found = pipeline.predict("photo-model", "photos", out="c", skip_done="photo-run")
    assert (found["skipped"], found["n_test"]) == (8, 1)


def test_a_pass_keeps_to_the_id_column_of_those_runs(old):
    with pytest.raises(InputError, match="earlier runs name rows by the column 'id'"):
        pipeline.predict("model", "inbox.npy", out="new", skip_done="runs/ids")


def test_models_can_be_grown_explained_and_audited(cli, old):
    assert cli.json("add", "model", "train.csv", "--out", "grown")["n_rows"] == 120
    assert cli.json("explain", "model", "inbox.csv", "--id", "n0")["classes"]
    assert cli.json("audit", "model")["n_rows"] == 60
    assert "make it again with `fit`" in cli.refusal("audit", "mfa-model")
