"""`device` through each interface: the GPU gives the CPU's answers, or a clear refusal."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client

import llknn_pipeline as pipeline
from llknn import InputError, LLKNNClassifier, LLKNNClassifierCV, LLKNNCoder, encode
from llknn.devices.cpu import CPU
from llknn_cluster import ClusterError
from support.devices import CUDA, needs_gpu, needs_no_gpu
from support.oracles import clustered, relative_gaps, unit

ROWS, LABELS = clustered(700, 24, spread=2.0)
TRAINING, SAMPLES = unit(ROWS[:400]).astype(np.float32), unit(ROWS[400:]).astype(np.float32)


def test_an_unknown_device_is_refused(files, cli):
    with pytest.raises(InputError, match="device must be cpu or cuda, not 'gpu'"):
        LLKNNClassifier(device="gpu").fit(ROWS, LABELS)
    assert "'cpu', 'cuda'" in cli.refusal("evaluate", files / "train.npz", "--device", "gpu")


@needs_no_gpu
@pytest.mark.parametrize("estimator", [LLKNNClassifier, LLKNNClassifierCV, LLKNNCoder])
def test_without_a_gpu_an_estimator_refuses(estimator):
    with pytest.raises(InputError, match="device cuda"):
        estimator(device="cuda").fit(ROWS, LABELS)


@needs_no_gpu
def test_without_a_gpu_every_command_refuses_and_leaves_nothing(files, cli):
    train, model, out = files / "train.npz", files / "model", ["--out", files / "out"]
    cli("fit", train, "--out", model)
    for command in (["evaluate", train, *out], ["fit", train, *out], ["audit", model]):
        assert "device cuda" in cli.refusal(*command, "--device", "cuda")
    assert "device cuda" in cli.refusal("predict", model, train, *out, "--device", "CUDA")
    (files / "job.toml").write_text('data = "train.npz"\ndevice = "cuda"')
    assert "device cuda" in cli.refusal("run", files / "job.toml", *out)
    assert not (files / "out").exists()
    assert cli.json("run", files / "job.toml", "--device", "cpu")["unconverged"] == 0


@needs_no_gpu
def test_a_worker_without_a_gpu_is_named(files):
    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with Client(**options) as client, pytest.raises(ClusterError, match=r"worker 0 .*device cuda"):
        pipeline.evaluate(files / "train.npz", out=files / "run", cluster=client, device="cuda")


@needs_gpu
@pytest.mark.parametrize(
    ("variable", "cause"),
    [({"CUDA_VISIBLE_DEVICES": ""}, "no usable GPU"), ({"CUPY_TF32": "1"}, "TF32")],
)
def test_a_hidden_or_rounding_gpu_is_refused(files, variable, cause):
    command = [sys.executable, "-m", "llknn_pipeline", "evaluate", files / "train.npz"]
    done = subprocess.run(
        [*command, "--device", "cuda"], env=os.environ | variable, capture_output=True, text=True
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (2, True)


@needs_gpu
@pytest.mark.parametrize("settings", [{"lam": 0.05}, {"gamma": 1.0}, {"alpha": 0}], ids=str)
@pytest.mark.parametrize("rule", ["vote", "mean"])
def test_a_classifier_moves_between_devices(rule, settings):
    fitted = LLKNNClassifier(rule=rule, top_k=5, tol=1e-9, device="cuda", **settings)
    on_gpu = fitted.fit(TRAINING, LABELS[:400]).decision_function(SAMPLES)
    moved = pickle.loads(pickle.dumps(fitted)).set_params(device="cpu")
    # A near-tie at the cut-off can move a few scores further.
    assert np.quantile(abs(moved.decision_function(SAMPLES) - on_gpu), 0.99) < 5e-4
    assert fitted.explain(SAMPLES[:1])[0].label == moved.predict(SAMPLES[:1])[0]


@needs_gpu
def test_a_coder_repeats_to_the_bit_and_moves_to_the_cpu():
    coder = LLKNNCoder(lam=0.05, device="cuda").fit(TRAINING)
    codes, copy = coder.transform(SAMPLES), pickle.loads(pickle.dumps(coder))
    assert (copy.transform(SAMPLES) != codes).nnz == 0
    assert abs(copy.set_params(device="cpu").transform(SAMPLES) - codes).max() < 2e-3


@needs_gpu
def test_batches_shrink_when_memory_runs_out():
    import cupy

    samples, pool = np.tile(SAMPLES, (12, 1)), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + (32 << 20))
    try:
        result = encode(TRAINING, samples, lam=0.05, solver="working-set", device="cuda")
    finally:
        pool.set_limit(0)
    assert relative_gaps(TRAINING, samples[::400], result.codes[::400], lam=0.05).max() <= 1e-6


@needs_gpu
def test_stores_are_the_same_on_both_devices(files, cli):
    train, test, model = files / "train.npz", files / "test.npz", files / "model"
    cli("fit", train, "--out", model, "--tune", "--device", "cuda")
    runs = {
        device: cli.json("predict", model, test, "--out", files / device, "--device", device)
        for device in ("cpu", "cuda")
    }
    for rule in ("vote", "mean"):
        assert runs["cuda"]["rules"][rule]["accuracy"] == runs["cpu"]["rules"][rule]["accuracy"]
    assert 0 < runs["cuda"]["max_gap"] <= 1e-6
    assert runs["cuda"]["max_gap"] != runs["cpu"]["max_gap"]
    audits = [cli.json("audit", model, "--device", device)["suspects"] for device in runs]
    assert audits[0][0]["id"] == audits[1][0]["id"]


@pytest.mark.parametrize("card", ["stand-in", CUDA])
def test_a_run_begun_on_a_gpu_keeps_its_blocks_without_one(files, cli, monkeypatch, card):
    if card == "stand-in":
        monkeypatch.setattr("llknn.devices._open", lambda name: CPU)
    np.save(files / "many.npy", np.resize(SAMPLES, (4200, 24)))
    cli("fit", files / "train.npz", "--out", files / "model", "--lam", 0.2)
    command = ["predict", files / "model", files / "many.npy", "--out", files / "run"]
    cli(*command, "--device", "cuda")
    chunks = files / "run/results/0/gap/c"
    kept = (chunks / "0/0").read_bytes()
    (chunks / "1/0").unlink()
    assert cli.json(*command)["unconverged"] == 0
    assert sorted(chunk.name for chunk in chunks.iterdir()) == ["0", "1"]
    assert (chunks / "0/0").read_bytes() == kept


@needs_gpu
def test_processes_and_threads_agree_to_the_bit(files, cli):
    command = ["evaluate", files / "train.npz", "--device", "cuda", "--workers", 2]
    threads, local = (cli.json(*command, "--cluster", where) for where in ("threads", "local"))
    assert (threads["max_gap"], threads["rules"]) == (local["max_gap"], local["rules"])
