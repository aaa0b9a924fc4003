"""Dask's threaded scheduler: no sockets, and one copy of whatever tasks share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask.threaded
from dask.task_spec import Task, TaskRef

from llknn_cluster.blas import call_with_one_blas_thread
from llknn_cluster.errors import ClusterError
from llknn_cluster.graph import Graph, needed_steps
from llknn_cluster.memory import usable, workers_that_fit
from llknn_cluster.runner import ProcessMemory, Runner


class ThreadRunner(Runner):
    shares_disk = True

    def __init__(self, workers: int | None) -> None:
        self._chosen = workers
        self._threads = workers_that_fit(workers)

    def check(self, *, probe: Callable[[], object], shared_bytes: int, task_bytes: int) -> None:
        if isinstance(fault := probe(), str):
            raise ClusterError(f"this process {fault}")
        self._threads = workers_that_fit(
            self._chosen, once_bytes=shared_bytes, each_bytes=task_bytes
        )

    def memory(self) -> ProcessMemory:
        return ProcessMemory(usable(), self._threads)

    def run(
        self, graph: Graph, result: str, *, on_done: Callable[[str], None] | None = None
    ) -> Any:
        def after_task(key: str, *_: object) -> None:
            if on_done:
                on_done(key)

        tasks = {
            key: Task(
                key, partial(call_with_one_blas_thread, step.function), *map(TaskRef, step.needs)
            )
            for key, step in needed_steps(graph, result).items()
        }
        # Dask's five hooks: start, start_state, pretask, posttask and finish.
        hooks = (None, None, None, after_task, None)
        # Leaving the pool waits for the running tasks, so that none writes after a failure.
        with ThreadPoolExecutor(self._threads, "llknn-task") as pool:
            return dask.threaded.get(tasks, result, pool=pool, callbacks=[hooks])
