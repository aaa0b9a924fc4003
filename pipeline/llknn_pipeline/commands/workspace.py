"""What a command holds while it works: a locked store, and a cluster."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from llknn.errors import InputError
from llknn.settings import spell
from llknn_cluster import ClusterOptions, Runner, private_folder
from llknn_pipeline.commands.lazy_cluster import lazy_cluster, worker_fault
from llknn_pipeline.errors import DamagedStoreError, StorageError
from llknn_pipeline.form import Form
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.request import Location, Progress
from llknn_pipeline.stages.history import History
from llknn_pipeline.stages.ingest import Intake, ingest
from llknn_pipeline.stages.memory import PROCESS_BYTES
from llknn_pipeline.storage import files, remote
from llknn_pipeline.storage.location import absolute, lies_in
from llknn_pipeline.stores.claim import claim, discard
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.store import Store, read_manifest

_PACKAGES = ("llknn", "numpy", "scipy", "numba", "zarr", "dask")
# A smaller need is left to the full check after the import, so that no cluster opens early.
_WORTH_AN_EARLY_CHECK_BYTES = 1 << 30


class Workspace:
    def __init__(
        self, store: Store, runner: Runner, device: str, on_progress: Progress | None
    ) -> None:
        self.store, self.runner, self.device = store, runner, device
        # A run may go on on another device, but keeps the blocks that it began with.
        self.first_device: str = store.manifest.get("device", device)
        self._on_progress = on_progress
        self._checked_bytes = _WORTH_AN_EARLY_CHECK_BYTES
        self.copies: list[str] = []  # The dataset stores that this command wrote within its own.

    def on_progress(self, stage: str, done: int, total: int) -> None:
        # While remote workers do the writing, this is where a driver notices a lost lease.
        files.require_lock(f"{self.store.location}/")
        if self._on_progress:
            self._on_progress(stage, done, total)

    def read(
        self,
        source: Location,
        name: str,
        options: ReadOptions,
        *,
        labelled: bool,
        like: Form | None = None,
        history: History | None = None,
        least_bytes: Callable[[int, int], int] | None = None,
    ) -> Dataset:
        """A dataset store as it is, or any other data as a store `name` within this one.

        `least_bytes(n_rows, width)` is the memory that the job needs if the data is that large.
        """
        target = f"{self.store.location}/{name}"

        def require_memory(n_rows: int, width: int) -> None:
            if least_bytes and (needed := least_bytes(n_rows, width)) > self._checked_bytes:
                self.check_cluster([], needed, 0)
                self._checked_bytes = int(1.25 * needed)

        if not lies_in(absolute(source), target) and not _is_whole_or_unfinished(target):
            discard(target)
            self.copies.append(target)
        on_progress = partial(self.on_progress, "read")
        is_for_training = self.store.manifest["kind"] == "model"
        intake = Intake(self.runner, on_progress, history, require_memory, is_for_training)
        return ingest(
            os.fspath(source), target, options, labelled=labelled, like=like, intake=intake
        )

    def refer_to(self, location: str) -> str:
        """A name within this store, so that it can be moved, or else the location itself."""
        return location.removeprefix(f"{self.store.location}/")

    def require_same(self, request: dict[str, Any]) -> None:
        """Refuse to go on in a store that was begun with another value for any of these keys."""
        stored = self.store.manifest.get("request")
        if stored and (found := differences(stored, request)):
            raise InputError(
                f"{self.store.location} was made with other inputs or settings "
                f"({'; '.join(found[:5])}); give another --out, or remove it"
            )

    def begin(self, request: dict[str, Any], **fields: Any) -> None:
        """Record the request, and the package versions that answer it."""
        versions = {name: version(name) for name in _PACKAGES}
        begun_by = self.store.manifest.get("versions", versions)["llknn"]
        if begun_by != versions["llknn"]:
            raise InputError(
                f"{self.store.location} was begun by llknn {begun_by}; finish it with that "
                "release, or give another --out"
            )
        fields |= {"request": request, "versions": versions, "device": self.first_device}
        self.store.update(complete=False, failure=None, **fields)

    def check_cluster(self, inputs: list[str], shared_bytes: int, task_bytes: int) -> None:
        self.runner.check(
            probe=partial(worker_fault, self.device, self.store.location, *inputs),
            shared_bytes=PROCESS_BYTES + shared_bytes,
            task_bytes=task_bytes,
        )


def differences(stored: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    found = []
    for name, value in asked.items():
        old = stored.get(name)
        if old == value:
            continue
        if name in ("train", "test", "model", "rows"):
            found.append("the model differs" if name == "model" else f"the {name} data differs")
        elif name == "points" and old is not None and len(old) == len(value):
            found += [line for pair in zip(old, value, strict=True) for line in differences(*pair)]
        elif name == "points":
            found.append("the sweep differs")
        else:
            found.append(f"{name} was {spell(old)}, and is now {spell(value)}")
    return list(dict.fromkeys(found))


def _is_whole_or_unfinished(location: str) -> bool:
    """Whether a copy of an input can be used or resumed. If not, its source is read again."""
    try:
        manifest = read_manifest(location)
    except DamagedStoreError:
        return False
    if manifest is None:
        return False
    return not Store(location, manifest).damaged(manifest.get("digests", {}).items())


@contextmanager
def workspace(
    out: Location | None,
    kind: str,
    cluster: ClusterOptions,
    on_progress: Progress | None,
    device: str = "cpu",
) -> Iterator[Workspace]:
    """Claim `out`, or without it a temporary store. Bad input leaves `out` as it was."""
    with ExitStack() as stack:
        if out is None:
            if isinstance(cluster.cluster, str) and cluster.cluster not in ("threads", "local"):
                raise InputError("a remote cluster needs --out, on storage that its workers share")
            out = f"{stack.enter_context(private_folder())}/{kind}"
        store = stack.enter_context(claim(absolute(out), kind))
        runner = stack.enter_context(lazy_cluster(cluster, device))
        space = Workspace(store, runner, device, on_progress)
        had_request = "request" in store.manifest
        try:
            yield space
        except InputError:
            if had_request or "request" not in store.manifest:
                for location in space.copies:
                    discard(location)
            raise
        except (OSError, RuntimeError, MemoryError) as error:
            if kind == "run" and (not store.complete or store.manifest.get("export_pending")):
                with suppress(OSError, StorageError), remote.hurried():
                    store.update(failure=str(error))
            raise
