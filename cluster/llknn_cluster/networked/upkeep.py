"""Keeping a cluster that the driver started at its size."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import SpecCluster, Status

from llknn_cluster.errors import ClusterError, one_line
from llknn_cluster.networked import slurm
from llknn_cluster.networked.watch import Workers, awaited

_MOST_FAILED_ROUNDS = 3


class Upkeep:
    """Dask replaces no job that ends at its walltime, and only logs a refused submission."""

    def __init__(self, cluster: Any, timeout: float) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self._size: int | None = None
        self._last_seen: dict[object, float] = {}
        # Time for a nanny to restart its worker, before the whole job is given up.
        self._grace_seconds = parse_timedelta(
            dask.config.get("distributed.deploy.lost-worker-timeout")
        )
        self._connected: set[str] = set()  # The jobs of which a worker has been seen.
        self._asked_queue_at = time.monotonic()
        self._failed_rounds = 0

    def resize(self, size: int) -> None:
        if size == self._size:
            return
        self._size = size
        self._cluster.scale(size)
        if isinstance(self._cluster, SpecCluster):
            self._wait(lambda: self._cluster)  # Awaiting a cluster starts its missing workers.

    def __call__(self, workers: Workers) -> None:
        """Replace what is missing, given the workers that the scheduler now has."""
        if not isinstance(self._cluster, SpecCluster):
            return  # Kubernetes and the like replace workers themselves.
        self._replace_jobs_missing_a_worker(workers)
        self._replace_jobs_that_never_connected(workers)
        # Dask forgets a job of one worker when that is lost, but starts none until awaited.
        if self._cluster.worker_spec.keys() - self._cluster.workers.keys():
            loop: Any = self._cluster.loop
            loop.add_callback(awaited, lambda: self._cluster)
        if not workers:
            self._wait(self._retry_refused_jobs)

    def _replace_jobs_missing_a_worker(self, workers: Workers) -> None:
        """Replace each job of several workers that has lost one for good."""
        now = time.monotonic()
        names = {worker.name for worker in workers.values()}
        # A job's only worker has the job's own name, and Dask itself notices its loss.
        members_of_jobs = names - self._cluster.worker_spec.keys()
        self._last_seen.update(dict.fromkeys(members_of_jobs, now))
        gone = [name for name, seen in self._last_seen.items() if now - seen > self._grace_seconds]
        if gone:
            for name in gone:
                del self._last_seen[name]
            self._replace(gone)

    def _replace_jobs_that_never_connected(self, workers: Workers) -> None:
        """To Dask, a Slurm job that died before it connected looks like one that is queued."""
        present = {str(worker.name) for worker in workers.values()}
        present |= {name.rpartition("-")[0] for name in present}  # A job's several processes.
        jobs = {
            job.job_id: name
            for name, job in list(self._cluster.workers.items())
            if getattr(job, "config_name", None) == "slurm" and job.job_id
        }
        self._connected.update(job_id for job_id, name in jobs.items() if str(name) in present)
        if workers:
            self._failed_rounds = 0
        unconnected = jobs.keys() - self._connected
        if not unconnected or time.monotonic() - self._asked_queue_at < self._grace_seconds:
            return
        self._asked_queue_at = time.monotonic()
        ended = slurm.ended_jobs(sorted(unconnected))
        failed = sorted(unconnected & ended.keys())
        if not failed:
            return
        # While some jobs still wait in the queue, the fault may be one node's.
        if len(failed) == len(jobs):
            self._failed_rounds += 1
        if self._failed_rounds >= _MOST_FAILED_ROUNDS:
            raise ClusterError(
                f"Slurm jobs keep ending before their workers connect (last, job {failed[-1]}: "
                f"{ended[failed[-1]]}): see their logs"
            )
        self._replace([jobs[job_id] for job_id in failed])

    def _replace(self, names: list[Any]) -> None:
        self._wait(partial(self._cluster.scale_down, names))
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
