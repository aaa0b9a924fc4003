"""Nothing that is not ours is touched, and a failure of the storage is called one."""

import errno
import fcntl
import gc
import io
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from PIL import Image

import llknn_pipeline as pipeline
from llknn import InputError
from llknn_pipeline import storage
from llknn_pipeline.errors import StorageError, StoreInUseError
from llknn_pipeline.readers import source
from llknn_pipeline.storage import lease
from llknn_pipeline.stores.claim import claim
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import DatasetManifest, RunManifest
from support.clusters import python_process, wait_until
from support.exports import save_csv
from support.input_files import save_images, table
from support.oracles import clustered
from support.runs import contents, flip_bit, result
from support.s3 import EMPTY_LISTING, UNAVAILABLE

BAD_TABLE = table() + "1,oops,3,a\n"


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.1)


def test_the_whole_job_runs_on_s3(cli, files, bucket):
    bucket.put("train.npz", (files / "train.npz").read_bytes())
    data, model, run = (f"{bucket.url}/{name}" for name in ("data", "model", "run"))
    cli("import", f"{bucket.url}/train.npz", data)
    cli("fit", data, "--out", model)
    command = ["predict", model, data, "--block-rows", 100]
    remote = [*command, "--out", run, "--export", f"{bucket.url}/labels[1].csv"]
    cli(*remote)
    bucket.delete("run/results/0/gap/c/1/0")
    assert cli.json("status", run)["blocks_done"] == 2
    cli(*remote)
    cli(*command, "--out", files / "run")
    assert (result(run, "gap") == result(files / "run", "gap")).all()
    assert bucket.get("labels[1].csv").count(b"\n") == 241
    assert cli.json(*command, "--out", f"{run}2", "--skip-done", bucket.url)["skipped"] == 240
    assert "holds other files" in cli.refusal("fit", data, "--out", bucket.url)
    assert not any(b"dummy-secret" in content for content in bucket.contents().values())
    assert not [key for key in bucket.list_keys() if "lease" in key]


@pytest.mark.parametrize("answer", [UNAVAILABLE, EMPTY_LISTING], ids=["503", "empty"])
def test_a_bad_listing_costs_nobody_their_objects(cli, tmp_path, bucket, answer):
    theirs = {"shared/notes.txt": b"theirs", "shared/features/c/0/0": b"theirs too"}
    for key, content in theirs.items():
        bucket.put(key, content)
    bucket.fault = lambda request: answer if request.is_listing else None
    (tmp_path / "bad.csv").write_text(BAD_TABLE)
    failed = cli("import", tmp_path / "bad.csv", f"{bucket.url}/shared", "--timeout", 1, status=1)
    assert "storage failed" in failed.stderr
    assert bucket.contents() == theirs


@pytest.mark.parametrize("name", ["set[1]", "set*", "**"])
def test_a_location_is_no_pattern(cli, files, bucket, name):
    (files / "bad.csv").write_text(BAD_TABLE)
    for place in (bucket.url, files / "disk"):
        cli("import", files / "train.npz", f"{place}/set1")
        before = bucket.contents(), contents(files)
        assert "oops" in cli.refusal("import", files / "bad.csv", f"{place}/{name}")
        assert (bucket.contents(), contents(files)) == before


def test_files_put_into_an_unfinished_store_outlive_it(tmp_path):
    out = tmp_path / "store"
    with pytest.raises(InputError, match="bad input"), claim(str(out), DatasetManifest) as store:
        store.put("features", np.ones((2, 2)), ("row", "column"))
        (out / "features/notes.txt").write_text("mine")
        raise InputError("bad input")
    assert contents(out) == {out / "features/notes.txt": b"mine"}


def test_an_export_never_replaces_or_joins_the_files_of_an_input(cli, tmp_path):
    rows, labels = clustered(20, 3)
    (folder := tmp_path / "d").mkdir()
    save_csv(folder / "train.csv", rows, label=labels)
    (folder / "test.csv").symlink_to(save_csv(tmp_path / "linked.csv", rows, label=labels))
    (tmp_path / "alias").symlink_to(folder)
    before = contents(tmp_path)
    for export in ("d/train.csv", "d/new.csv", "alias/train.csv", "linked.csv"):
        assert "input" in cli.refusal("evaluate", folder, "--export", tmp_path / export)
    assert contents(tmp_path) == before
    photos = save_images(tmp_path / "photos", [f"{at % 2}/{at}.png" for at in range(6)])
    for _ in range(2):
        cli("evaluate", photos, "--folds", 2, "--export", photos / "labels.csv")


@pytest.mark.parametrize("skip", [[], ["--skip-bad-rows"]])
def test_an_image_that_the_storage_withholds_is_not_a_bad_image(cli, tmp_path, bucket, skip):
    photos = save_images(tmp_path / "photos", ["a/1.png", "a/2.png", "b/3.png"])
    for file, content in contents(photos).items():
        bucket.put(f"photos/{file.relative_to(photos)}", content)
    bucket.fault = lambda request: UNAVAILABLE if "2.png" in request.path else None
    command = ["import", f"{bucket.url}/photos", tmp_path / "store", *skip]
    assert "storage failed" in cli(*command, "--timeout", 2, status=1).stderr
    bucket.fault = lambda request: None
    assert cli.json(*command)["n_rows"] == 3


@pytest.mark.parametrize("name", ["train.npz", "train.h5", "train.zarr"])
def test_an_outage_in_the_middle_of_a_file_is_not_bad_input(cli, files, bucket, name):
    import h5py

    arrays = dict(np.load(files / "train.npz")) | {"y": np.arange(240) % 4}
    with h5py.File(files / "train.h5", "w") as file:
        file.update(arrays)
    zarr.save_group(files / "train.zarr", **arrays)
    for file, content in contents(files).items():
        bucket.put(str(file.relative_to(files)), content)
    command = ["import", f"{bucket.url}/{name}"]
    assert cli.json(*command, files / "whole")["n_rows"] == 240
    reads = [each for each in bucket.requests if each.method == "GET" and not each.is_listing]
    allowed = iter(range(len(reads) - 1))

    def fail_the_last_read(request):
        is_read = request.method == "GET" and not request.is_listing
        return UNAVAILABLE if is_read and next(allowed, None) is None else None

    bucket.fault = fail_the_last_read
    assert "storage failed" in cli(*command, files / "store", "--timeout", 2, status=1).stderr


def test_a_failing_disk_is_not_bad_input(cli, files, monkeypatch):
    class Failing(io.BytesIO):
        def read(self, *_):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(source, "open_for_reading", lambda _: Failing())
    assert "storage failed" in cli("import", files / "train.npz", files / "data", status=1).stderr


def zarr_settings():
    yield {"default_zarr_format": 2}
    yield {"array.write_empty_chunks": False, "array.order": "F"}
    if hasattr(zarr.core.codec_pipeline, "FusedCodecPipeline"):
        yield {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}


@pytest.mark.parametrize("settings", list(zarr_settings()), ids=str)
def test_no_zarr_setting_goes_round_the_digests(tmp_path, settings):
    np.save(tmp_path / "zeros.npy", np.zeros((5, 3)))
    with zarr.config.set(settings):
        pipeline.import_data(tmp_path / "zeros.npy", tmp_path / "data")
        assert (Dataset.open(str(tmp_path / "data")).features() == np.zeros((5, 3))).all()
        (tmp_path / "data/features/c/0/0").unlink()
        with pytest.raises(InputError, match="features/c/0/0 is missing"):
            Dataset.open(str(tmp_path / "data")).features()


def test_a_damaged_copy_is_not_mended_from_other_data(cli, files):
    command = ["evaluate", files / "train.npz", "--folds", 2, "--out", files / "run"]
    first, original = cli.json(*command), (files / "train.npz").read_bytes()
    flip_bit(files / "run/data/features/c/0/0")
    (files / "train.npz").write_bytes((files / "test.npz").read_bytes())
    assert "data differs" in cli.refusal(*command)
    (files / "train.npz").write_bytes(original)
    assert cli.json(*command) == first
    assert len(Dataset.open(str(files / "run/data")).features()) == 240


def test_of_many_rivals_for_a_stale_lease_one_gets_it(bucket, short_leases):
    stale = {"token": "gone", "process_table": "another container", "pid": os.getpid(), "time": 0}
    bucket.put("store/markers/lease-7", json.dumps(stale).encode())
    store, all_have_tried = f"{bucket.url}/store", threading.Barrier(6)

    def try_for_it(_):
        try:
            lease.Lease(f"{store}/markers", store).acquire()
        except StoreInUseError:
            return False
        finally:
            all_have_tried.wait()
        return True

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(try_for_it, range(6))) == 1
    assert bucket.list_keys() == ["store/markers/lease-8"]


def test_a_lease_outlasts_an_outage(bucket, short_leases):
    store = f"{bucket.url}/store"
    with claim(store, RunManifest) as claimed:
        refused = []
        bucket.fault = lambda request: refused.append(request) or UNAVAILABLE
        wait_until(lambda: len(refused) > 3)
        bucket.fault = lambda request: None
        claimed.save_manifest()
        with pytest.raises(StoreInUseError), claim(store, RunManifest):
            pass


def test_a_writer_whose_lease_was_taken_writes_and_releases_nothing(bucket, short_leases):
    with (
        pytest.raises(StorageError, match="lost its lease"),
        claim(f"{bucket.url}/s", RunManifest) as s,
    ):
        bucket.put("s/markers/lease-1", b'{"token": "rival"}')
        wait_until(s.save_manifest, seconds=30)
    assert bucket.get("s/markers/lease-1") == b'{"token": "rival"}'


def test_without_flock_a_store_has_one_writer_and_a_killed_one_leaves_it_free(
    cli, files, monkeypatch, short_leases
):
    script = (
        "import fcntl, sys, time\n"
        "from llknn_pipeline.storage import lease\n"
        "from llknn_pipeline.stores.claim import claim\n"
        "from llknn_pipeline.stores.manifests import RunManifest\n"
        "def unsupported(*_): raise OSError(38, 'Function not implemented')\n"
        "fcntl.flock, lease.RENEWAL_SECONDS = unsupported, 0.1\n"
        "with claim(sys.argv[1], RunManifest): time.sleep(300)"
    )

    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    command = ["evaluate", files / "train.npz", "--folds", 2, "--out", files / "run"]
    with python_process("-c", script, files / "run"):
        wait_until((files / "run/markers/zarr.json").exists)
        assert pipeline.status(files / "run")["state"] == "running"
        assert "another llknn process" in cli.refusal(*command)
    assert pipeline.status(files / "run")["state"] == "interrupted"
    cli(*command)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_a_command_in_a_long_task_and_leaves_no_copy_of_the_data(files, number):
    script = (
        "import pathlib, time\n"
        "from llknn_pipeline.stages import fit\n"
        "fit.fit_model = lambda *_, **__: pathlib.Path('begun').touch() or time.sleep(300)\n"
        "from llknn_pipeline.__main__ import run; run()"
    )
    (scratch := files / "scratch").mkdir()
    options = {"cwd": files, "env": {"TMPDIR": str(scratch)}, "stderr": subprocess.PIPE}
    with python_process("-c", script, "evaluate", "train.npz", **options) as driver:
        wait_until((files / "begun").exists)
        assert list(scratch.rglob("features"))
        driver.send_signal(number)
        status = driver.wait(60)
        if number == signal.SIGTERM:
            assert (status, driver.stderr.read().count(b"interrupted")) == (1, 1)
    wait_until(lambda: not list(scratch.iterdir()))


def test_pillows_guard_stays_on_for_the_rest_of_the_process(files):
    script = (
        "import llknn_pipeline, PIL.Image\n"
        "llknn_pipeline.evaluate('train.npz', test_last=9, out='run')\n"
        "print(PIL.Image.MAX_IMAGE_PIXELS)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=files, text=True)
    assert printed.strip() == str(Image.MAX_IMAGE_PIXELS) != "None"


def test_a_block_costs_few_requests(files, bucket):
    pipeline.fit(files / "train.npz", out=f"{bucket.url}/model")
    pipeline.import_data(files / "test.npz", f"{bucket.url}/test")

    def requests(n_blocks):
        bucket.requests.clear()
        outputs = {"out": f"{bucket.url}/run-{n_blocks}", "block_rows": 90 // n_blocks}
        pipeline.predict(f"{bucket.url}/model", f"{bucket.url}/test", **outputs)
        return [each for each in bucket.requests if "/lease" not in each.path]

    requests(1)  # What is read once is then at hand.
    # A run makes one request more or less, whatever its blocks.
    assert round((len(requests(10)) - len(requests(2))) / 8) <= 17


def test_requests_leave_no_thread_locals_to_collect(bucket):
    """Collecting one under Dask's profiler can freeze a worker."""

    def count():
        return sum(type(each) is threading.local for each in gc.get_objects())

    storage.files.write(f"{bucket.url}/file", b"content")
    gc.disable()
    try:
        before = count()
        for _ in range(20):
            assert storage.files.read(f"{bucket.url}/file") == b"content"
        assert count() <= before
    finally:
        gc.enable()
