from pathlib import Path

import numpy as np
import pytest

import llknn_pipeline as pipeline
from llknn.solvers.engine import Engine
from support.oracles import clustered

JOBS = Path(__file__).parents[2] / "pipeline/jobs"


@pytest.mark.parametrize("job", sorted(JOBS.glob("*.toml")), ids=lambda path: path.stem)
def test_the_papers_jobs_run_on_small_data_of_their_form(cli, tmp_path, job):
    count = {"ar": 742, "scenes-15": 330}.get(job.stem, 270)
    rows, labels = clustered(count, 16, n_classes=3, spread=0.7)
    np.savez(tmp_path / "data.npz", X=abs(rows), y=labels, film=np.arange(count) // 27)
    options = ["--data", tmp_path / "data.npz", "--labels", "y", "--out", tmp_path / "run"]
    options += ["--groups", "film"] * (job.stem == "ucf50")
    printed = cli("run", job, *options).stdout
    found = cli.json("run", job, *options)
    assert max(point["accuracy"] for point in found["points"] or [found]) > 0.7
    assert found["settings"]["kernel"] == "linear"
    assert "auto" not in (cli.json("info", tmp_path / "run")["settings"] | {"solver": ""}).values()
    if job.stem not in ("analysis-power", "analysis-sigma"):
        assert f"{found['paper']['vote']:.2f}" in printed


def write_job(files, text):
    (files / "job.toml").write_text(f'data = "train.npz"\n{text}')
    return files / "job.toml"


def test_a_sweep_shares_solves_and_equals_separate_runs(files, monkeypatch):
    job = write_job(
        files,
        """test = "test.npz"
        settings = { calibration_rows = 0 }
        sweep = { lam = [0.05, 0.2], top_k = [1, 3, "none"], rule = ["vote", "mean"] }""",
    )
    solved, original = [], Engine.solve
    monkeypatch.setattr(
        Engine, "solve", lambda *a, **k: solved.append(len(a[1])) or original(*a, **k)
    )
    points = pipeline.run(job)["points"]
    assert (len(points), sum(solved)) == (12, 2 * 90)
    for point in points[1::5]:
        alone = pipeline.evaluate(files / "train.npz", test=files / "test.npz", **point["varies"])
        assert (alone["accuracy"], alone["tar"]) == (point["accuracy"], point["tar"])


def test_points_override_settings_and_impossible_sizes_are_named(files):
    points = (
        "[{train_per_class = 5, n_components = 3}, {train_per_class = 20}, {train_per_class = 70}]"
    )
    found = pipeline.run(
        write_job(files, f"points = {points}\n[settings]\nn_components = 8\nlift = true")
    )
    shapes = [(point["n_train"], point["splits"][0]["n_dimensions"]) for point in found["points"]]
    assert shapes == [(20, 4), (80, 9)]
    assert "LEFT OUT: train_per_class 70" in found["notes"][-1]


def test_options_override_the_file(cli, files):
    job = write_job(
        files, "[protocol]\ntrain_per_class = 5\nrepeats = 4\n[settings]\nlam = 0.3\ntop_k = 2"
    )
    found = cli.json("run", job, "--repeats", 2, "--top-k", "none")
    assert (len(found["splits"]), found["settings"]["lam"], found["settings"]["top_k"]) == (
        2,
        0.3,
        None,
    )
    assert cli.json("run", job, "--test", files / "test.npz")["n_test"] == 90


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[settings]\nlamda = 1", "did you mean 'lam'"),
        ("[setings]\nlam = 1", "did you mean 'settings'"),
        ("[settings]\ndevice = 'cpu'", "move it to the top"),
        ("lam = 1", "belongs under [settings]"),
        ("[sweep]\ntopk = [1]", "did you mean 'top_k'"),
        ("[sweep]\ntop_k = 1", "must be a list"),
        ("[[points]]\nlam = -1", "lam must be"),
        ("tune = 'yes'", "true or false"),
        ("[paper]\nvote = 'high'", "must be a number"),
        ("lam = = 1", "line 2"),
    ],
)
def test_a_faulty_job_names_its_fault(cli, files, text, cause):
    assert cause in cli.refusal("run", write_job(files, text))


def test_a_predict_job_makes_a_dated_run(cli, files):
    cli("fit", files / "train.npz", "--out", files / "model")
    printed = cli(
        "run", write_job(files, 'model = "model"\nout = "runs/{date}"\nexport = "{date}.csv"')
    )
    (run,) = (files / "runs").iterdir()
    assert run.name.startswith("20")
    assert len((files / f"{run.name}.csv").read_text().splitlines()) == 241
    assert printed.stderr == ""


def test_another_protocol_replaces_the_files_everywhere(cli, files):
    np.save(files / "wrong.npy", np.full(90, "ant"))
    job = write_job(files, 'test = "test.npz"\ntest_labels = "wrong.npy"')
    assert cli.json("run", job, "--test", files / "test.npz")["accuracy"] > 0.7
    assert len(cli.json("run", job, "--folds", 2)["splits"]) == 2
    caltech = ["run", JOBS / "caltech-101.toml", "--data", files / "train.npz"]
    assert "vote" not in cli.json(*caltech, "--test", files / "test.npz")["paper"]
    assert cli.json(*caltech, "--train-per-class", 15)["paper"]["vote"] == 84.76


def test_an_empty_data_option_is_not_taken_for_the_files_data(cli, files):
    assert "empty" in cli.refusal("run", write_job(files, ""), "--data", "")
