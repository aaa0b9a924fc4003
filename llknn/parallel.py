"""Spreading batches over threads, for `n_jobs`."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from llknn.errors import InputError

Result = TypeVar("Result")

# Like the built-in `map`. This is how tuning and the audit reach a cluster.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def thread_map(
    n_jobs: int | None, function: Callable[[Any], Result], items: Iterable
) -> list[Result]:
    """`function` of each item, in order."""
    items, n_threads = list(items), count_threads(n_jobs)
    if n_threads == 1 or len(items) < 2:
        return [function(item) for item in items]

    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))


def count_threads(n_jobs: int | None) -> int:
    """As in scikit-learn, None is one thread and -1 is all."""
    if n_jobs == 0:
        raise InputError("n_jobs must be a positive number of threads, or -1 for all, not 0")
    if n_jobs in (None, 1):
        return 1

    from joblib import effective_n_jobs

    return effective_n_jobs(n_jobs)


def batches(rows: np.ndarray, step: int) -> list[np.ndarray]:
    return [rows[start : start + step] for start in range(0, len(rows), step)]
