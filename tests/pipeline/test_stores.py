import json
import subprocess
import sys
import warnings

import fsspec
import numpy as np
import pytest
import xarray
import zarr

import llknn_pipeline as pipeline
from llknn.settings import Settings
from llknn_cluster import memory as machine
from llknn_pipeline.stages import memory
from llknn_pipeline.stores.claim import claim
from support.clusters import s3_server
from support.oracles import clustered
from support.runs import result


def test_stores_open_without_this_package(files):
    pipeline.import_data(files / "train.npz", files / "data")
    pipeline.fit(files / "data", out=files / "model")
    pipeline.predict(files / "model", files / "data", out=files / "run", keep_codes=True)
    with warnings.catch_warnings(action="error"):
        data, model = (
            xarray.open_zarr(files / name, consolidated=False) for name in ("data", "model")
        )
        results = xarray.open_zarr(files / "run", group="results/0", consolidated=False)
    source = np.load(files / "train.npz")
    assert (data.features.values == source["X"]).all()
    assert data.classes.values[data.labels.values].tolist() == source["y"].tolist()
    assert (model.attrs["llknn"]["kind"], model.attrs["llknn"]["format"]) == ("model", 1)
    assert results.label.dims == ("row", "point", "rule")
    assert zarr.open_group(files / "run/metrics", mode="r").attrs["n_test"] == 240
    for metadata in files.rglob("zarr.json"):
        node = json.loads(metadata.read_text(), parse_constant=pytest.fail)
        assert node["node_type"] == "group" or node["codecs"][-1]["name"] == "crc32c"


def test_a_newer_format_is_refused(cli, files):
    cli("import", files / "train.npz", files / "data")
    manifest = files / "data/zarr.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 99'))
    assert "upgrade llknn" in cli.refusal("info", files / "data")


def test_a_run_can_be_moved(cli, files):
    first = cli.json("evaluate", files / "train.npz", "--out", files / "run")
    (files / "run").rename(files / "moved")
    cli("report", files / "moved")
    assert "cannot be shown" not in (files / "moved/report.html").read_text()
    assert cli.json("info", files / "moved")["accuracy"] == first["accuracy"]


def test_a_url_with_a_secret_is_refused_without_repeating_it(cli, files):
    for url in ("s3://key:hunter2@bucket/run", "s3://bucket/run?token=hunter2"):
        assert "hunter2" not in cli.refusal("evaluate", files / "train.npz", "--out", url)


def test_the_whole_job_runs_on_s3(cli, files):
    with s3_server() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        bucket = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
        bucket.put_file(files / "train.npz", "bucket/train.npz")
        cli("import", "s3://bucket/train.npz", "s3://bucket/data")
        cli("fit", "s3://bucket/data", "--out", "s3://bucket/model")
        command = ["predict", "s3://bucket/model", "s3://bucket/data", "--block-rows", 100]
        remote = [*command, "--out", "s3://bucket/run", "--export", "s3://bucket/labels.csv"]
        with claim("s3://bucket/run", "run"):
            assert "another llknn process" in cli.refusal(*remote)
        cli(*remote)
        bucket.rm_file("bucket/run/results/0/gap/c/1/0")
        assert cli.json("status", "s3://bucket/run")["blocks_done"] == 2
        cli(*remote)
        cli(*command, "--out", files / "run")
        assert (result("s3://bucket/run", "gap") == result(files / "run", "gap")).all()
        assert bucket.cat_file("bucket/labels.csv").count(b"\n") == 241
        assert "holds other files" in cli.refusal("fit", "s3://bucket/data", "--out", "s3://bucket")
        secret = environment["AWS_SECRET_ACCESS_KEY"].encode()
        assert not any(secret in content for content in bucket.cat(bucket.find("bucket")).values())


def test_what_cannot_fit_is_refused_with_the_figure(cli, files, monkeypatch):
    monkeypatch.setattr(machine, "machine_memory", lambda: 200 << 20)
    message = cli("evaluate", files / "train.npz", status=1).stderr
    assert "MiB of memory" in message
    assert "200 MiB" in message


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("n_rows", "width", "settings"),
    [(40_000, 2000, {"n_components": 20}), (8000, 20, {"kernel": "rbf", "lam": 0.1})],
    ids=["streamed", "gram"],
)
def test_projected_memory_covers_the_measured_peak(tmp_path, n_rows, width, settings):
    rows, labels = clustered(n_rows, 20)
    np.savez(tmp_path / "data.npz", X=np.tile(np.float32(rows), width // 20), y=labels)
    pipeline.import_data(tmp_path / "data.npz", tmp_path / "data")
    settings = settings | {"calibration_rows": 256}
    script = (
        f"import llknn_pipeline; llknn_pipeline.fit('data', out='model', workers=1, **{settings}); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    checked = Settings.of(settings)
    shape = memory.Shape.before_fit(n_rows, width, checked)
    projected = (
        memory.PROCESS_BYTES + memory.model_bytes(shape, checked) + memory.fit_bytes(shape, checked)
    )
    assert projected / 2 < peak < projected
