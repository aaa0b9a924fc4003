"""Working ahead of a consumer, in bounded memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Pools(threading.local):
    """Each calling thread keeps its own, so that a nested call cannot wait for itself.

    They are kept, since reading cells would otherwise start a thread for every few requests.
    """

    def __init__(self) -> None:
        self.of_size = cache(ThreadPoolExecutor)


_pools = _Pools()


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """`map` on threads, which unlike an executor's own holds only a few results at once."""
    pool = _pools.of_size(n_threads)
    pending: deque[Future[Result]] = deque()

    def next_result() -> Result:
        wait([pending[0]])  # It stays pending if a signal ends the waiting.
        return pending.popleft().result()

    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > n_threads:
                yield next_result()
        while pending:
            yield next_result()
    finally:
        wait(pending)  # So that nothing is written after a failure.
