"""Models that are fitted across the cluster, and read a few cells at a time.

The sizes at which that begins are turned down here, so these tests run on threads.
"""

import shutil

import numpy as np
import pyarrow.parquet
import pytest
import zarr
from scipy.spatial.distance import cdist

import llknn_pipeline as pipeline
from llknn.partitioned import cached_rows, dividing
from llknn_cluster import ClusterError, ProcessMemory, threads
from llknn_pipeline import storage
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.partitioned import indexing, routing, sorting
from support.exports import read_export, save_csv
from support.oracles import clustered, patients
from support.runs import contents, flip_bit, result

N_ROWS, WIDTH = 12_000, 12
ROWS, LABELS = clustered(N_ROWS + 1500, WIDTH, n_classes=7, spread=1.3)
ROWS = ROWS.astype(np.float32)
RESULTS = ("label", "gap", "neighbors", "top_class", "top_probability", "seen")


def partition_early(patch):
    patch.setattr(memory.partitioning, "PARTITIONED_BYTES", 200_000)
    patch.setattr(dividing, "PART_BYTES", 130_000)
    patch.setattr(routing, "_FEWEST_BUCKET_ROWS", 100)


@pytest.fixture(autouse=True)
def early(monkeypatch):
    partition_early(monkeypatch)


@pytest.fixture
def little_memory(monkeypatch):
    """Leaves a cache of a quarter of the model."""

    def shrink():
        monkeypatch.setattr(threads.ThreadRunner, "memory", lambda self: ProcessMemory(0, 2))
        monkeypatch.setattr(
            memory.partitioning, "LEAST_CACHE_BYTES", N_ROWS // 4 * cached_rows.bytes_a_row(WIDTH)
        )

    return shrink


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("partitioned")
    test = np.r_[N_ROWS : len(ROWS), :10]  # The last ten are training rows.
    np.savez(folder / "train.npz", X=ROWS[:N_ROWS], y=LABELS[:N_ROWS])
    np.savez(folder / "test.npz", X=ROWS[test], y=LABELS[test])
    with pytest.MonkeyPatch.context() as patch:
        partition_early(patch)
        pipeline.fit(folder / "train.npz", out=folder / "model")
    return folder


def stored_rows(model):
    """Rows and keys, read with Zarr alone."""
    parts = zarr.open_group(model, mode="r")["parts"]
    in_order = [parts[name] for name in sorted(parts, key=int)]
    return [np.concatenate([part[name][:] for part in in_order]) for name in ("rows", "keys")]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scale": "standard", "whiten": 0.5, "n_components": 9, "lift": True},
        {"power": 0.5, "scale": "unit", "reduce": "none"},
        {"reduce": "none", "lift": True},
        {"reduce": "none", "scale": "standard", "lift": True},
    ],
)
def test_the_rows_are_preprocessed_as_one_task_would(large, tmp_path, monkeypatch, settings):
    pipeline.fit(large / "train.npz", out=tmp_path / "parts", calibration_rows=0, **settings)
    monkeypatch.setattr(memory.partitioning, "PARTITIONED_BYTES", 1 << 30)
    pipeline.fit(large / "train.npz", out=tmp_path / "whole", calibration_rows=0, **settings)
    rows, keys = stored_rows(tmp_path / "parts")
    assert sorted(keys[:, 1]) == list(range(N_ROWS))
    assert np.array_equal(keys[:, 0], LABELS[keys[:, 1]])
    expected = zarr.open_group(tmp_path / "whole", mode="r")["rows"][:]
    assert np.allclose(rows, expected[keys[:, 1]], atol=1e-5)
    assert not any("shuffle" in str(path) for path in (tmp_path / "parts").rglob("*"))


def test_it_is_as_accurate_and_as_honest_as_a_model_in_memory(large, tmp_path, monkeypatch):
    found = pipeline.predict(
        large / "model", large / "test.npz", out=tmp_path / "a", keep_codes=True
    )
    monkeypatch.setattr(memory.partitioning, "PARTITIONED_BYTES", 1 << 30)
    expected = pipeline.evaluate(large / "train.npz", test=large / "test.npz", out=tmp_path / "b")
    assert np.mean(result(tmp_path / "a", "label") == result(tmp_path / "b", "label")) > 0.985
    assert found["calibration_error"] < expected["calibration_error"] + 0.015
    assert (found["seen_in_training"], found["unconverged"]) == (10, 0)
    assert found["recall"] >= 0.95
    # The codes' columns are the training rows in their own order.
    largest = np.asarray(pipeline.load_codes(tmp_path / "a")[:200].argmax(axis=1)).ravel()
    near = np.argsort(cdist(ROWS[N_ROWS:][:200], ROWS[:N_ROWS]), axis=1)[:, :128]
    assert (near == largest[:, None]).any(axis=1).mean() > 0.9


@pytest.mark.parametrize("block_rows", [None, 400])
def test_a_cache_gives_the_same_bits_as_the_whole_model(large, tmp_path, little_memory, block_rows):
    def predict(name, **options):
        export, out = tmp_path / f"{name}.csv", tmp_path / name
        pipeline.predict(
            large / "model", large / "test.npz", out=out, export=export, keep_codes=True, **options
        )
        return pipeline.load_codes(out)

    whole = predict("whole")
    little_memory()
    assert (predict("cached", block_rows=block_rows) != whole).nnz == 0
    for name in RESULTS:
        assert np.array_equal(result(tmp_path / "whole", name), result(tmp_path / "cached", name))
    assert (tmp_path / "whole.csv").read_bytes() == (tmp_path / "cached.csv").read_bytes()
    assert not (tmp_path / "cached/shuffle").exists()


def test_grouping_by_cell_reads_less_than_blocks_in_input_order(
    tmp_path, little_memory, monkeypatch
):
    rows, labels = clustered(N_ROWS + 4000, WIDTH, n_classes=40, spread=0.3)
    np.savez(tmp_path / "train.npz", X=rows[:N_ROWS], y=labels[:N_ROWS])
    np.save(tmp_path / "test.npy", rows[N_ROWS:])
    pipeline.fit(tmp_path / "train.npz", out=tmp_path / "model")
    little_memory()
    sizes, read = [], storage.files.read

    def counting(location, *bounds):
        content = read(location, *bounds)
        if "/rows/c/" in location:
            sizes.append(len(content))
        return content

    monkeypatch.setattr(storage.files, "read", counting)
    pipeline.predict(
        tmp_path / "model", tmp_path / "test.npy", out=tmp_path / "run", block_rows=200
    )
    assert 1 <= sum(sizes) / stored_rows(tmp_path / "model")[0].nbytes < 4  # And not 20.


@pytest.mark.parametrize(
    ("module", "step"), [(sorting, "write_part"), (indexing, "with_calibration")]
)
def test_an_interrupted_fit_goes_on_to_the_same_model(large, tmp_path, monkeypatch, module, step):
    calls, original = [], getattr(module, step)

    def failing(*arguments):
        calls.append(None)
        if len(calls) == (4 if module is sorting else 1):
            raise OSError("the disk went away")
        return original(*arguments)

    monkeypatch.setattr(module, step, failing)
    with pytest.raises(OSError, match="went away"):
        pipeline.fit(large / "train.npz", out=tmp_path, workers=1)
    flip_bit(tmp_path / "shuffle/slice-1/c/0")
    first_part = (tmp_path / "parts").glob("*/rows/c/0/0").__next__()
    written_at = first_part.stat().st_mtime_ns
    assert (
        pipeline.fit(large / "train.npz", out=tmp_path)["digest"]
        == pipeline.info(large / "model")["digest"]
    )
    assert first_part.stat().st_mtime_ns == written_at


def test_a_damaged_cell_is_named(large, tmp_path, little_memory):
    shutil.copytree(large / "model", tmp_path / "model")
    flip_bit(tmp_path / "model/parts/1/rows/c/0/0")
    little_memory()
    with pytest.raises(DamagedStoreError, match="parts/1/rows/c/0/0 fails its checksum"):
        pipeline.predict(tmp_path / "model", large / "test.npz", out=tmp_path / "run")


def test_an_evaluation_with_folds_a_sweep_and_a_report(large, tmp_path, little_memory):
    little_memory()
    (tmp_path / "job.toml").write_text("[protocol]\nfolds = 2\n[sweep]\ntop_k = [1, 30]")
    found = pipeline.run(tmp_path / "job.toml", data=large / "train.npz", out=tmp_path / "run")
    assert (tmp_path / "run/models/1/parts").exists()
    assert 0.5 < found["points"][0]["accuracy"] < found["points"][1]["accuracy"]
    assert "most confident" in (tmp_path / "run/report.html").read_text().lower()


def test_tuning_chooses_on_a_sample(large, tmp_path):
    model = pipeline.fit(large / "train.npz", out=tmp_path, tune=True, power=1, scale="none")
    assert model["tuned"][0]["accuracy"] > 0.7
    assert (model["settings"]["neighbors"], model["settings"]["reduce"]) == (512, "pca")


def test_groups_are_held_out_of_the_calibration_and_the_audit(tmp_path):
    rows, labels, groups = patients(1300, visits=5)
    ids = [f"visit {number}" for number in range(6000)]
    save_csv(
        tmp_path / "train.csv", rows[:6000], label=labels[:6000], patient=groups[:6000], id=ids
    )
    save_csv(tmp_path / "new.csv", rows[6000:], label=labels[6000:])
    pipeline.fit(tmp_path / "train.csv", groups="patient", out=tmp_path / "model")
    assert (tmp_path / "model/parts").exists()
    found = pipeline.predict(tmp_path / "model", tmp_path / "new.csv", export=tmp_path / "out.csv")
    confidence = np.mean([float(row["confidence"]) for row in read_export(tmp_path / "out.csv")])
    assert abs(confidence - found["accuracy"]) < 0.12 < 1 - found["accuracy"]
    audited = pipeline.audit(tmp_path / "model", top=50)
    assert audited["contradicted"] > 600
    for suspect in audited["suspects"]:
        own, *others = (
            int(name[6:]) for name in [suspect["id"], *suspect["evidence"].split(" | ")]
        )
        assert suspect["label"] == str(labels[own])
        assert all(groups[other] != groups[own] for other in others)


def test_families_that_fill_many_cells_are_judged_by_the_others(tmp_path):
    """Each site lies apart from the others. Class 3 has only one, so it cannot be judged."""
    sites = np.arange(N_ROWS) % 7
    rows = clustered(N_ROWS, WIDTH, n_classes=7, spread=0.1)[0] + 9 * np.eye(4, WIDTH)[sites // 2]
    np.savez(tmp_path / "train.npz", X=rows, y=sites // 2, site=sites)
    pipeline.fit(tmp_path / "train.npz", groups="site", out=tmp_path / "model")
    assert pipeline.audit(tmp_path / "model")["contradicted"] == 0
    np.save(tmp_path / "new.npy", rows[:50] + 0.01)
    pipeline.predict(tmp_path / "model", tmp_path / "new.npy", out=tmp_path / "run")
    assert result(tmp_path / "run", "top_probability")[:, 0, 0].min() > 0.95


@pytest.mark.parametrize("n_added", [60, 3000])
def test_add_writes_only_what_is_new(large, tmp_path, little_memory, n_added):
    more = clustered(n_added + 50, WIDTH, n_classes=1, seed=5)[0].astype(np.float32) + 5
    np.savez(tmp_path / "more.npz", X=more[50:], y=np.full(n_added, -1))  # It sorts first.
    np.savez(
        tmp_path / "test.npz",
        X=np.r_[more[:50], ROWS[N_ROWS:]],
        y=np.r_[[-1] * 50, LABELS[N_ROWS:]],
    )
    shutil.copytree(large / "model", tmp_path / "old")
    before = contents(tmp_path / "old")
    added = pipeline.add(tmp_path / "old", tmp_path / "more.npz", out=tmp_path / "new")
    assert (added["n_rows"], added["classes"][0]) == (N_ROWS + n_added, "-1")
    assert contents(tmp_path / "old") == before
    assert (tmp_path / "new/parts/0/rows/c/0/0").samefile(tmp_path / "old/parts/0/rows/c/0/0")
    shutil.rmtree(tmp_path / "old")

    found = pipeline.predict(tmp_path / "new", tmp_path / "test.npz", out=tmp_path / "whole")
    assert found["rules"]["vote"]["per_class"]["accuracy"][0] > 0.95
    old = pipeline.predict(large / "model", tmp_path / "test.npz", out=tmp_path / "before")
    assert found["accuracy"] > old["known_class_accuracy"] - 0.005
    little_memory()
    pipeline.predict(tmp_path / "new", tmp_path / "test.npz", out=tmp_path / "cached")
    assert np.array_equal(result(tmp_path / "whole", "gap"), result(tmp_path / "cached", "gap"))
    why = pipeline.explain(tmp_path / "new", tmp_path / "more.npz", id=7)
    assert N_ROWS + 7 in {each["id"] for each in why["classes"][0]["neighbors"]}


def test_it_works_on_an_object_store(large, tmp_path, bucket, little_memory):
    pipeline.fit(large / "train.npz", out=f"{bucket.url}/model")
    np.savez(tmp_path / "more.npz", X=ROWS[-20:], y=LABELS[-20:])
    for old, new in [
        (f"{bucket.url}/model", f"{bucket.url}/new"),
        (large / "model", tmp_path / "new"),
    ]:
        pipeline.add(old, tmp_path / "more.npz", out=new)
    assert pipeline.info(f"{bucket.url}/new")["digest"] == pipeline.info(tmp_path / "new")["digest"]
    little_memory()
    np.save(tmp_path / "few.npy", ROWS[N_ROWS:][:60])
    outputs = {"out": f"{bucket.url}/run", "export": f"{bucket.url}/labels/", "block_rows": 30}
    pipeline.predict(f"{bucket.url}/new", tmp_path / "few.npy", **outputs)
    assert len(bucket.list_keys("labels/")) == 3
    assert not any("shuffle" in key for key in bucket.list_keys())


def test_the_papers_model_is_refused_with_what_to_use_instead(large, tmp_path, monkeypatch):
    monkeypatch.setattr("llknn_cluster.memory.machine_memory", lambda: 400 << 20)
    with pytest.raises(ClusterError, match="fitted with --neighbors 512 may be of any size"):
        pipeline.fit(large / "train.npz", out=tmp_path, kernel="linear")


def test_an_export_of_parts_holds_the_files_rows_in_order(files, cli):
    evaluation = "evaluate", files / "train.npz", "--folds", 2
    cli(*evaluation, "--block-rows", 20, "--export", f"{files}/labels/")
    cli(*evaluation, "--block-rows", 50, "--export", files / "labels")  # Fewer replace them.
    cli(*evaluation, "--block-rows", 50, "--export", files / "labels.parquet")
    assert len(list((files / "labels").iterdir())) == 7
    assert (files / "labels/_SUCCESS").exists()
    read = pyarrow.parquet.read_table
    assert read(files / "labels").equals(read(files / "labels.parquet"))

    (files / "labels/notes.txt").write_text("mine")
    assert "holds other files" in cli.refusal(*evaluation, "--export", files / "labels")
    new = "--export", f"{files}/new/"
    assert "--out outside it" in cli.refusal(*evaluation, *new, "--out", files / "new/run")
    (files / "job.toml").write_text('data = "train.npz"\nexport = "of-job/"')
    cli("run", files / "job.toml")
    assert (files / "of-job/_SUCCESS").exists()
    assert "is an input" in cli.refusal(*evaluation, "--export", f"{files}/")
