"""What the commands make of their inputs and of the options that describe them."""

import numpy as np
import pandas as pd
import pytest

import llknn_pipeline as pipeline
from llknn import InputError, LLKNNClassifier
from support.exports import read_export, save_csv
from support.input_files import save_images, saved, table
from support.oracles import clustered


@pytest.mark.parametrize("withheld", [None, "", -1], ids=["no column", "empty", "minus one"])
def test_a_folder_whose_test_labels_are_withheld_is_fitted_and_not_scored(cli, tmp_path, withheld):
    rows, labels = clustered(40, 3)
    (folder := tmp_path / "contest").mkdir()
    save_csv(folder / "train.csv", rows, label=labels)
    save_csv(
        folder / "test.csv", rows[:9], **({} if withheld is None else {"label": [withheld] * 9})
    )
    for _ in range(2):
        assert cli.json("fit", folder, "--out", tmp_path / "model")["n_rows"] == 40
    assert "--split train" in cli.refusal("evaluate", folder)


def test_images_whose_test_folder_has_no_classes_are_fitted(tmp_path):
    photos = save_images(tmp_path / "photos", ["train/a/1.png", "train/b/2.png", "test/3.png"])
    assert pipeline.fit(photos, out=tmp_path / "model")["n_rows"] == 2


def test_add_takes_a_folder_of_one_new_class(tmp_path):
    pipeline.fit(save_images(tmp_path / "old", ["a/1.png", "b/2.png"]), out=tmp_path / "model")
    new = save_images(tmp_path / "new", ["daisy/1.png", "daisy/2.png"])
    assert pipeline.add(tmp_path / "model", new, out=tmp_path / "grown")["classes"][-1] == "daisy"


def test_info_names_the_columns_used_and_left_out(cli, tmp_path):
    rows, labels = clustered(20, 2)
    data = save_csv(tmp_path / "a.csv", rows, remark=["fine"] * 20, label=labels)
    cli("fit", data, "--out", tmp_path / "model")
    found = cli.json("info", tmp_path / "model")
    assert (found["columns"], found["columns_left_out"]) == (["x0", "x1"], ["remark"])
    printed = cli("info", tmp_path / "model").stdout
    assert "features: 2 columns: 'x0', 'x1'" in printed
    assert "left out (text): 'remark'" in printed


def test_an_absent_column_is_a_gap_on_request(cli, tmp_path):
    rows, labels = clustered(40, 4)
    cli("fit", save_csv(tmp_path / "train.csv", rows, label=labels), "--out", tmp_path / "model")
    whole = pd.read_csv(tmp_path / "train.csv").assign(x1=np.nan)
    whole.to_csv(tmp_path / "whole.csv", index=False)
    whole.drop(columns="x1").to_csv(tmp_path / "short.csv", index=False)
    command = [
        "predict",
        tmp_path / "model",
        tmp_path / "short.csv",
        "--export",
        tmp_path / "a.csv",
    ]
    assert "--fill-absent-columns" in cli.refusal(*command)
    assert "as gaps: 'x1'" in cli(*command, "--fill-absent-columns").stdout
    cli("predict", tmp_path / "model", tmp_path / "whole.csv", "--export", tmp_path / "b.csv")
    filled, given = (pd.read_csv(tmp_path / name) for name in ("a.csv", "b.csv"))
    np.testing.assert_allclose(filled.confidence, given.confidence, atol=1e-4)


@pytest.mark.parametrize("width", [2, 200])
@pytest.mark.parametrize("ending", ["csv", "parquet", "npz"])
def test_a_column_far_from_zero_keeps_its_differences(tmp_path, ending, width):
    labels = np.arange(90) % 3
    rows = np.random.default_rng(0).normal(size=(90, width))
    rows[:, 0] += 1.7e9 + 20 * labels
    settings = {"scale": "none", "power": 1, "whiten": 0, "lift": True}

    def save(name, part):
        frame = pd.DataFrame(rows[part]).add_prefix("x").assign(label=labels[part])
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        frame.to_parquet(tmp_path / f"{name}.parquet")
        np.savez(tmp_path / f"{name}.npz", X=rows[part], y=labels[part])
        return tmp_path / f"{name}.{ending}"

    pipeline.fit(save("train", slice(75)), out=tmp_path / "model", **settings)
    pipeline.predict(tmp_path / "model", save("new", slice(75, None)), export=tmp_path / "x.csv")
    found = [int(row["label"]) for row in read_export(tmp_path / "x.csv")]
    estimator = LLKNNClassifier(**settings).fit(rows[:75], labels[:75])
    assert found == estimator.predict(rows[75:]).tolist() == labels[75:].tolist()


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("data.csv", ["--samples-in", "columns"]),
        ("data.csv", ["--sheet", "1"]),
        ("data.csv", ["--embed", "network"]),
        ("data.csv", ["--cluster", "local"]),
        ("data.csv", ["--fill-absent-columns"]),
        ("train.npz", ["--no-header"]),
        ("train.npz", ["--image-size", "8x8"]),
        ("sparse", ["--labels", "kind"]),
        ("sparse", ["--features", "1"]),
    ],
    ids=str,
)
def test_an_option_that_would_be_ignored_is_refused(cli, files, name, option):
    saved(files / "data.csv", table())
    saved(files / "sparse", "1 1:2 3:4\n2 2:1\n")
    refused = cli.refusal("import", files / name, files / "store", *option)
    assert option[0].replace("no-", "") in refused
    assert not (files / "store").exists()


def test_an_option_need_serve_only_one_of_the_training_and_the_test_data(cli, files):
    test = np.load(files / "test.npz")
    text = save_csv(files / "test.csv", test["X"], label=test["y"])
    for first, second in ((files / "train.npz", text), (text, files / "train.npz")):
        assert cli.json("evaluate", first, "--test", second, "--delimiter", ",")["accuracy"] > 0.6
        assert "--sheet" in cli.refusal("evaluate", first, "--test", second, "--sheet", "a")


def test_the_functions_refuse_keywords_that_they_would_ignore(files):
    model = pipeline.fit(files / "train.npz", out=files / "model")["location"]
    with pytest.raises(InputError, match="'cluster'"):
        pipeline.explain(model, files / "test.npz", id=0, cluster="local")
    with pytest.raises(InputError, match="'embed'"):
        pipeline.audit(model, embed="network")
