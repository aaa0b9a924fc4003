import numpy as np
import pytest
from distributed import Client

import llknn_pipeline as pipeline
from llknn import LLKNNClassifier
from llknn_pipeline.stores.model import ModelStore
from support.clusters import dask_scheduler
from support.exports import read_export, save_csv
from support.input_files import save_images
from support.oracles import clustered, relative_gaps
from support.runs import contents


@pytest.fixture
def model(files):
    pipeline.fit(files / "train.npz", out=files / "model", kernel="linear", top_k=10)
    return files / "model"


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".jsonl"])
def test_exports_hold_the_estimators_answers_in_order(cli, files, model, ending):
    train, samples = np.load(files / "train.npz"), np.load(files / "test.npz")["X"]
    np.save(files / "new.npy", samples)
    export = files / f"labels{ending}"
    cli(
        "predict",
        model,
        files / "new.npy",
        "--out",
        files / "run",
        "--export",
        export,
        "--block-rows",
        32,
    )
    estimator = LLKNNClassifier(kernel="linear", top_k=10).fit(train["X"], train["y"])
    rows, chances = read_export(export), np.sort(estimator.predict_proba(samples))
    assert [int(row["id"]) for row in rows] == list(range(90))
    assert [row["label"] for row in rows] == estimator.predict(samples).tolist()
    np.testing.assert_allclose(
        [float(row["confidence"]) for row in rows], chances[:, -1], atol=5e-3
    )
    assert max(float(row["gap"]) for row in rows) <= 1e-6
    assert not list(files.glob(".*"))


def test_labels_come_back_as_written_and_formulas_stay_text(cli, tmp_path):
    names = ["007", "-1", "NA", "Größe", "=1+1", "@SUM(A1)", "+", "-"]
    rows, labels = clustered(48, 6, n_classes=8, spread=0.1)
    data = save_csv(
        tmp_path / "data.csv",
        rows,
        id=[f"+r{at}" for at in range(48)],
        label=np.array(names)[labels],
    )
    cli("fit", data, "--out", tmp_path / "model")
    for ending in (".csv", ".jsonl"):
        cli("predict", tmp_path / "model", data, "--export", tmp_path / f"out{ending}")
    assert [row["label"] for row in read_export(tmp_path / "out.jsonl")[:8]] == names
    in_csv = read_export(tmp_path / "out.csv")
    assert [row["label"] for row in in_csv[:8]] == [*names[:4], "'=1+1", "'@SUM(A1)", "+", "-"]
    assert in_csv[0]["id"] == "'+r0"


def test_columns_are_matched_by_name(cli, tmp_path):
    rows, labels = clustered(40, 4, spread=0.1)
    cli("fit", save_csv(tmp_path / "train.csv", rows, label=labels), "--out", tmp_path / "model")
    lines = [
        ",".join(line.split(",")[::-1])
        for line in (tmp_path / "train.csv").read_text().splitlines()
    ]
    (tmp_path / "test.csv").write_text("\n".join(lines))
    cli("import", tmp_path / "test.csv", tmp_path / "test.zarr")
    for number, data in enumerate(["test.csv", "test.zarr"]):
        found = cli.json(
            "predict", tmp_path / "model", tmp_path / data, "--out", tmp_path / f"run{number}"
        )
        assert (found["accuracy"], found["seen_in_training"]) == (1, 40)


def test_results_are_never_thrown_away_nor_inputs_overwritten(cli, files, model):
    assert "--out" in cli.refusal("predict", model, files / "test.npz")
    data = save_csv(files / "new.csv", np.load(files / "test.npz")["X"])
    assert "is an input" in cli.refusal("predict", model, data, "--export", data)


def test_kept_codes_are_certified(files, model):
    pipeline.predict(model, files / "test.npz", out=files / "run", keep_codes=True, block_rows=40)
    fitted = ModelStore.open(str(model)).load()
    samples = fitted.preprocessor.transform(np.load(files / "test.npz")["X"])
    codes = pipeline.load_codes(files / "run")
    assert codes.shape == (90, 240)
    assert relative_gaps(fitted.rows.gather(np.arange(240)), samples, codes, lam=0.05).max() <= 1e-6


def test_the_functions_take_a_client_and_leave_it_open(files):
    with dask_scheduler(workers=1) as scheduler, Client(scheduler.address) as client:
        fixed = {"scale": "none", "reduce": "none", "kernel": "linear", "lam": 0.1}
        fitted = pipeline.fit(
            files / "train.npz", out=files / "model", tune=True, cluster=client, **fixed
        )
        found = pipeline.predict(
            files / "model", files / "test.npz", out=files / "run", cluster=client
        )
        audited = pipeline.audit(files / "model", cluster=client)
        assert client.status == "running"
    assert fitted["settings"]["top_k"] == fitted["tuned"][0]["chosen"]["top_k"]
    assert found["accuracy"] > 0.7
    assert audited == pipeline.audit(files / "model")


def test_explain_names_training_ids_that_add_up(cli, tmp_path):
    rows, labels = clustered(60, 8, spread=2)
    data = save_csv(tmp_path / "data.csv", rows, id=[f"s{at}" for at in range(60)], label=labels)
    cli("fit", data, "--out", tmp_path / "model", "--rule", "mean")
    why = cli.json("explain", tmp_path / "model", data, "--id", "s13")
    best = why["classes"][0]
    assert (why["label"], best["neighbors"][0]["id"]) == ("1", "s13")
    assert sum(each["contribution"] for each in best["neighbors"]) == pytest.approx(best["score"])
    assert "s13" in cli("explain", tmp_path / "model", data, "--id", "s13").stdout
    assert "no rows with the id" in cli.refusal("explain", tmp_path / "model", data, "--id", "13")


def test_audit_puts_a_wrong_label_first(cli, tmp_path):
    rows, labels = clustered(80, 10, spread=0.4)
    np.savez(tmp_path / "data.npz", X=np.vstack([rows, rows[8]]), y=np.r_[labels, 3])
    cli("fit", tmp_path / "data.npz", "--out", tmp_path / "model")
    assert "8 = 80" in cli("audit", tmp_path / "model", "--export", tmp_path / "audit.csv").stdout
    found = read_export(tmp_path / "audit.csv")
    assert len(found) == 81
    assert [found[0][name] for name in ("id", "label", "suggested", "conflict")] == [
        "80",
        "3",
        "0",
        "0",
    ]


def test_add_learns_new_classes_and_leaves_the_old_model(cli, tmp_path):
    rows, labels = clustered(120, 10, spread=0.4)
    is_old = labels % 2 == 1
    np.savez(tmp_path / "old.npz", X=rows[is_old], y=labels[is_old])
    np.savez(tmp_path / "new.npz", X=rows[~is_old], y=labels[~is_old])
    np.savez(
        tmp_path / "test.npz", **dict(zip("Xy", clustered(40, 10, seed=1, spread=0.4), strict=True))
    )
    cli("fit", tmp_path / "old.npz", "--out", tmp_path / "old")
    before = contents(tmp_path / "old")
    assert "untouched" in cli.refusal(
        "add", tmp_path / "old", tmp_path / "new.npz", "--out", tmp_path / "old"
    )
    grown = cli.json("add", tmp_path / "old", tmp_path / "new.npz", "--out", tmp_path / "new")
    assert (grown["classes"], grown["n_rows"]) == (["0", "1", "2", "3"], 120)
    assert (
        cli.json("predict", tmp_path / "new", tmp_path / "test.npz", "--out", tmp_path / "run")[
            "accuracy"
        ]
        == 1
    )
    assert contents(tmp_path / "old") == before


def test_a_store_honours_split_and_refuses_options_that_it_cannot_honour(cli, files):
    train, test = np.load(files / "train.npz"), np.load(files / "test.npz")
    both, store = files / "both.npz", files / "both.zarr"
    np.savez(both, X_train=train["X"], y_train=train["y"], X_test=test["X"], y_test=test["y"])
    cli("import", both, store)
    cli("fit", store, "--out", files / "model")
    expected = cli.json("evaluate", both)["accuracy"]
    found = cli.json("predict", files / "model", store, "--split", "test", "--out", files / "run")
    assert (found["n_test"], found["accuracy"]) == (90, expected)
    assert cli.json("evaluate", both, "--split", "train", "--test", both)["accuracy"] == expected
    np.save(files / "other.npy", np.arange(330) % 2)
    assert "cannot change" in cli.refusal("evaluate", store, "--labels", files / "other.npy")


def test_training_files_are_neither_overwritten_nor_removed(cli, tmp_path):
    rows, labels = clustered(20, 3)
    data = save_csv(tmp_path / "train.csv", rows, label=labels)
    cli("fit", data, "--out", tmp_path / "model")
    assert "is an input" in cli.refusal("audit", tmp_path / "model", "--export", data)
    (tmp_path / "model/data").mkdir()
    moved = data.rename(tmp_path / "model/data/train.csv")
    cli("fit", moved, "--out", tmp_path / "model")
    assert moved.exists()


def test_added_rows_are_numbered_after_the_old_ids(cli, tmp_path):
    rows, labels = clustered(20, 3)
    cli(
        "fit",
        save_csv(tmp_path / "old.csv", rows, id=range(1, 21), label=labels),
        "--out",
        tmp_path / "old",
    )
    cli(
        "add",
        tmp_path / "old",
        save_csv(tmp_path / "new.csv", rows, label=labels),
        "--out",
        tmp_path / "new",
    )
    assert ModelStore.open(str(tmp_path / "new")).ids_of(np.arange(40)).tolist() == list(
        map(str, range(1, 41))
    )
    again = cli("add", tmp_path / "old", tmp_path / "old.csv", "--out", tmp_path / "twice")
    assert "20 ids now name more than one" in again.stdout


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".jsonl", "/"])
def test_probabilities_and_evidence_are_the_estimators_and_explains(cli, files, ending):
    train, samples = np.load(files / "train.npz"), np.load(files / "test.npz")["X"]
    ids = [f"t,{at}" for at in range(240)]
    data = save_csv(files / "train.csv", train["X"], id=ids, label=train["y"])
    new = save_csv(files / "new.csv", samples)
    settings = cli.json("fit", data, "--out", files / "model", "--top-k", 3)["settings"]
    command = ["predict", files / "model", new, "--out", files / "run", "--block-rows", 32]
    cli(*command, "--probabilities", "--evidence", 4, "--export", f"{files}/labels{ending}")
    parts = sorted(files.glob("labels/*.parquet")) or [files / f"labels{ending}"]
    rows = [row for part in parts for row in read_export(part)]

    estimator = LLKNNClassifier(**settings).fit(train["X"], train["y"])
    chances = [[float(row[f"p_{name}"]) for name in estimator.classes_] for row in rows]
    np.testing.assert_allclose(chances, estimator.predict_proba(samples), atol=5e-3)
    explained = pipeline.explain(files / "model", new, id=range(90))["explanations"]
    for row, why in zip(rows, explained, strict=True):
        behind = [each["id"] for each in why["classes"][0]["neighbors"] if each["coefficient"] > 0]
        assert 1 <= len(behind) <= 3
        assert [row[f"evidence_{at}"] or None for at in (1, 2, 3, 4)] == [*behind, *[None] * 3][:4]
    assert "evidence was 4, and is now 2" in cli.refusal(
        *command, "--probabilities", "--evidence", 2
    )


def test_extra_columns_are_stored_only_on_request_and_need_what_they_show(cli, files, model):
    cli("predict", model, files / "test.npz", "--out", files / "run")
    assert not {"probabilities", "evidence"} & {f.name for f in (files / "run/results/0").iterdir()}
    command = [files / "test.npz", "--export", files / "labels.csv"]
    assert "evidence must be" in cli.refusal("predict", model, *command, "--evidence", -1)
    cli("fit", files / "train.npz", "--out", files / "bare", "--calibration-rows", 0)
    assert "no probabilities" in cli.refusal("predict", files / "bare", *command, "--probabilities")


def test_a_partitioned_model_names_the_same_evidence(files, monkeypatch):
    monkeypatch.setattr("llknn_pipeline.stages.memory.partitioning.PARTITIONED_BYTES", 1000)
    pipeline.fit(files / "train.npz", out=files / "model", neighbors=32, top_k=5)
    assert ModelStore.open(str(files / "model")).partition
    explained = pipeline.explain(files / "model", files / "test.npz", id=range(90))
    expected = [why["classes"][0]["neighbors"][0]["id"] for why in explained["explanations"]]
    for name, few_test_rows in (("whole", 0), ("routed", 9)):
        monkeypatch.setattr("llknn_pipeline.commands.holding._FEW_TEST_ROWS", few_test_rows)
        out = {"out": files / name, "export": files / f"{name}.parquet", "block_rows": 32}
        pipeline.predict(files / "model", files / "test.npz", evidence=2, keep_codes=True, **out)
        assert [row["evidence_1"] for row in read_export(out["export"])] == expected
        assert (pipeline.load_codes(files / name).toarray()[np.arange(90), expected] > 0).all()


def test_explain_takes_several_ids_and_reads_only_their_chunks(cli, tmp_path):
    rows, labels = clustered(1200, 1024, spread=0.5)
    np.savez(tmp_path / "train.npz", X=rows[:20], y=labels[:20])
    np.savez(tmp_path / "new.npz", X=rows, y=labels)
    cli("fit", tmp_path / "train.npz", "--out", tmp_path / "model")
    cli("import", tmp_path / "new.npz", tmp_path / "store")
    (tmp_path / "store/features/c/0/0").unlink()
    for data in (tmp_path / "new.npz", tmp_path / "store"):
        command = ["explain", tmp_path / "model", data, "--id", 1199, "--id", 1190]
        found = cli.json(*command)["explanations"]
        assert [(why["id"], why["label"]) for why in found] == [(1199, "3"), (1190, "2")]
        assert "1190 is 2" in cli(*command).stdout
        assert "no rows with the id '1200'" in cli.refusal(*command, "--id", 1200)


def test_explain_decodes_no_other_image(cli, tmp_path):
    photos = save_images(tmp_path / "photos", ["a/1.png", "a/2.png", "b/3.png", "b/4.png"])
    cli("fit", photos, "--out", tmp_path / "model")
    (photos / "a/1.png").write_text("no longer an image")
    why = cli.json("explain", tmp_path / "model", photos, "--id", "b/3.png")
    assert (why["id"], why["true_label"]) == ("b/3.png", "b")


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_a_job_passes_columns_on_under_names_that_are_free_and_safe(cli, tmp_path, ending):
    rows, labels = clustered(40, 3)
    cli("fit", save_csv(tmp_path / "train.csv", rows, label=labels), "--out", tmp_path / "model")
    notes = [f"note, {at}" for at in range(40)]
    save_csv(tmp_path / "new.csv", rows, **{"gap": notes, "=A1": notes[::-1]})
    (tmp_path / "job.toml").write_text(
        f"model = 'model'\ndata = 'new.csv'\nexport = 'out{ending}'\nblock_rows = 16\n"
        "evidence = 1\nprobabilities = true\n[read]\nkeep_columns = 'gap,=A1'"
    )
    cli("run", tmp_path / "job.toml")
    found = read_export(tmp_path / f"out{ending}")
    assert [row["input_gap"] for row in found] == notes
    assert found[0]["'=A1" if ending == ".csv" else "=A1"] == notes[-1]
    assert all(labels[int(row["evidence_1"])] == int(row["label"]) for row in found)
    assert sum(float(found[0][f"p_{name}"]) for name in range(4)) == pytest.approx(1)
