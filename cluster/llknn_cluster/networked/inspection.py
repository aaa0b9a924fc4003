"""Asking the present workers whether they meet the requirements."""

import asyncio
import concurrent.futures
import pickle
import time
from functools import partial

from distributed import Client

from llknn_cluster.networked.fitness import Requirements, cannot_load, unfit
from llknn_cluster.networked.watch import POLL_SECONDS, Watch, WorkerStatus


def inspect_workers(client: Client, watch: Watch, requirements: Requirements) -> None:
    """Raise for the first unfit worker. One that leaves meanwhile is passed over."""
    workers = watch.workers()
    replies = {
        address: watch.in_background(partial(_ask, client, address, requirements, worker))
        for address, worker in workers.items()
    }
    deadline = time.monotonic() + watch.scheduler_timeout
    try:
        for address, reply in replies.items():
            if fault := _awaited_fault(watch, address, reply, deadline):
                raise unfit(workers[address].name, address, fault)
    finally:
        for reply in replies.values():
            reply.cancel()


def _awaited_fault(
    watch: Watch, address: str, reply: concurrent.futures.Future[str | None], deadline: float
) -> str | None:
    while not concurrent.futures.wait([reply], POLL_SECONDS).done:
        if address not in watch.workers():
            return None
        if time.monotonic() > deadline:
            return f"has not finished its check in {watch.scheduler_timeout:g} s"
    return reply.result()


async def _ask(
    client: Client, address: str, requirements: Requirements, worker: WorkerStatus
) -> str | None:
    # Only the standard library is named, so that a worker without llknn can still answer.
    names = {
        "loads": pickle.loads,
        "question": pickle.dumps(partial(requirements.fault, worker.memory_limit, worker.threads)),
    }
    try:
        # In a thread, so that a slow probe does not stop the worker's heartbeats.
        answers = await client.run(
            asyncio.to_thread, eval, "loads(question)()", names, workers=[address]
        )
    except OSError:
        return None  # It has left; should it return, its first step checks it.
    except Exception as error:
        return cannot_load(error)
    return answers[address]
