"""What a command holds while it works: a locked store, and a cluster that opens on first use."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

from llknn.devices import DEVICES, open_device
from llknn.errors import InputError
from llknn.settings import spell
from llknn_cluster import ClusterOptions, ClusterUsageError, Graph, Runner, open_cluster
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.request import Location, Progress
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.memory import PROCESS_BYTES
from llknn_pipeline.stores.claim import claim
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.form import Form
from llknn_pipeline.stores.location import absolute, filesystem
from llknn_pipeline.stores.store import Store, fingerprint, read_manifest

_PACKAGES = ("llknn", "numpy", "scipy", "numba", "zarr", "dask")
# Each process keeps its own model and batches on the card, so one for each core would not fit.
_PROCESSES_A_GPU = 2


class LazyRunner(Runner):
    """Bad input and finished runs then cost no cluster, and wait for no queue."""

    def __init__(self, options: ClusterOptions, stack: ExitStack) -> None:
        self._options, self._stack = options, stack
        self.shares_disk = options.cluster in ("threads", "local")

    @cached_property
    def _runner(self) -> Runner:
        try:
            return self._stack.enter_context(open_cluster(self._options))
        except ClusterUsageError as error:  # Like other bad input, it must leave no store behind.
            raise InputError(str(error)) from None

    @property
    def description(self) -> str:
        return self._runner.description

    def check(self, **needs: Any) -> None:
        self._runner.check(**needs)

    def run(
        self, graph: Graph, result: str, *, on_done: Callable[[str], None] | None = None
    ) -> Any:
        return self._runner.run(graph, result, on_done=on_done)


@contextmanager
def lazy_cluster(options: ClusterOptions, device: str = "cpu") -> Iterator[Runner]:
    """Where tasks will run on this machine, their `device` must be usable now."""
    DEVICES.check("device", device)
    if options.cluster in ("threads", "local"):
        open_device(device)
    if (options.cluster, device, options.workers) == ("local", "cuda", None):
        options = replace(options, workers=_PROCESSES_A_GPU)
    with ExitStack() as stack:
        yield LazyRunner(options, stack)


def worker_fault(device: str, *locations: str) -> str | None:
    """The check that each worker runs before a job: see `Runner.check`."""
    for location in locations:
        if read_manifest(location) is None:
            raise FileNotFoundError(f"there is no store at {location}")
    try:
        open_device(device)
    except InputError as error:
        return f"cannot solve: {error}"
    return None


class Workspace:
    def __init__(
        self, store: Store, runner: Runner, device: str, on_progress: Progress | None
    ) -> None:
        self.store, self.runner, self.device = store, runner, device
        # A run may go on on another device, but keeps the blocks that it began with.
        self.first_device: str = store.manifest.get("device", device)
        self.on_progress: Progress = on_progress or (lambda *_: None)
        self.imported: list[str] = []  # The stores that this command added within its own.

    def read(
        self,
        source: Location,
        name: str,
        options: ReadOptions,
        *,
        labelled: bool,
        like: Form | None = None,
    ) -> Dataset:
        """A dataset store as it is, or any other data as a store `name` within this one."""
        target = f"{self.store.location}/{name}"
        if read_manifest(target) is None:
            self.imported.append(target)
        return ingest(
            os.fspath(source),
            target,
            options,
            labelled=labelled,
            like=like,
            runner=self.runner,
            on_progress=partial(self.on_progress, "read"),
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


def remove_store(location: str) -> None:
    files, path = filesystem(location)
    if files.exists(path):
        files.rm(path, recursive=True)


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
            out = f"{stack.enter_context(tempfile.TemporaryDirectory(prefix='llknn-'))}/{kind}"
        store = stack.enter_context(claim(absolute(out), kind))
        runner = stack.enter_context(lazy_cluster(cluster, device))
        space = Workspace(store, runner, device, on_progress)
        had_request = "request" in store.manifest
        try:
            yield space
        except InputError:
            if had_request or "request" not in store.manifest:
                for location in space.imported:
                    remove_store(location)
            raise
        except (OSError, RuntimeError, MemoryError) as error:
            if kind == "run" and not store.complete:
                with suppress(OSError):
                    store.update(failure=str(error))
            raise


def identify(dataset: Dataset) -> dict[str, Any]:
    """All that makes a dataset the same input."""
    return {
        "digest": dataset.digest,
        "form": fingerprint([dataset.form.to_json(), dataset.n_train]),
    }
