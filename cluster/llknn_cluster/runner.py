"""What every kind of cluster offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from llknn_cluster.graph import Graph, Step, add_tree_reduction

Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner(ABC):
    """An open cluster. It `shares_disk` if its workers see the driver's temporary folder."""

    shares_disk: bool

    @abstractmethod
    def check(self, *, probe: Callable[[], object], shared_bytes: int, task_bytes: int) -> None:
        """Raise `ClusterError`, naming the worker, if one is unfit for the coming runs.

        `probe` raises where the storage cannot be seen, and returns any other fault as the rest
        of a sentence about the worker. A process holds `shared_bytes` once, and `task_bytes`
        for each of its threads. Workers that join later meet the same check.
        """

    @abstractmethod
    def run(
        self, graph: Graph, result: str, *, on_done: Callable[[str], None] | None = None
    ) -> Any:
        """Run the step `result` and those that it needs, and return its value.

        `on_done(key)` is called in the calling thread, once for each finished step. A step's
        exception is raised as itself.
        """

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of each item, in order."""
        graph = {
            f"map-{index}": Step(partial(_call_into_list, function, item))
            for index, item in enumerate(items)
        }
        if not graph:
            return []
        return self.run(graph, add_tree_reduction(graph, "join", list(graph), _join))


def _call_into_list(function: Callable[[Item], Result], item: Item) -> list[Result]:
    return [function(item)]


def _join(*lists: list[Result]) -> list[Result]:
    return [value for values in lists for value in values]
