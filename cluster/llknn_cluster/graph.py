"""A task graph, described without importing Dask."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

_FAN_IN = 8


@dataclass(frozen=True)
class Step:
    """A call of `function` on the results of the steps named in `needs`.

    The function must be importable (or a `partial` of one) and safe to run twice, even at
    once: a lost worker's steps run again.
    """

    function: Callable[..., Any]
    needs: tuple[str, ...] = ()


Graph = dict[str, Step]


def add_tree_reduction(
    graph: Graph, name: str, leaves: Sequence[str], combine: Callable[..., Any]
) -> str:
    """Add steps that fold `leaves`, in order, with `combine(*results)`; return the root's key."""
    level = 0
    while len(leaves) > 1:
        parents = {
            f"{name}-{level}-{start}": Step(combine, tuple(leaves[start : start + _FAN_IN]))
            for start in range(0, len(leaves), _FAN_IN)
        }
        graph.update(parents)
        leaves, level = list(parents), level + 1
    return leaves[0]


def needed_steps(graph: Graph, result: str, known: Container[str] = ()) -> Graph:
    """The steps that must run to give `result`, when the results of some are `known`."""
    needed: Graph = {}
    pending = [result]
    while pending:
        key = pending.pop()
        if key not in needed and key not in known:
            needed[key] = graph[key]
            pending.extend(graph[key].needs)
    return needed
