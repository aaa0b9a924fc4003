"""Keeping a cluster that the driver started at its size."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import SpecCluster, Status

from llknn_cluster.errors import ClusterError, one_line
from llknn_cluster.networked.watch import Workers


class Upkeep:
    """Dask replaces no job that ends at its walltime, and only logs a refused submission."""

    def __init__(self, cluster: Any, timeout: float) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self._size: int | None = None
        self._last_seen: dict[object, float] = {}
        # Time for a nanny to restart its worker, before the whole job is given up.
        self._grace = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))

    def resize(self, size: int) -> None:
        if size == self._size:
            return
        self._size = size
        self._cluster.scale(size)
        if isinstance(self._cluster, SpecCluster):
            self._wait(lambda: self._cluster)

    def __call__(self, workers: Workers) -> None:
        if not isinstance(self._cluster, SpecCluster):
            return  # Kubernetes and the like replace workers themselves.
        now = time.monotonic()
        self._last_seen.update((worker["name"], now) for worker in workers.values())
        if gone := [name for name, seen in self._last_seen.items() if now - seen > self._grace]:
            for name in gone:
                del self._last_seen[name]
            self._wait(partial(self._cluster.scale_down, gone))
            if self._size is not None:
                self._cluster.scale(self._size)
        if not workers:
            self._wait(self._retry_refused_jobs)

    async def _retry_refused_jobs(self) -> None:
        for job in list(self._cluster.workers.values()):
            if job.status in (Status.created, Status.failed):
                await job

    def _wait(self, call: Callable[[], Awaitable[Any]]) -> None:
        async def awaited() -> None:
            await call()

        try:
            self._cluster.sync(awaited, callback_timeout=self._timeout)
        except Exception as error:
            raise ClusterError(f"cannot start workers: {one_line(error)}") from error
