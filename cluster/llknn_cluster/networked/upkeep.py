"""Keeping a cluster that the driver started at its size."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import SpecCluster, Status

from llknn_cluster.errors import ClusterError, one_line
from llknn_cluster.networked.watch import Workers, awaited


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
        self._give_up_ended_groups(workers)
        # Dask forgets a job of one worker when that is lost, but starts none until awaited.
        if self._cluster.worker_spec.keys() - self._cluster.workers.keys():
            loop: Any = self._cluster.loop
            loop.add_callback(awaited, lambda: self._cluster)
        if not workers:
            self._wait(self._retry_refused_jobs)

    def _give_up_ended_groups(self, workers: Workers) -> None:
        """Replace each job of several workers that has lost one for good."""
        now = time.monotonic()
        names = {worker["name"] for worker in workers.values()}
        self._last_seen.update(dict.fromkeys(names - self._cluster.worker_spec.keys(), now))
        if gone := [name for name, seen in self._last_seen.items() if now - seen > self._grace]:
            for name in gone:
                del self._last_seen[name]
            self._wait(partial(self._cluster.scale_down, gone))
            if self._size is not None:
                self._cluster.scale(self._size)

    async def _retry_refused_jobs(self) -> None:
        for job in list(self._cluster.workers.values()):
            if job.status in (Status.created, Status.failed):
                await job

    def _wait(self, call: Callable[[], Awaitable[Any]]) -> None:
        try:
            self._cluster.sync(awaited, call, callback_timeout=self._timeout)
        except Exception as error:
            raise ClusterError(f"cannot start workers: {one_line(error)}") from error
