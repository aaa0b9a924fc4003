"""Steps for the cluster tests. They live here because workers must be able to import them."""

import os
import signal
import time
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_info

from llknn_cluster import Step, add_tree_reduction
from support.clusters import wait_until


class StepError(Exception):
    pass


def total(*values):
    return sum(values)


def sum_graph(functions):
    graph = {f"leaf-{index}": Step(function) for index, function in enumerate(functions)}
    return graph, add_tree_reduction(graph, "sum", list(graph), total)


def counting_graph(leaves):
    return sum_graph(partial(int, index) for index in range(leaves))


def fail(*_):
    raise StepError("the step's own words")


def blas_threads(_):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def held_until(gate, started=None):
    if started:
        Path(started).touch()
    wait_until(Path(gate).exists)
    return 1


def slow_write(started, path):
    Path(started).touch()
    time.sleep(0.3)
    Path(path).touch()


def fail_after(started):
    wait_until(Path(started).exists)
    fail()


def tally(path, *_):
    """Count this call in a file, and return how many there have been."""
    with open(path, "a") as file:
        file.write(".")
    return os.path.getsize(path)


def kill_worker(path, times, *_):
    if tally(path) <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return 1


def require_variable(name):
    if name not in os.environ:
        raise FileNotFoundError("s3://user:hunter2@bucket/run?signature=hunter2")


def worker_address(_):
    from distributed import get_worker

    return get_worker().address
