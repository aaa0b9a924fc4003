from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from distributed import Client

from llknn_cluster import ClusterError, ClusterOptions, Step, open_cluster
from support import steps
from support.clusters import dask_scheduler, wait_until


@contextmanager
def unforgiving_cluster(workers):
    """Dask gives up on a task at the first death of its worker, instead of the fourth."""
    environment = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    with (
        dask_scheduler(workers=workers, env=environment) as scheduler,
        open_cluster(ClusterOptions(scheduler.address)) as runner,
    ):
        yield runner


def test_a_run_goes_on_while_there_is_progress(tmp_path):
    graph = {
        "a": Step(int),
        "b": Step(partial(steps.kill_worker, tmp_path / "b", 1), ("a",)),
        "c": Step(partial(steps.kill_worker, tmp_path / "c", 1), ("b",)),
        "sum": Step(steps.total, ("a", "b", "c")),
    }
    done = []
    with unforgiving_cluster(workers=3) as runner:
        assert runner.run(graph, "sum", on_done=done.append) == 2
    assert sorted(done) == sorted(graph)


def test_a_step_that_kills_every_worker_is_named(tmp_path):
    graph = {"poison": Step(partial(steps.kill_worker, tmp_path / "calls", 99))}
    with (
        unforgiving_cluster(workers=2) as runner,
        pytest.raises(ClusterError, match="workers keep dying on step poison"),
    ):
        runner.run(graph, "poison")


def test_a_late_worker_takes_over_and_the_users_client_stays_open(empty_scheduler, tmp_path):
    gate, started = tmp_path / "gate", tmp_path / "started"
    graph, root = steps.sum_graph([partial(steps.held_until, gate, started)] * 20)
    with Client(empty_scheduler.address, set_as_default=False) as client:
        with open_cluster(ClusterOptions(client)) as runner, ThreadPoolExecutor() as pool:
            outcome = pool.submit(runner.run, graph, root)
            with empty_scheduler.worker():
                wait_until(started.exists)
            gate.touch()
            with empty_scheduler.worker():
                assert outcome.result() == 20
                wait_until(lambda: not any(client.has_what().values()))
        assert client.status == "running"
