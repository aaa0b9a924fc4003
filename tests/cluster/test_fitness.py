"""An unfit worker is named, whether it is there for the check or joins later."""

from functools import partial

import pytest

from llknn_cluster import ClusterError, ClusterOptions, Step, open_cluster
from llknn_cluster.networked.fitness import Requirements
from support import steps
from support.clusters import without_llknn

GIB = 2**30


def assert_named(scheduler, tmp_path, worker, cause, **needs):
    needs = {"probe": int, "shared_bytes": 0, "task_bytes": 0} | needs
    with open_cluster(ClusterOptions(str(scheduler.file))) as runner:
        runner.check(**needs)
        with scheduler.worker(name="odd", **worker) as process:
            with pytest.raises(ClusterError, match=rf"^worker odd \(tcp://.*\) {cause}") as late:
                runner.run({"step": Step(partial(steps.tally, tmp_path / "ran"))}, "step")
            with pytest.raises(ClusterError) as early:
                runner.check(**needs)
            assert process.poll() is None
    assert str(early.value) == str(late.value)
    assert not (tmp_path / "ran").exists()


def test_without_the_package(empty_scheduler, tmp_path):
    assert_named(empty_scheduler, tmp_path, without_llknn(), "cannot load llknn")


def test_with_another_version(empty_scheduler, tmp_path):
    (tmp_path / "numba-0.1.dist-info").mkdir()
    (tmp_path / "numba-0.1.dist-info/METADATA").write_text("Name: numba\nVersion: 0.1\n")
    worker = {"env": {"PYTHONPATH": str(tmp_path)}}
    assert_named(empty_scheduler, tmp_path, worker, r"has numba 0\.1 and the driver has 0\.\d\d")


def test_without_the_storage(empty_scheduler, tmp_path):
    probe = partial(steps.require_variable, "NOT_SET_ON_THE_WORKER")
    cause = r"cannot see the storage \(s3://bucket/run\)"
    assert_named(empty_scheduler, tmp_path, {}, cause, probe=probe)


def test_with_too_little_memory_before_dask_would_pause_it(empty_scheduler, tmp_path):
    worker = {"threads": 3, "memory_limit": "4.5GiB"}
    cause = r"has a memory limit of 4\.50 GiB and needs 5\.00 GiB .* give it 2 thread"
    assert_named(empty_scheduler, tmp_path, worker, cause, shared_bytes=GIB, task_bytes=GIB)


def test_with_another_python():
    ours = dict(Requirements().versions)["Python"]
    fault = Requirements(versions=(("Python", "3.7"),)).fault(None, 1)
    assert fault.startswith(f"has Python {ours} and the driver has 3.7")
