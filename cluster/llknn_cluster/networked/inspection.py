"""Asking the present workers whether they meet the requirements."""

import asyncio
import concurrent.futures
import pickle
import time
from functools import partial

from distributed import Client

from llknn_cluster.networked.fitness import Requirements, cannot_load, unfit
from llknn_cluster.networked.watch import POLL_SECONDS, Watch


def inspect_workers(client: Client, watch: Watch, requirements: Requirements) -> None:
    """Raise for the first unfit worker. One that leaves meanwhile is passed over."""
    workers = watch.workers()
    replies = {
        address: watch.in_background(
            partial(_ask, client, address, requirements, worker["memory_limit"], worker["nthreads"])
        )
        for address, worker in workers.items()
    }
    deadline = time.monotonic() + watch.scheduler_timeout
    try:
        for address, reply in replies.items():
            name = workers[address]["name"]
            while not concurrent.futures.wait([reply], POLL_SECONDS).done:
                if address not in watch.workers():
                    break
                if time.monotonic() > deadline:
                    waited = f"{watch.scheduler_timeout:g} s"
                    raise unfit(name, address, f"has not finished its check in {waited}")
            else:
                if fault := reply.result():
                    raise unfit(name, address, fault)
    finally:
        for reply in replies.values():
            reply.cancel()


async def _ask(
    client: Client, address: str, requirements: Requirements, memory_limit: int, threads: int
) -> str | None:
    names = {
        "loads": pickle.loads,
        "question": pickle.dumps(partial(requirements.fault, memory_limit, threads)),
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
