import shlex
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix, f1_score, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import llknn_pipeline as pipeline
from llknn import LLKNNClassifier, LLKNNCoder, PerClassSplit
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Run
from support.clusters import dask_scheduler
from support.oracles import clustered
from support.runs import everything_in, result


def arrays(file):
    with np.load(file) as loaded:
        return loaded["X"], loaded["y"]


def test_the_demo_uses_five_folds(cli, digits_csv):
    printed = cli("evaluate", digits_csv)
    assert "5 stratified folds" in printed.stdout
    assert float(printed.stdout.partition("\nllknn")[2].partition("%")[0]) > 98.5
    assert printed.stderr == ""


@pytest.mark.parametrize("rule", ["vote", "mean"])
def test_metrics_are_those_of_the_estimators_labels(cli, files, rule):
    settings = {"lam": 0.05, "top_k": 5, "mean_beta": 0.5, "n_components": 10}
    found = pipeline.evaluate(
        files / "train.npz", test=files / "test.npz", block_rows=8, **settings
    )
    samples, truth = arrays(files / "test.npz")
    predicted = (
        LLKNNClassifier(**settings, rule=rule).fit(*arrays(files / "train.npz")).predict(samples)
    )
    figures, dense = found["rules"][rule], np.zeros((4, 4), int)
    for true, guess, count in figures["confusion"]:
        dense[true, guess] = count
    assert (dense == confusion_matrix(truth, predicted)).all()
    assert figures["accuracy"] == np.mean(predicted == truth) < 1
    assert figures["per_class"]["accuracy"] == (dense.diagonal() / dense.sum(axis=1)).tolist()
    assert (found["n_train"], found["n_test"], found["unconverged"]) == (240, 90, 0)
    assert 0 < found["max_gap"] <= 1e-6


def test_activation_ratios_count_non_zeros_before_the_cut_off(files):
    as_given = {"power": 1, "scale": "none", "reduce": "none", "kernel": "linear"}
    found = pipeline.evaluate(files / "train.npz", test=files / "test.npz", top_k=1, **as_given)
    (rows, labels), (samples, truth) = arrays(files / "train.npz"), arrays(files / "test.npz")
    rows, samples = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (rows, samples))
    active, is_own = (
        LLKNNCoder().fit(rows).transform(samples).toarray() != 0,
        truth[:, None] == labels,
    )
    assert found["tar"] == pytest.approx((active & is_own).sum() / 90, rel=0.01)
    assert found["far"] == pytest.approx((active & ~is_own).sum() / 90 / 3, rel=0.01)


def test_every_cluster_and_worker_count_gives_the_same_bits(cli, files):
    def run(name, *where):
        cli(
            "evaluate",
            files / "train.npz",
            "--folds",
            2,
            "--block-rows",
            32,
            "--out",
            files / name,
            *where,
        )
        names = ("label", "gap", "top_probability")
        return [result(files / name, array, unit).tobytes() for array in names for unit in (0, 1)]

    expected = run("one", "--workers", 1)
    assert run("two", "--workers", 2) == expected
    assert run("four", "--workers", 4) == expected
    assert run("local", "--cluster", "local", "--workers", 2) == expected
    with dask_scheduler(workers=1) as scheduler:
        assert run("remote", "--cluster", scheduler.address) == expected


def test_preprocessing_is_refitted_for_each_split(cli, files):
    options = ["--train-per-class", 10, "--max-test-per-class", 30, "--repeats", 3, "--seed", 4]
    found = cli.json("evaluate", files / "train.npz", *options, "--reduce", "mfa")
    splitter = PerClassSplit(10, 30, repeats=3, seed=4)
    expected = cross_val_score(
        LLKNNClassifier(reduce="mfa", seed=4), *arrays(files / "train.npz"), cv=splitter
    )
    assert [split["accuracy"] for split in found["splits"]] == expected.tolist()
    assert found["accuracy_std"] == pytest.approx(expected.std(ddof=1))


def test_last_rows_and_whole_groups(cli, tmp_path):
    rows, labels = clustered(60, 5)
    np.savez(tmp_path / "data.npz", X=rows, y=labels, film=np.arange(60) // 10)
    assert (
        cli.json("evaluate", tmp_path / "data.npz", "--labels", "y", "--test-last", 9)["n_train"]
        == 51
    )
    options = ["--labels", "y", "--groups", "film", "--group-folds", 3, "--out", tmp_path / "run"]
    cli("evaluate", tmp_path / "data.npz", *options)
    run = Run.open(str(tmp_path / "run"))
    assert not set(run.row_numbers(0, "train") // 10) & set(run.row_numbers(0, "test") // 10)


def test_awkward_but_valid_data_works(cli, tmp_path):
    rows, labels = clustered(40, 6, spread=0.2)
    rows = np.c_[np.vstack([rows, rows[:5], np.zeros((1, 6))]), np.ones(46)]
    np.savez(tmp_path / "train.npz", X=rows, y=np.r_[labels, labels[:5], 7])
    np.savez(tmp_path / "test.npz", X=rows[:4], y=[0.0, 1.0, 2.0, 99.0])
    found = cli.json("evaluate", tmp_path / "train.npz", "--test", tmp_path / "test.npz")
    assert (found["accuracy"], found["top5_accuracy"], found["seen_in_training"]) == (0.75, 0.75, 4)
    assert cli.json("evaluate", tmp_path / "train.npz")["accuracy"] > 0.9


def test_missed_gaps_and_empty_codes_are_counted(cli, files):
    assert "did NOT reach tol" in cli("evaluate", files / "train.npz", "--max-iter", 1).stdout
    assert cli.json("evaluate", files / "train.npz", "--lam", 9)["by_nearest_row"] == 240


def test_tuning_is_nested_and_prints_options_to_reuse(cli, files):
    fixed = [
        "--lam",
        "auto",
        "--scale",
        "none",
        "--reduce",
        "pca",
        "--kernel",
        "linear",
        "--beta",
        "1.5",
    ]
    command = ["evaluate", files / "train.npz", "--test", files / "test.npz", *fixed]
    printed = cli(*command, "--tune", "--out", files / "run").stdout
    chosen = shlex.split(printed.partition(" s: ")[2].splitlines()[0])
    tuned = cli.json(*command, "--tune", "--out", files / "run")
    assert cli.json(*command, *chosen)["rules"] == tuned["rules"]
    # Other test labels must not change the choice.
    samples, truth = arrays(files / "test.npz")
    np.savez(files / "test.npz", X=samples, y=np.roll(truth, 1))
    assert cli.json(*command, "--tune")["settings"] == tuned["settings"]


def test_a_winning_baseline_is_named(cli, files):
    command = ["evaluate", files / "train.npz", "--n-components", 1, "--compare", "knn,logreg"]
    command += ["--train-per-class", 30, "--repeats", 2, "--out", files / "run"]
    assert "logreg WINS" in cli(*command).stdout
    found = cli.json(*command)
    knn = found["baselines"]["knn"]
    assert (knn["winner"], knn["test"]) == ("knn", "corrected t")
    assert knn["lead"] == pytest.approx(found["accuracy"] - knn["accuracy"])


def spoiled(files, name):
    rows, labels = arrays(files / "train.npz")
    holed = rows.copy()
    holed[17, 3] = np.inf
    content = {
        "infinite": (holed, labels),
        "empty": (rows[:0], labels[:0]),
        "one class": (rows, np.full(240, "ant")),
        "few labels": (rows, labels[:-1]),
        "narrow": (rows[:, :-1], labels),
        "strangers": (rows, np.arange(240) % 4),
    }[name]
    np.savez(files / "bad.npz", X=content[0], y=content[1])
    return files / "bad.npz"


@pytest.mark.parametrize("command", ["evaluate", "fit"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("infinite", "17"),
        ("empty", "no usable rows"),
        ("one class", "1 class"),
        ("few labels", "239"),
    ],
)
def test_bad_data_changes_nothing(cli, files, command, name, cause):
    bad = spoiled(files, name)
    before = everything_in(files)
    assert cause in cli.refusal(command, bad, "--out", files / "new/run")
    assert everything_in(files) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--test", "narrow"], "23"),
        (["--test", "strangers"], "shares no label"),
        (["--lam", "-1"], "lam must be"),
        (["--top-k", "many"], "top_k must be"),
        (["--folds", "1"], "folds must be"),
        (["--folds", "3", "--train-per-class", "5"], "one protocol"),
        (["--repeats", "3"], "need train_per_class"),
        (["--train-per-class", "61"], "class ant has only 60"),
        (["--group-folds", "3"], "--groups"),
        (["--compare", "forest"], "forest"),
        (["--export", "labels.txt"], ".csv"),
        (["--cluster", "thread"], "thread"),
        (["--tune", "--mean-beta", "1"], "mean_beta must be same"),
        (["--lamb", "1"], "--lam"),
    ],
)
def test_bad_options_change_nothing(cli, files, options, cause):
    if options[0] == "--test":
        options = ["--test", spoiled(files, options[1])]
    before = everything_in(files)
    assert cause in cli.refusal("evaluate", files / "train.npz", "--out", files / "run", *options)
    assert everything_in(files) == before


def test_an_out_that_is_not_ours_is_left_alone(cli, files, monkeypatch):
    monkeypatch.chdir(files)
    cli("fit", "train.npz", "--out", "model")
    before = everything_in(files)
    assert "holds other files" in cli.refusal("evaluate", "train.npz", "--out", ".")
    assert "is a file" in cli.refusal("evaluate", "train.npz", "--out", "test.npz")
    assert "empty" in cli.refusal("evaluate", "train.npz", "--out", "")
    assert "model store" in cli.refusal("evaluate", "train.npz", "--out", "model")
    assert everything_in(files) == before


def test_a_remote_cluster_needs_an_out(cli, files):
    assert "--out" in cli.refusal("evaluate", files / "train.npz", "--cluster", "tcp://127.0.0.1:1")


def test_splits_that_tune_to_different_rules_are_reported_as_that_mix(cli, files, monkeypatch):
    rules = iter(["vote", "mean"])

    def choose(*_):
        return SimpleNamespace(chosen={"rule": next(rules), "lam": 0.3}, merit=1.0, n_tried=1)

    monkeypatch.setattr(
        "llknn_pipeline.stages.tuning.Chooser", lambda *_: SimpleNamespace(choose=choose)
    )
    command = ["evaluate", files / "train.npz", "--folds", 2, "--tune", "--out", files / "run"]
    printed, found = cli(*command, "--details").stdout, cli.json(*command)
    first, second = (split["rules"] for split in found["splits"])
    assert found["accuracy"] == (first["vote"]["accuracy"] + second["mean"]["accuracy"]) / 2
    assert f"tuned *  {100 * found['accuracy']:.2f}%" in printed
    assert "tuned rule" in (files / "run/report.html").read_text()


@pytest.mark.parametrize("rare", ["a", "z"])
def test_figures_for_a_rare_class_are_scikit_learns_on_the_export(cli, tmp_path, rare):
    rows, clusters = clustered(240, 8, spread=2.5)
    np.savez(tmp_path / "data.npz", X=rows, y=np.where(clusters == 0, rare, "m"))
    command = ["evaluate", tmp_path / "data.npz", "--folds", 2, "--calibration-rows", 0]
    command += ["--compare", "logreg,knn3", "--block-rows", 50, "--out", tmp_path / "run"]
    found = cli.json(*command, "--export", tmp_path / "labels.parquet")
    assert found["positive_class"] == rare
    for number, export in pd.read_parquet(tmp_path / "labels.parquet").groupby("split"):
        is_rare, scores = export.true_label == rare, export.margin * (1 if rare == "z" else -1)
        expected = {
            "macro_f1": f1_score(export.true_label, export.label, average="macro"),
            "auc": roc_auc_score(is_rare, scores),
            "average_precision": average_precision_score(is_rare, scores),
            "majority_accuracy": 0.75,
        }
        assert {key: found["splits"][number][key] for key in expected} == pytest.approx(expected)
    by_split = [split["auc"] for split in found["splits"]]
    assert (found["auc"], found["auc_std"]) == (np.mean(by_split), np.std(by_split, ddof=1))
    printed = cli(*command).stdout
    assert "commonest class scores 75.00%" in printed
    for figures in (found, *found["baselines"].values()):
        assert 0.6 < figures["auc"] < 1
        assert f"{figures['auc']:.3f}" in printed
        assert f"{figures['average_precision']:.3f}" in (tmp_path / "run/report.html").read_text()


def test_plain_knn_votes_in_the_models_own_space(files):
    space = {"n_components": 3, "whiten": 1, "reduce": "pca"}
    found = pipeline.evaluate(
        files / "train.npz", test=files / "test.npz", compare="knn3", out=files / "run", **space
    )
    transform = ModelStore.open(str(files / "run/models/0")).preprocessor.transform
    (rows, labels), (samples, truth) = arrays(files / "train.npz"), arrays(files / "test.npz")
    knn = KNeighborsClassifier(3).fit(transform(rows), labels)
    assert found["baselines"]["knn3"]["accuracy"] == knn.score(transform(samples), truth)
