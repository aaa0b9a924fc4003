"""The projection of memory is true, and comes before the memory or the disk is spent."""

import sys

import numpy as np
import pytest

import llknn_pipeline as pipeline
from llknn_cluster import memory as machine
from support.memory import projected_and_peak
from support.oracles import clustered
from support.runs import contents

SWEEP = "protocol.test_last = 50\nsettings.calibration_rows = 0\nsweep.gamma = [1, 2, 3, 4, 5, 6]"
QUICK = ["--lam", 0.1, "--calibration-rows", 256]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("n_rows", "width", "command"),
    [
        (40_000, 2000, ["fit", "data.npz", "--out", "out", "--n-components", 20, *QUICK]),
        (8000, 20, ["fit", "data.npz", "--out", "out", "--kernel", "rbf", *QUICK]),
        (6000, 20, ["run", "sweep.toml", "--data", "data.npz"]),
        (6000, 20, ["evaluate", "data.npz", "--test-last", 50, "--compare", "svm", *QUICK]),
        (9000, 20, ["add", "small", "data.npz", "--out", "out"]),
    ],
    ids=["streamed", "gram", "sweep", "svm", "add"],
)
def test_the_projection_covers_the_measured_peak(tmp_path, monkeypatch, n_rows, width, command):
    monkeypatch.chdir(tmp_path)
    rows, labels = clustered(n_rows, 20, spread=0.3)
    np.savez("data.npz", X=np.tile(np.float32(rows), width // 20), y=labels)
    np.savez("small.npz", X=rows[:40] + 0.1, y=labels[:40])
    pipeline.fit("small.npz", out="small", calibration_rows=256)
    (tmp_path / "sweep.toml").write_text(SWEEP)
    projected, peak = projected_and_peak(*command, "--workers", 1)
    assert projected / 2.5 < peak < projected


def test_what_cannot_fit_is_refused_with_the_figure(cli, files, monkeypatch):
    cli("fit", files / "train.npz", "--out", files / "model")
    monkeypatch.setattr(machine, "machine_memory", lambda: 200 << 20)
    for command in (["evaluate"], ["add", "--out", files / "grown", files / "model"]):
        message = cli(*command, files / "train.npz", status=1).stderr
        assert "MiB of memory" in message
        assert "200.00 MiB" in message


def test_a_small_sparse_file_of_a_huge_matrix_is_refused_only_if_it_must_be_dense(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(machine, "machine_memory", lambda: 16 << 30)
    (tmp_path / "wide").write_text(
        "".join(f"{at % 2} {at + 1}:1 999999:1\n" for at in range(20_000))
    )
    cli("import", tmp_path / "wide", tmp_path / "data")
    assert sum(map(len, contents(tmp_path / "data").values())) < 1 << 20
    dense = ["--scale", "robust", "--out", tmp_path / "out"]
    assert "of memory" in cli("fit", tmp_path / "data", *dense, status=1).stderr
