import shutil

import numpy as np
import pytest

import llknn_pipeline as pipeline
from llknn import InputError
from llknn_pipeline.stages import solve
from llknn_pipeline.stores import model as model_store
from llknn_pipeline.stores.claim import claim
from llknn_pipeline.stores.manifests import RunManifest
from llknn_pipeline.stores.store import Store
from support.runs import contents, flip_bit, result, write_times


@pytest.fixture
def command(files):
    return [
        "evaluate",
        files / "train.npz",
        "--test",
        files / "test.npz",
        "--block-rows",
        16,
        "--out",
        files / "run",
    ]


@pytest.fixture
def solved_blocks(monkeypatch):
    blocks, original = [], solve._solve

    def counting(run, unit, block, *rest):
        blocks.append(block)
        return original(run, unit, block, *rest)

    monkeypatch.setattr(solve, "_solve", counting)
    return blocks


def test_a_complete_run_is_not_touched_again(cli, files, command):
    first = cli.json(*command)
    before = write_times(files / "run")
    (files / "train.npz").touch()
    assert cli.json(*command) == first
    after = write_times(files / "run")
    assert {name for name in after if after[name] != before[name]} <= {"markers/lock"}
    assert cli.json("status", files / "run") | {
        "state": "complete",
        "blocks_done": 6,
        "blocks_total": 6,
    } == pipeline.status(files / "run")


def swap_with_neighbour(chunk):
    shutil.copy(chunk.parents[1] / "3/0", chunk)


@pytest.mark.parametrize("damage", [flip_bit, swap_with_neighbour, lambda chunk: chunk.unlink()])
def test_only_a_damaged_block_is_solved_again(cli, files, command, solved_blocks, damage):
    first, gaps = cli.json(*command), result(files / "run", "gap")
    damage(files / "run/results/0/gap/c/2/0")
    state = cli.json("status", files / "run")
    assert (state["state"], state["blocks_done"]) == ("damaged", 5)
    solved_blocks.clear()
    assert cli.json(*command)["rules"] == first["rules"]
    assert solved_blocks == [2]
    assert (result(files / "run", "gap") == gaps).all()


def test_an_interrupted_run_goes_on_where_it_stopped(cli, files, command, solved_blocks):
    states = []

    def stop_midway(stage, done, total):
        states.append(pipeline.status(files / "run")["state"])
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        options = {"block_rows": 16, "workers": 1, "on_progress": stop_midway}
        pipeline.evaluate(
            files / "train.npz", test=files / "test.npz", out=files / "run", **options
        )
    state = pipeline.status(files / "run")
    assert (set(states), state["state"], state["blocks_done"]) == ({"running"}, "interrupted", 3)
    assert "unfinished" in cli.refusal("report", files / "run")
    cli(*command)
    assert sorted(solved_blocks) == list(range(6))


def test_other_settings_or_data_are_refused_by_name(cli, files, command):
    cli(*command)
    before = contents(files / "run")
    assert "lam was auto, and is now 0.3" in cli.refusal(*command, "--lam", 0.3)
    test = dict(np.load(files / "test.npz"))
    test["X"][5, 5] += 1
    np.savez(files / "test.npz", **test)
    assert "other data" in cli.refusal(*command)
    cli("import", files / "test.npz", files / "test.zarr")
    assert "the test data differs" in cli.refusal(*command, "--test", files / "test.zarr")
    assert contents(files / "run") == before


def test_a_second_driver_is_refused(cli, files, command):
    with claim(str(files / "run"), RunManifest):
        assert "another llknn process" in cli.refusal(*command)
    cli(*command)


def test_an_interrupted_fit_never_looks_complete(cli, files, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Store, "put_json", interrupt)
        cli("fit", files / "train.npz", "--out", files / "model", status=1)
    assert cli.json("info", files / "model")["complete"] is False
    assert "unfinished" in cli.refusal(
        "predict", files / "model", files / "test.npz", "--out", files / "run"
    )
    fitted = cli.json("fit", files / "train.npz", "--out", files / "model")
    assert fitted["complete"]
    assert not (files / "model/data").exists()
    assert cli.json("fit", files / "train.npz", "--out", files / "model") == fitted
    assert "top_k was none" in cli.refusal(
        "fit", files / "train.npz", "--out", files / "model", "--top-k", 3
    )


@pytest.mark.parametrize(
    "key",
    ["model/rows/c/0/0", "model/description/zarr.json", "model/zarr.json", "data/features/c/0/0"],
)
def test_a_damaged_input_is_named(files, key):
    pipeline.fit(files / "train.npz", out=files / "model")
    pipeline.import_data(files / "test.npz", files / "data")
    model_store._recent.clear()
    model_store._loaded.clear()
    flip_bit(files / key)
    store, _, chunk = key.partition("/")
    with pytest.raises(InputError, match=f"{store} is damaged: {chunk}"):
        pipeline.predict(files / "model", files / "data", out=files / "run")


def test_running_again_mends_a_runs_model_and_names_a_damaged_import(cli, files, command):
    cli(*command)
    chunk = files / "run/models/0/rows/c/0/0"
    whole = chunk.read_bytes()
    flip_bit(chunk)
    cli(*command)
    assert chunk.read_bytes() == whole
    cli("import", files / "train.npz", files / "data")
    flip_bit(files / "data/features/c/0/0")
    assert "features/c/0/0" in cli.refusal("import", files / "train.npz", files / "data")
