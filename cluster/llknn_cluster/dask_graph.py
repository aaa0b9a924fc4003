"""A graph of steps as a graph of Dask tasks."""

from collections.abc import Callable
from functools import partial

from dask.task_spec import Task, TaskRef

from llknn_cluster.blas import call_with_one_blas_thread
from llknn_cluster.graph import Graph


def needed_steps(graph: Graph, result: str) -> Graph:
    """The part of `graph` that `result` depends on."""
    needed: Graph = {}
    pending = [result]
    while pending:
        key = pending.pop()
        if key not in needed:
            needed[key] = graph[key]
            pending.extend(graph[key].needs)
    return needed


def dask_tasks(graph: Graph, task_key: Callable[[str], str] = str) -> dict[str, Task]:
    return {
        task_key(key): Task(
            task_key(key),
            partial(call_with_one_blas_thread, step.function),
            *(TaskRef(task_key(need)) for need in step.needs),
        )
        for key, step in graph.items()
    }
