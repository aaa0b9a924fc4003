"""One BLAS thread for every task, because the thread count changes the last bits of a product."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the search below)
from threadpoolctl import ThreadpoolController

_libraries = ThreadpoolController().select(user_api="blas")
_lock = threading.Lock()
_limits = ExitStack()
_running = 0


def call_with_one_blas_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """The limit is process-wide, so the first call in sets it and the last one out lifts it."""
    global _running
    with _lock:
        # Set on every call, since a BLAS built on OpenMP keeps a limit for each thread.
        limit = _libraries.limit(limits=1)
        if _running == 0:
            _limits.enter_context(limit)
        _running += 1
    try:
        return function(*arguments)
    finally:
        with _lock:
            _running -= 1
            if _running == 0:
                _limits.close()
