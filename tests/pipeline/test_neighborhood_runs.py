"""A model with an index, through the commands."""

import shutil

import numpy as np
import pytest
import zarr

import llknn_pipeline as pipeline
from llknn import LLKNNClassifier, devices
from llknn.training_rows import EXACT_SEARCH_ROWS
from support.exports import read_export
from support.oracles import clustered
from support.runs import result

N_ROWS = EXACT_SEARCH_ROWS + 500
ROWS, LABELS = clustered(N_ROWS + 700, 8, spread=1.5)
ROWS = ROWS.astype(np.float32)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    np.savez(folder / "train.npz", X=ROWS[:N_ROWS], y=LABELS[:N_ROWS])
    np.savez(folder / "test.npz", X=ROWS[N_ROWS:], y=LABELS[N_ROWS:])
    pipeline.fit(folder / "train.npz", out=folder / "model", alpha=0.1)
    return folder


def test_the_index_is_plain_arrays_and_its_recall_is_reported(large, cli):
    model = zarr.open_group(large / "model", mode="r")
    rows, centres = model["rows"][:500], model["centres"][:]
    nearest = np.linalg.norm(rows[:, None] - centres, axis=2).argmin(axis=1)
    assert np.mean(model["row_cells"][:500] == nearest) > 0.99
    searches = pipeline.info(large / "model")["searches"]
    assert [each["n_neighbors"] for each in searches] == [16, 512]
    assert all(0.95 <= each["recall"] <= 1 and each["n_probes"] >= 2 for each in searches)
    assert "The index finds 9" in cli("info", large / "model").stdout


def test_results_say_which_rows_a_gap_covers(large, tmp_path, cli):
    outputs = "--out", tmp_path / "run", "--export", tmp_path / "labels.csv", "--keep-codes"
    printed = cli("predict", large / "model", large / "test.npz", *outputs, "--details").stdout
    sizes = np.array([int(row["neighbors"]) for row in read_export(tmp_path / "labels.csv")])
    assert set(sizes) == {16, 128, 512}
    covered = f"nearest training rows ({sizes.mean():.0f} on average, at most 512)"
    assert covered in printed
    cli("report", tmp_path / "run")
    assert covered in (tmp_path / "run/report.html").read_text()
    non_zeros = np.diff(pipeline.load_codes(tmp_path / "run").indptr)
    assert ((non_zeros > 0) & (non_zeros <= sizes)).all()


def test_any_blocks_and_any_cluster_give_the_same_bits(large, tmp_path):
    ways = {"whole": {}, "apart": {"block_rows": 97, "cluster": "local", "workers": 2}}
    for name, options in ways.items():
        pipeline.predict(large / "model", large / "test.npz", out=tmp_path / name, **options)
    for array in ("label", "gap", "neighbors", "top_probability"):
        assert np.array_equal(result(tmp_path / "whole", array), result(tmp_path / "apart", array))
    estimator = LLKNNClassifier(alpha=0.1).fit(ROWS[:N_ROWS], LABELS[:N_ROWS])
    labels = result(tmp_path / "whole", "top_class")[:, 0, 0]
    assert np.mean(estimator.predict(ROWS[N_ROWS:]) == labels) > 0.995


def test_a_lost_block_is_solved_again_alike(large, tmp_path):
    def run():
        pipeline.predict(large / "model", large / "test.npz", out=tmp_path, block_rows=300)
        return result(tmp_path, "gap")

    before = run()
    shutil.rmtree(tmp_path / "results/0/gap/c/1")
    assert np.array_equal(run(), before)


def test_explain_add_and_audit_go_through_the_index(large, tmp_path):
    np.savez(tmp_path / "more.npz", X=ROWS[N_ROWS:] + 8, y=np.full(700, 7))
    added = pipeline.add(large / "model", tmp_path / "more.npz", out=tmp_path / "model")
    assert added["searches"]
    why = pipeline.explain(tmp_path / "model", tmp_path / "more.npz", id=5)
    assert why["label"] == "7"
    assert N_ROWS + 5 in {neighbor["id"] for neighbor in why["classes"][0]["neighbors"]}
    audited = pipeline.audit(tmp_path / "model")
    assert audited["unconverged"] == 0
    assert 0 < audited["contradicted"] < 0.3 * N_ROWS
    assert "7" not in {suspect["label"] for suspect in audited["suspects"]}


def test_a_sweep_mixes_all_rows_and_neighborhoods(files):
    job = 'data = "train.npz"\n[sweep]\nneighbors = [8, 100, "all"]'
    (files / "job.toml").write_text(job)
    few, more, every = pipeline.run(files / "job.toml")["points"]
    assert few["mean_neighbors"] == 8 < more["mean_neighbors"] < every["mean_neighbors"] == 192
    assert few["recall"] is None


def test_on_a_gpu_a_neighborhood_model_says_that_it_runs_on_the_cpu(large, tmp_path, monkeypatch):
    cpu = devices.open_device("cpu")
    monkeypatch.setattr(devices, "_open", lambda name: cpu)  # As if there were a GPU.
    found = pipeline.predict(large / "model", large / "test.npz", out=tmp_path, device="cuda")
    assert any("runs on the CPU" in note for note in found["notes"])
    estimator = LLKNNClassifier(neighbors=20, device="cuda").fit(ROWS[:100], LABELS[:100])
    with pytest.warns(UserWarning, match="runs on the CPU"):
        estimator.predict(ROWS[:5])
