"""A task graph, described without importing Dask."""

from collections.abc import Callable, Sequence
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
