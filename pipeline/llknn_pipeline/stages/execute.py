"""One graph for a whole run: fits, then blocks, then a tree that reduces their summaries."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from llknn import neighborhoods
from llknn.devices import CUDA_BATCH_ROWS
from llknn.settings import ALL
from llknn_cluster import Graph, Runner, Step, add_tree_reduction
from llknn_pipeline.arguments import Progress
from llknn_pipeline.stages.compare import PLAIN_KNN, baseline_key, run_baseline
from llknn_pipeline.stages.fit import fit_unit
from llknn_pipeline.stages.memory import AnySettings
from llknn_pipeline.stages.solve import Summary, Way, combine, solve_block
from llknn_pipeline.stores.run import Run

_BLOCK_ROWS = (256, 4096)
# A block is about this many multiply-adds for each pass over the training rows: a second or two.
_BLOCK_WORK = 1 << 33
_FEWEST_BLOCKS, _FEWEST_NEIGHBORHOOD_BLOCKS = 16, 4


def choose_block_rows(
    n_train: int, dimensions: int, points: Sequence[AnySettings], rows_in_run: int, device: str
) -> int:
    """From shapes and settings alone, so that every cluster writes the same chunks."""
    if all(settings.neighbors != ALL for settings in points):
        return _neighborhood_block_rows(n_train, rows_in_run)
    fewest, most = _BLOCK_ROWS
    if device == "cuda":  # Fewer rows at a time leave most of a card idle.
        return CUDA_BATCH_ROWS
    wanted = min(_BLOCK_WORK / (n_train * dimensions), rows_in_run / _FEWEST_BLOCKS)
    return min(most, 2 ** int(math.log2(max(wanted, fewest))))


def _neighborhood_block_rows(n_train: int, rows_in_run: int) -> int:
    """A row costs so little that a block must be large to outweigh its reading and writing."""
    most = max(neighborhoods.batch_rows(n_train), _BLOCK_ROWS[1])
    n_blocks = max(_FEWEST_NEIGHBORHOOD_BLOCKS, math.ceil(rows_in_run / most))
    return max(most // 4, math.ceil(rows_in_run / n_blocks))


def execute(
    run: Run, runner: Runner, device: str, on_progress: Progress, ways: Mapping[int, Sequence[Way]]
) -> Summary:
    """Run every task. Those whose results are stored and whole only hand in their summaries.

    `ways` has one for each block of the units that are partitioned, which are fitted already.
    """
    graph: Graph = {}
    leaves: dict[str, None] = {}

    def add(key: str, function: Any, *arguments: Any, needs: tuple[str, ...] = ()) -> str:
        graph[key] = Step(partial(function, run.location, run.identity, *arguments), needs)
        return key

    for unit in run.units:
        needs: tuple[str, ...] = ()
        if run.request.task == "evaluate" and not unit.is_partitioned:
            needs = (add(f"fit-{unit.number}", fit_unit, unit.number, device),)
        for block in range(unit.n_blocks):
            way = ways[unit.number][block] if unit.is_partitioned else None
            key = add(unit.marker(block), solve_block, unit.number, block, device, way, needs=needs)
            leaves[key] = None
        for name in run.request.compare:
            if (key := baseline_key(name, unit)) not in graph:
                own_needs = needs if name == PLAIN_KNN else ()
                leaves[add(key, run_baseline, name, unit.number, needs=own_needs)] = None
    if not leaves:
        return Summary()
    tasks = set(graph)
    remaining = set(tasks)

    def on_done(key: str) -> None:
        if key in remaining:
            remaining.remove(key)
            on_progress("solve", len(tasks) - len(remaining), len(tasks))

    on_progress("solve", 0, len(tasks))
    root = add_tree_reduction(graph, "reduce", list(leaves), combine)
    return runner.run(graph, root, on_done=on_done)
