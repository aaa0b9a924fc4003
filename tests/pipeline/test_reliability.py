"""Novelty, acceptance, drift and warnings, as results and exports show them."""

import numpy as np
import pandas as pd
import pytest

import llknn_pipeline as pipeline
from support.oracles import clustered


def save(file, count, seed, spread=2.0):
    rows, labels = clustered(count, 24, seed=seed, spread=spread)
    np.savez(file, X=rows, y=labels)
    return file


def test_accepted_rows_and_the_curve_are_those_of_the_export(cli, tmp_path):
    train, test = save(tmp_path / "train.npz", 600, 0), save(tmp_path / "test.npz", 200, 1)
    command = ["evaluate", train, "--test", test, "--min-precision", 0.95, "--block-rows", 64]
    command += ["--out", tmp_path / "run"]
    found = cli.json(*command, "--export", tmp_path / "labels.parquet")
    export = pd.read_parquet(tmp_path / "labels.parquet")
    is_right, is_novel = export.label == export.true_label, export.novelty > 0.99
    threshold = found["splits"][0]["acceptance"]["threshold"]
    assert export.accepted.equals((export.confidence >= threshold) & ~is_novel)
    assert 0.2 < found["accepted_share"] == export.accepted.mean() < 1
    assert found["accepted_precision"] == is_right[export.accepted].mean() > found["accuracy"]
    surest_first = is_right[(export.confidence - 2 * is_novel).sort_values(ascending=False).index]
    curve = found["precision_by_share"]
    expected = [surest_first.iloc[: round(200 * share)].mean() for share in curve["share"]]
    assert curve["precision"] == pytest.approx(expected)
    assert (curve["share"][-1], found["warnings"], found["drift"]["drifted"]) == (1, [], False)
    for text in (cli(*command).stdout, (tmp_path / "run/report.html").read_text()):
        assert f"{100 * found['accepted_share']:.2f}% of the rows are accepted" in text
        assert "Of the surest 50%" in text


def test_a_level_out_of_reach_names_one_within_it(cli, files):
    def predict(level):
        cli("fit", files / "train.npz", "--out", files / level, "--min-precision", level)
        return cli("predict", files / level, files / "test.npz", "--export", files / "a.csv").stdout

    printed = predict("0.9999")
    assert "99.99% CANNOT be promised" in printed
    assert not pd.read_csv(files / "a.csv").accepted.any()
    assert "CANNOT" not in predict(printed.partition("at most --min-precision ")[2].split()[0])
    assert pd.read_csv(files / "a.csv").accepted.any()


def test_drift_is_told_of_a_strange_batch_and_not_of_one_strange_row(cli, tmp_path):
    rows, labels = clustered(500, 24, spread=0.3)
    strange = np.random.default_rng(0).normal(size=(30, 24))
    np.savez(tmp_path / "train.npz", X=rows[:400], y=labels[:400])
    cli("fit", tmp_path / "train.npz", "--out", tmp_path / "model")
    batches = {"usual": rows[400:], "one": strange[:1], "drifted": np.r_[rows[400:], strange]}
    for name, batch in batches.items():
        np.save(tmp_path / f"{name}.npy", batch)
        command = [
            "predict",
            tmp_path / "model",
            tmp_path / f"{name}.npy",
            "--out",
            tmp_path / name,
        ]
        drift = cli.json(*command)["drift"]
        assert drift["drifted"] == ("DRIFT" in cli(*command).stdout) == (name == "drifted")
        assert (drift["novel_share"] > 0.2) == (name != "usual")


def test_a_model_near_chance_says_so(cli, tmp_path):
    data = tmp_path / "noise.npz"
    np.savez(data, X=np.random.default_rng(0).normal(size=(400, 6)), y=np.arange(400) % 2)
    assert "WARNING: The model is near chance (in" in cli("evaluate", data, "--folds", 2).stdout
    cli("fit", data, "--out", tmp_path / "model")
    found = pipeline.predict(tmp_path / "model", data, out=tmp_path / "run")
    assert "near chance" in found["warnings"][0]


def test_a_model_without_novelty_leaves_its_cells_empty(cli, files):
    cli("fit", files / "train.npz", "--out", files / "model", "--calibration-rows", 0)
    found = cli.json("predict", files / "model", files / "test.npz", "--export", files / "a.jsonl")
    assert (found["drift"], found["precision_by_share"]) == (None, None)
    assert (files / "a.jsonl").read_text().count('"novelty": null, "accepted": true') == 90
