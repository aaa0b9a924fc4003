"""What every kind of cluster offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from llknn_cluster.graph import Graph, Step, add_tree_reduction

Item = TypeVar("Item")
Result = TypeVar("Result")


class ProcessMemory(NamedTuple):
    """What one process that runs tasks can count on."""

    usable_bytes: int
    threads: int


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
    def memory(self) -> ProcessMemory:
        """Of the smallest worker, for a job that adapts to it."""

    @abstractmethod
    def run(
        self, graph: Graph, result: str, *, on_done: Callable[[str], None] | None = None
    ) -> Any:
        """Run the step `result` and those that it needs, and return its value.

        `on_done(key)` is called in the calling thread, once for each finished step. A step's
        exception is raised as itself.
        """

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> list[Result]:
        """`function` of each item, in order.

        `on_progress(done, total)` is called in the calling thread: with 0 before the first item
        starts, and then as each one finishes.
        """
        item_steps = {
            f"map-{index}": Step(partial(_call_into_list, function, item))
            for index, item in enumerate(items)
        }
        done = 0

        def count_item(key: str) -> None:
            nonlocal done
            if on_progress and key in item_steps:
                done += 1
                on_progress(done, len(item_steps))

        if on_progress:
            on_progress(0, len(item_steps))
        if not item_steps:
            return []
        graph = dict(item_steps)
        joined = add_tree_reduction(graph, "join", list(item_steps), _join)
        return self.run(graph, joined, on_done=count_item)


def _call_into_list(function: Callable[[Item], Result], item: Item) -> list[Result]:
    return [function(item)]


def _join(*lists: list[Result]) -> list[Result]:
    return [value for values in lists for value in values]
