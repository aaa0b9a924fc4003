"""One graph on a scheduler, submitted again for as long as lost workers leave it progress."""

import asyncio
import concurrent.futures
import operator
import pickle
import queue
import time
import uuid
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import dask.config
from dask.task_spec import Task, TaskRef
from dask.utils import funcname
from distributed import Client, Future, KilledWorker
from distributed.protocol.pickle import dumps

from llknn_cluster.errors import ClusterError
from llknn_cluster.graph import Graph, Step, needed_steps
from llknn_cluster.networked.fitness import Requirements, run_step, worker_label
from llknn_cluster.networked.watch import POLL_SECONDS, AllWorkersLostError, Watch

_ATTEMPTS_WITHOUT_PROGRESS = 3
_COPY_SECONDS = 2


class Submission:
    """Runs one graph. Finished results that are still needed outlive each attempt."""

    def __init__(
        self,
        client: Client,
        watch: Watch,
        requirements: Requirements,
        on_done: Callable[[str], None] | None,
    ) -> None:
        self._client = client
        self._watch = watch
        self._run_step = pickle.dumps(partial(run_step, requirements))
        self._on_done = on_done
        self._futures: dict[str, Future] = {}
        self._finished: set[str] = set()
        self._copies: dict[str, concurrent.futures.Future[Any]] = {}
        self._copied_at = time.monotonic()

    def run(self, graph: Graph, result: str) -> Any:
        failed_attempts = 0
        try:
            while failed_attempts < _ATTEMPTS_WITHOUT_PROGRESS:
                finished_before = len(self._finished)
                try:
                    return self._attempt(graph | self._copied_steps(), result)
                except KilledWorker as error:
                    worker = error.last_worker
                    _, step = cast(tuple, error.task)
                    loss = f"{worker_label(worker.name, worker.address)} died on step {step}"
                except AllWorkersLostError:
                    loss = "all of them went"
                    self._release(list(self._futures))
                made_progress = len(self._finished) > finished_before
                failed_attempts = 0 if made_progress else failed_attempts + 1
        finally:
            self._release(list(self._futures))
        raise ClusterError(
            f"workers keep dying before a step finishes (last, {loss}): "
            "give them more memory or a longer walltime, and see their logs"
        )

    def _attempt(self, graph: Graph, result: str) -> Any:
        reusable = {
            key
            for key, future in self._futures.items()
            if key in self._finished and future.status == "finished"
        }
        self._release([key for key in self._futures if key not in reusable])
        steps = needed_steps(graph, result, known=self._futures)
        # A result is held, for a later attempt, until its step and all that read it have ended.
        holds = Counter(held for key, step in steps.items() for held in {key, *step.needs})
        holds[result] += 1
        ended = self._submit(steps)
        for _ in steps:
            key = self._next_ended(ended)
            if self._futures[key].status in ("error", "cancelled"):
                self._value(key)  # Raises the step's exception.
            self._watch.saw_progress()
            if key not in self._finished:
                self._finished.add(key)
                if self._on_done:
                    self._on_done(key)
            touched = {key, *steps[key].needs}
            holds.subtract(touched)
            self._release([held for held in touched if not holds[held]])
        return self._value(result)

    def _submit(self, steps: Graph) -> queue.SimpleQueue[str]:
        """Submit `steps`, and return a queue that receives the key of each as it ends."""
        # Each attempt has new keys, as the scheduler would not run a known one again. Steps of
        # one function share a first part, which makes them a group: Dask holds back only the
        # tasks of a large group for workers that are yet to come.
        attempt = uuid.uuid4().hex
        keys = {key: future.key for key, future in self._futures.items()}
        keys |= {key: (f"{funcname(step.function)}-{attempt}", key) for key, step in steps.items()}
        entry = Task(None, pickle.loads, self._run_step)
        tasks = {
            keys[key]: Task(
                keys[key],
                operator.call,
                entry,
                dumps(step.function),
                *(TaskRef(keys[need]) for need in step.needs),
            )
            for key, step in steps.items()
        }
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TiB"}):
            futures = self._client.get(tasks, list(tasks), sync=False)
        self._futures.update(zip(steps, futures, strict=True))
        ended: queue.SimpleQueue[str] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(lambda done: ended.put(done.key[1]))
        self._watch.begin(len(steps))
        return ended

    def _next_ended(self, ended: queue.SimpleQueue[str]) -> str:
        while True:
            self._watch.poll()
            self._copy_held_results()
            try:
                return ended.get(timeout=POLL_SECONDS)
            except queue.Empty:
                pass

    def _copy_held_results(self) -> None:
        """Keep results on the driver too, as a walltime can end every worker at once."""
        if time.monotonic() - self._copied_at < _COPY_SECONDS:
            return
        self._copied_at = time.monotonic()
        for key in (self._finished & self._futures.keys()) - self._copies.keys():
            self._copies[key] = self._fetch(key)

    def _copied_steps(self) -> Graph:
        return {
            key: Step(partial(pickle.loads, dumps(copy.result())))
            for key, copy in self._copies.items()
            if copy.done() and not (copy.cancelled() or copy.exception())
        }

    def _fetch(self, key: str) -> concurrent.futures.Future[Any]:
        # Dask joins fetches into one request, so cancelling one would cancel the others.
        future = self._futures[key]
        return self._watch.in_background(lambda: asyncio.shield(future))

    def _value(self, key: str) -> Any:
        """The step's result or exception. A result lost with its worker is computed again."""
        future = self._futures[key]
        value = self._fetch(key)
        try:
            while not future.cancelled():
                if concurrent.futures.wait([value], POLL_SECONDS).done and not future.cancelled():
                    return value.result()
                self._watch.poll()
        finally:
            value.cancel()
        self._watch.workers()  # Raises if the cause is a lost scheduler.
        raise ClusterError(f"the scheduler at {self._watch.address} cancelled step {key}")

    def _release(self, keys: list[str]) -> None:
        for key in keys:
            if key in self._copies and self._copies[key].cancel():
                del self._copies[key]
            self._futures.pop(key).release()
