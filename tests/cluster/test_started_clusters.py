"""`local` and cluster files: what they expose, and how they are kept up and stopped."""

import json
import signal
import subprocess
import sys
import urllib.request
from functools import partial

import dask.config
import psutil
import pytest

from llknn_cluster import ClusterError, ClusterOptions, Step, open_cluster
from support import steps
from support.clusters import (
    TESTS,
    family,
    has_ended,
    listening_addresses,
    python_process,
    wait_until,
)

DRIVER = """
import sys
from functools import partial
from llknn_cluster import ClusterOptions, open_cluster
from support.steps import held_until, worker_address
try:
    with open_cluster(ClusterOptions(sys.argv[1])) as runner:
        print(*runner.map(worker_address, [0]), flush=True)
        runner.map(partial(held_until, "never"), ["started"])
except KeyboardInterrupt:
    sys.exit(7)
"""


def cluster_file(folder, name="dask_jobqueue.local.LocalCluster", kwargs=None, **size):
    kwargs = {"cores": 1, "memory": "4GiB", "shared_temp_directory": str(folder)} | (kwargs or {})
    path = folder / "cluster.json"
    path.write_text(json.dumps({"class": name, "kwargs": kwargs, **size}))
    return str(path)


def serves(address, route):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(f"http://127.0.0.1:{address.port}/{route}", timeout=10).status == 200
    except OSError:
        return False


@pytest.mark.parametrize(
    ("kind", "stop"),
    [("local", signal.SIGKILL), ("local", signal.SIGTERM), ("jobqueue", signal.SIGTERM)],
)
def test_private_while_running_and_gone_with_the_driver(tmp_path, kind, stop):
    cluster = cluster_file(tmp_path, scale=1) if kind == "jobqueue" else kind
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with python_process("-c", DRIVER, cluster, cwd=tmp_path, **pipes) as driver:
        wait_until(lambda: (tmp_path / "started").exists() or driver.poll())
        processes = family(driver.pid)
        addresses = listening_addresses(processes)
        assert {address.ip for address in addresses} == {"127.0.0.1"}
        if kind == "local":
            assert not any(serves(address, "health") for address in addresses)
        else:
            assert "tls://127.0.0.1" in driver.stdout.readline()
        driver.send_signal(stop)
        wait_until(lambda: all(map(has_ended, processes)))
        if stop == signal.SIGTERM:
            assert (driver.wait(), driver.stderr.read()) == (7, "")


def test_local_workers_use_tls_and_are_restarted(tmp_path, capfd):
    graph = {"step": Step(partial(steps.kill_worker, tmp_path / "calls", 1))}
    with open_cluster(ClusterOptions("local", workers=1)) as runner:
        assert runner.run(graph, "step") == 1
        assert runner.map(steps.worker_address, [0])[0].startswith("tls://127.0.0.1:")
    assert capfd.readouterr().err == ""


def test_an_adaptive_cluster_grows_from_nothing(tmp_path):
    adapt = {"minimum": 0, "maximum": 1, "interval": "100ms"}
    with open_cluster(ClusterOptions(cluster_file(tmp_path, adapt=adapt))) as runner:
        runner.check(probe=int, shared_bytes=1, task_bytes=1)
        assert runner.map(abs, [-1, -2]) == [1, 2]
        assert not runner.shares_disk


def test_a_job_that_ends_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    file = cluster_file(tmp_path, kwargs={"nanny": False}, scale=1)
    graph = {"step": Step(partial(steps.kill_worker, tmp_path / "calls", 1))}
    before = set(psutil.Process().children())
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"}),
        open_cluster(ClusterOptions(file, timeout=60)) as runner,
    ):
        assert runner.run(graph, "step") == 1
    wait_until(lambda: all(map(has_ended, set(psutil.Process().children()) - before)))


@pytest.mark.parametrize("size", [{"scale": 1}, {"adapt": {"minimum": 1, "interval": "100ms"}}])
def test_a_refused_submission_fails_without_waiting_for_the_queue(tmp_path, monkeypatch, size):
    sbatch = tmp_path / "sbatch"
    sbatch.write_text("#!/bin/sh\necho 'invalid partition specified' >&2\nexit 1\n")
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    kwargs = {"scheduler_options": {"host": "127.0.0.1"}}
    file = cluster_file(tmp_path, "dask_jobqueue.SLURMCluster", kwargs, **size)
    with (
        pytest.raises(ClusterError, match=r"cannot start workers: .*invalid partition"),
        open_cluster(ClusterOptions(file, timeout=60)) as runner,
    ):
        runner.map(abs, [1])


def test_a_killed_driver_leaves_no_key_on_disk(tmp_path):
    with python_process("-c", DRIVER, cluster_file(tmp_path, scale=1), cwd=tmp_path) as driver:
        wait_until(lambda: (tmp_path / "started").exists() or driver.poll())
        (key,) = tmp_path.glob(".llknn-*/key.pem")
        assert key.parent.stat().st_mode & 0o077 == 0
        jobs = [member for member in family(driver.pid)[1:] if sys.executable in member.cmdline()]
        driver.kill()
        wait_until(lambda: not key.parent.exists())
        for job in jobs:
            job.kill()


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Slurm's three commands. A job dies at once while the file `failures` has lines left."""
    scripts = {
        "sbatch": """
            echo >>submitted; id=$(wc -l <submitted)
            if [ "$id" -le "$(wc -l <failures)" ]; then echo "$id FAILED" >>states
            else cp "$1" job; setsid sh job >/dev/null 2>&1 </dev/null & echo $! >"pid-$id"; fi
            echo "Submitted batch job $id"
        """,
        "squeue": "cat states",
        "scancel": '[ ! -f "pid-$1" ] || kill -9 "-$(cat "pid-$1")"',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    kwargs = {"scheduler_options": {"host": "127.0.0.1"}, "nanny": False}
    file = cluster_file(tmp_path, "dask_jobqueue.SLURMCluster", kwargs, scale=1)
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "500ms"}):
        yield ClusterOptions(file, timeout=60)


def test_a_job_that_dies_before_it_connects_is_replaced(tmp_path, slurm):
    (tmp_path / "failures").write_text("\n" * 2)
    with open_cluster(slurm) as runner:
        assert runner.map(abs, [-1]) == [1]
    assert (tmp_path / "submitted").read_text() == "\n" * 3


def test_jobs_that_keep_dying_before_they_connect_end_the_run(tmp_path, slurm):
    (tmp_path / "failures").write_text("\n" * 99)
    with pytest.raises(ClusterError, match="job 3: FAILED"), open_cluster(slurm) as runner:
        runner.map(abs, [-1])
