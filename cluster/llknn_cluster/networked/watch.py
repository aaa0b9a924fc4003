"""The driver's deadlines. Dask itself waits for ever for a scheduler or a worker."""

import asyncio
import concurrent.futures
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from distributed import Client

from llknn_cluster.errors import ClusterError, without_secrets
from llknn_cluster.networked.fitness import worker_label

POLL_SECONDS = 0.5

# A scheduler answers nothing while it takes in a graph, so a large one earns it more time.
_STEPS_TAKEN_IN_A_SECOND = 1000


@dataclass(frozen=True)
class WorkerStatus:
    """What the scheduler last heard from a worker."""

    name: object  # Dask allows any hashable value.
    threads: int
    memory_limit: int | None
    is_paused: bool
    is_executing: bool


# By address.
Workers = dict[str, WorkerStatus]


def _workers_of(identity: Any) -> Workers:
    """From the scheduler's answer to `identity`."""
    return {
        address: WorkerStatus(
            name=entry["name"],
            threads=entry["nthreads"],
            memory_limit=entry["memory_limit"],
            is_paused=entry["status"] == "paused",
            is_executing=bool(entry["metrics"].get("task_counts", {}).get("executing")),
        )
        for address, entry in identity["workers"].items()
    }


class AllWorkersLostError(Exception):
    """Every worker has gone, and the results that they held with them."""


async def awaited(call: Callable[[], Awaitable[Any]]) -> Any:
    """Any awaitable as a coroutine, made only once it is on the event loop."""
    return await call()


class Watch:
    """Asks the scheduler for its workers, and raises when a run can no longer advance."""

    def __init__(
        self,
        client: Client,
        scheduler_timeout: float,
        worker_timeout: float,
        upkeep: Callable[[Workers], None] | None = None,
    ) -> None:
        self.address = without_secrets(client.scheduler.address)
        self.scheduler_timeout = scheduler_timeout
        self._client = client
        self._worker_timeout = worker_timeout
        self._upkeep = upkeep
        self._intake_seconds = 0.0
        self._present: set[str] = set()
        self._polled_at = self._active_at = time.monotonic()

    def in_background(self, call: Callable[[], Awaitable[Any]]) -> concurrent.futures.Future[Any]:
        """Start a call on the client's event loop, where it cannot block the driver."""
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(awaited(call), loop.asyncio_loop)

    def lost_scheduler(self) -> ClusterError:
        return ClusterError(f"lost the connection to the scheduler at {self.address}")

    def workers(self) -> Workers:
        patience = self.scheduler_timeout + self._intake_seconds
        deadline = time.monotonic() + patience
        if self._client.status != "running":
            raise self.lost_scheduler()
        reply = self.in_background(lambda: self._client.scheduler.identity())
        try:
            while not concurrent.futures.wait([reply], POLL_SECONDS).done:
                if self._client.status != "running":
                    raise self.lost_scheduler()
                if time.monotonic() > deadline:
                    raise ClusterError(
                        f"the scheduler at {self.address} has not answered for {patience:.0f} s"
                    )
            if reply.exception():
                raise self.lost_scheduler() from reply.exception()
            return _workers_of(reply.result())
        finally:
            reply.cancel()

    def begin(self, steps: int) -> None:
        """Start the deadlines of a graph that has just been submitted."""
        self._intake_seconds = steps / _STEPS_TAKEN_IN_A_SECOND
        self._present = set()
        self.saw_progress()

    def saw_progress(self) -> None:
        self._active_at = time.monotonic()

    def poll(self) -> None:
        """Raise if a deadline has passed. Cheap enough to call for every finished step."""
        if time.monotonic() - self._polled_at < POLL_SECONDS:
            return
        workers = self.workers()
        if self._upkeep:
            self._upkeep(workers)
        self._polled_at = time.monotonic()
        before, self._present = self._present, set(workers)
        if before and before.isdisjoint(workers):
            raise AllWorkersLostError
        self._raise_if_stalled(workers)

    def _raise_if_stalled(self, workers: Workers) -> None:
        idle_seconds = self._polled_at - self._active_at
        paused = [address for address, worker in workers.items() if worker.is_paused]
        if not workers:
            if idle_seconds > self._worker_timeout:
                raise ClusterError(
                    f"the scheduler at {self.address} has had no workers for "
                    f"{self._worker_timeout:g} s: start some, or raise --timeout"
                )
        elif not paused or any(worker.is_executing for worker in workers.values()):
            self.saw_progress()
        elif idle_seconds > self.scheduler_timeout:
            raise ClusterError(
                f"{worker_label(workers[paused[0]].name, paused[0])} is paused for lack of "
                f"memory, and nothing has run for {self.scheduler_timeout:g} s: "
                "raise its memory limit, or restart it"
            )
