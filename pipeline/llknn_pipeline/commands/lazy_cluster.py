"""A cluster that opens on first use, so that bad input and finished runs wait for no queue."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from llknn.devices import DEVICES, open_device
from llknn.errors import InputError
from llknn_cluster import (
    ClusterOptions,
    ClusterUsageError,
    Graph,
    ProcessMemory,
    Runner,
    open_cluster,
)
from llknn_pipeline.storage import remote
from llknn_pipeline.stores.store import read_manifest

# Each process keeps its own model and batches on the card, so one for each core would not fit.
_PROCESSES_A_GPU = 2


class LazyRunner(Runner):
    def __init__(self, options: ClusterOptions, stack: ExitStack) -> None:
        self._options, self._stack = options, stack
        self.shares_disk = options.cluster in ("threads", "local")

    @cached_property
    def _runner(self) -> Runner:
        try:
            return self._stack.enter_context(open_cluster(self._options))
        except ClusterUsageError as error:  # Like other bad input, it must leave no store behind.
            raise InputError(str(error)) from None

    def check(self, *, probe: Callable[[], object], shared_bytes: int, task_bytes: int) -> None:
        probe = partial(_probe_with_deadline, self._options.timeout, probe)
        self._runner.check(probe=probe, shared_bytes=shared_bytes, task_bytes=task_bytes)

    def memory(self) -> ProcessMemory:
        return self._runner.memory()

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


def _probe_with_deadline(seconds: float | None, probe: Callable[[], object]) -> object:
    """Every worker runs the probe before its first task, and so takes the driver's deadline."""
    remote.set_deadline(seconds)
    return probe()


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
