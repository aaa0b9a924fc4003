"""The driver's deadlines. Dask itself waits for ever for a scheduler or a worker."""

import asyncio
import concurrent.futures
import time
from collections.abc import Awaitable, Callable
from typing import Any

from distributed import Client

from llknn_cluster.errors import ClusterError, without_secrets
from llknn_cluster.networked.fitness import worker_label

POLL_SECONDS = 0.5

# Each worker's entry in the scheduler's identity, by address.
Workers = dict[str, dict[str, Any]]


class AllWorkersLostError(Exception):
    """Every worker has gone, and the results that they held with them."""


async def awaited(call: Callable[[], Awaitable[Any]]) -> Any:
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
        self._allowance = 0.0
        self._present: set[str] = set()
        self._polled_at = self._active_at = time.monotonic()

    def in_background(self, call: Callable[[], Awaitable[Any]]) -> concurrent.futures.Future[Any]:
        """Start a call on the client's event loop, where it cannot block the driver."""
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(awaited(call), loop.asyncio_loop)

    def lost_scheduler(self) -> ClusterError:
        return ClusterError(f"lost the connection to the scheduler at {self.address}")

    def workers(self) -> Workers:
        patience = self.scheduler_timeout + self._allowance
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
            return reply.result()["workers"]
        finally:
            reply.cancel()

    def begin(self, steps: int) -> None:
        # A scheduler answers nothing while it takes in a graph.
        self._allowance = steps / 1000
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
        stalled = self._polled_at - self._active_at
        paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
        if not workers:
            if stalled > self._worker_timeout:
                raise ClusterError(
                    f"the scheduler at {self.address} has had no workers for "
                    f"{self._worker_timeout:g} s: start some, or raise --timeout"
                )
        elif not paused or any(map(_is_executing, workers.values())):
            self.saw_progress()
        elif stalled > self.scheduler_timeout:
            raise ClusterError(
                f"{worker_label(workers[paused[0]]['name'], paused[0])} is paused for lack of "
                f"memory, and nothing has run for {self.scheduler_timeout:g} s: "
                "raise its memory limit, or restart it"
            )


def _is_executing(worker: dict[str, Any]) -> bool:
    return bool(worker["metrics"].get("task_counts", {}).get("executing"))
