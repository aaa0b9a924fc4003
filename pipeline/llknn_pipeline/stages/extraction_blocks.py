"""Running any extractor in resumable blocks on a cluster.

Each block is written to an array of its own, and later copied into the dataset's features. It
cannot go straight there: where its rows land depends on the images that are left out before it,
and on the texts that repeat.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from llknn_cluster import ClusterOptions, Runner, open_cluster
from llknn_cluster.allocator import reuse_freed_memory
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.features.codebooks import Codebook
from llknn_pipeline.features.extractor import Recipe
from llknn_pipeline.stores.claim import remove_own_files
from llknn_pipeline.stores.codebooks import put_codebook, read_codebook
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.markers import Marker, find_marker, seal
from llknn_pipeline.stores.store import MARKERS, Store, open_store

Summary = TypeVar("Summary")

# The names of blocks begin with what the extractor takes.
_BLOCK_PATHS = (f"{MARKERS}/images-", f"{MARKERS}/texts-")
CODEBOOK_BLOCK = "images-codebook"


@dataclass(frozen=True)
class Extraction:
    """What all the blocks of one input share. It is sent to the workers."""

    location: str  # Of the dataset store.
    owner: str  # Tells these blocks from those that another extraction left in the store.

    def open_store(self) -> Store[DatasetManifest]:
        return open_store(self.location, DatasetManifest, complete=False)

    def lacks(self, store: Store, name: str) -> bool:
        return find_marker(store.new_handle(), name, self.owner) is None

    def write_block(self, name: str, features: np.ndarray, summary: object) -> None:
        # Opened only now: another block's bad input may have had the store removed.
        if not (store := self.open_store()).complete:
            store.put(_node_of(name), features, ("row", "column"))
            seal(store, name, self.owner, summary)

    def read_block(
        self, store: Store, name: str, kind: type[Summary]
    ) -> tuple[np.ndarray, Summary]:
        handle, marker = self._adopt(store, name)
        return handle.read(_node_of(name)), marker.summary_as(kind)

    def write_codebook(self, codebook: Codebook) -> None:
        if not (store := self.open_store()).complete:
            put_codebook(store, codebook, _node_of(CODEBOOK_BLOCK))
            seal(store, CODEBOOK_BLOCK, self.owner)

    def read_codebook(self) -> Codebook:
        handle, _ = self._adopt(self.open_store(), CODEBOOK_BLOCK)
        codebook = read_codebook(handle, _node_of(CODEBOOK_BLOCK))
        assert codebook is not None
        return codebook

    def _adopt(self, store: Store, name: str) -> tuple[Store, Marker]:
        """A handle that can read the block's chunks, which the dataset's own must not take in."""
        handle = store.new_handle()
        marker = find_marker(handle, name, self.owner, verify=False)
        if marker is None:
            raise DamagedStoreError(f"{store.location} is damaged: block {name} is missing")
        return handle, marker


@dataclass(frozen=True)
class Workers:
    """Where the tasks of an extraction run."""

    runner: Runner | None  # Without one, on threads.
    recipe: Recipe
    probe: Callable[[], object]  # Raises on a worker that cannot see the input or the store.
    report: Callable[[int, int], None]  # Given how many of how many tasks are done.

    def run(self, missing: Sequence[Callable[[], None]], n_tasks: int) -> None:
        """Run those of `n_tasks` that an earlier command has not."""
        n_done = n_tasks - len(missing)
        if not missing:
            self.report(n_done, n_tasks)
            return
        with nullcontext(self.runner) if self.runner else open_cluster(ClusterOptions()) as cluster:
            cluster.check(
                probe=self.probe,
                shared_bytes=self.recipe.shared_bytes,
                task_bytes=self.recipe.task_bytes,
            )
            cluster.map(
                _run_task, missing, on_progress=lambda done, _: self.report(n_done + done, n_tasks)
            )


def _run_task(task: Callable[[], None]) -> None:
    reuse_freed_memory()
    task()


def drop_blocks(store: Store) -> None:
    """A finished store holds the same rows again in its features."""
    remove_own_files(store.location, lambda path: path.startswith(_BLOCK_PATHS))


def _node_of(block: str) -> str:
    return f"{MARKERS}/{block}-features"
