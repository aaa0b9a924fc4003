"""Running any extractor in resumable blocks on a cluster.

Each block is written to an array of its own, and later copied into the dataset's features. It
cannot go straight there: where its rows land depends on the images that are left out before it,
and on the texts that repeat.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from llknn_cluster import ClusterOptions, Step, add_tree_reduction, open_cluster
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.features.extractor import Recipe
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stores.claim import remove_own_files
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.markers import find_marker, seal
from llknn_pipeline.stores.store import MARKERS, Store, open_store

Summary = TypeVar("Summary")
BlockTask = Callable[[], tuple[np.ndarray, object]]
"""Runs on a worker, and gives a block's features and whatever else its marker is to hold."""

# The names of blocks begin with what the extractor takes.
_BLOCK_PATHS = (f"{MARKERS}/images-", f"{MARKERS}/texts-")


@dataclass(frozen=True)
class Extraction:
    """What all the blocks of one input share. It is sent to the workers."""

    location: str  # Of the dataset store.
    owner: str  # Tells these blocks from those that another extraction left in the store.
    recipe: Recipe

    def open_store(self) -> Store[DatasetManifest]:
        return open_store(self.location, DatasetManifest, complete=False)

    def run_missing(
        self, tasks: Mapping[str, BlockTask], probe: Callable[[], object], intake: Intake
    ) -> None:
        """Each worker must first pass the `probe`, which raises if it cannot see the input."""
        intake.report(0, len(tasks))
        store = self.open_store()
        graph = {
            name: Step(partial(self._run_block, name, task))
            for name, task in tasks.items()
            if find_marker(store.new_handle(), name, self.owner) is None
        }
        if not graph:
            intake.report(len(tasks), len(tasks))
            return
        pending = set(graph)

        def on_done(key: str) -> None:
            if key in pending:
                pending.remove(key)
                intake.report(len(tasks) - len(pending), len(tasks))

        runner = intake.runner
        with nullcontext(runner) if runner else open_cluster(ClusterOptions()) as cluster:
            cluster.check(
                probe=probe,
                shared_bytes=self.recipe.shared_bytes,
                task_bytes=self.recipe.task_bytes,
            )
            all_done = add_tree_reduction(graph, "wait", list(graph), _no_result)
            cluster.run(graph, all_done, on_done=on_done)

    def read_block(
        self, store: Store, name: str, kind: type[Summary]
    ) -> tuple[np.ndarray, Summary]:
        handle = store.new_handle()  # It adopts the block's chunks, which the dataset must not.
        marker = find_marker(handle, name, self.owner, verify=False)
        if marker is None:
            raise DamagedStoreError(f"{store.location} is damaged: block {name} is missing")
        return handle.read(_array_of(name)), marker.summary_as(kind)

    def _run_block(self, name: str, task: BlockTask) -> None:
        features, summary = task()
        # Opened last: another block's bad input may have had the store removed by now.
        store = self.open_store()
        if not store.complete:
            store.put(_array_of(name), features, ("row", "column"))
            seal(store, name, self.owner, summary)


def drop_blocks(store: Store) -> None:
    """A finished store holds the same rows again in its features."""
    remove_own_files(store.location, lambda path: path.startswith(_BLOCK_PATHS))


def _array_of(block: str) -> str:
    return f"{MARKERS}/{block}-features"


def _no_result(*results: None) -> None:
    return None
