"""Runners over a connected client."""

from collections.abc import Callable
from typing import Any

from distributed import Client, get_worker
from distributed.protocol.pickle import dumps

from llknn_cluster.graph import Graph, Step
from llknn_cluster.memory import usable, workers_that_fit
from llknn_cluster.networked.fitness import Requirements
from llknn_cluster.networked.inspection import inspect_workers
from llknn_cluster.networked.submission import Submission
from llknn_cluster.networked.upkeep import Upkeep
from llknn_cluster.networked.watch import Watch
from llknn_cluster.runner import ProcessMemory, Runner

# The driver, with the scientific libraries loaded, before any data.
_DRIVER_BYTES = 300 * 2**20


def _own_memory() -> ProcessMemory:
    worker = get_worker()
    return ProcessMemory(usable(worker.memory_manager.memory_limit), worker.state.nthreads)


class ClientRunner(Runner):
    shares_disk = False

    def __init__(self, client: Client, watch: Watch) -> None:
        self._client = client
        self._watch = watch
        self._requirements = Requirements()

    def check(self, *, probe: Callable[[], object], shared_bytes: int, task_bytes: int) -> None:
        self._requirements = Requirements(dumps(probe), shared_bytes, task_bytes)
        inspect_workers(self._client, self._watch, self._requirements)

    def memory(self) -> ProcessMemory:
        # As a step, which waits for the first worker, and sees the machine of one without a limit.
        found = [self.run({"memory": Step(_own_memory)}, "memory")]
        for worker in self._watch.workers().values():
            if worker.memory_limit:
                found.append(ProcessMemory(usable(worker.memory_limit), worker.threads))
        return ProcessMemory(min(found).usable_bytes, max(each.threads for each in found))

    def run(
        self, graph: Graph, result: str, *, on_done: Callable[[str], None] | None = None
    ) -> Any:
        submission = Submission(self._client, self._watch, self._requirements, on_done)
        try:
            return submission.run(graph, result)
        except (ImportError, AttributeError):
            # A worker that cannot unpickle its check cannot name itself.
            inspect_workers(self._client, self._watch, self._requirements)
            raise


class LocalRunner(ClientRunner):
    """Starts its processes on first use, when it is known how many fit in memory."""

    shares_disk = True

    def __init__(self, client: Client, watch: Watch, upkeep: Upkeep, workers: int | None) -> None:
        super().__init__(client, watch)
        self._upkeep = upkeep
        self._chosen = workers
        self._processes = workers_that_fit(workers)

    def check(self, *, probe: Callable[[], object], shared_bytes: int, task_bytes: int) -> None:
        self._processes = workers_that_fit(
            self._chosen,
            once_bytes=_DRIVER_BYTES,
            each_bytes=shared_bytes + task_bytes,
        )
        self._upkeep.resize(self._processes)
        super().check(probe=probe, shared_bytes=shared_bytes, task_bytes=task_bytes)

    def memory(self) -> ProcessMemory:
        return ProcessMemory((usable() - _DRIVER_BYTES) // self._processes, threads=1)

    def run(
        self, graph: Graph, result: str, *, on_done: Callable[[str], None] | None = None
    ) -> Any:
        self._upkeep.resize(self._processes)
        return super().run(graph, result, on_done=on_done)
