"""One BLAS thread for every task, because the thread count changes the last bits of a product."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before the search below)
from threadpoolctl import OpenBLASController, ThreadpoolController

_libraries = ThreadpoolController().select(user_api="blas")
_lock = threading.Lock()
_running_calls = 0
_first_limit: Any = None


@contextmanager
def _taking_control() -> Iterator[None]:
    """threadpoolctl silently ignores every thread but the one that last took control."""
    with _lock:
        OpenBLASController.clear_controlling_thread(force=True)
        yield
        OpenBLASController.clear_controlling_thread()


def call_with_one_blas_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """The limit is process-wide, so the first call in sets it and the last one out lifts it."""
    global _running_calls, _first_limit
    with _taking_control():
        # Set on every call, since a BLAS built on OpenMP keeps a limit for each thread.
        limit = _libraries.limit(limits=1)
        if _running_calls == 0:
            _first_limit = limit
        _running_calls += 1
    try:
        return function(*arguments)
    finally:
        with _taking_control():
            _running_calls -= 1
            if _running_calls == 0:
                _first_limit.restore_original_limits()
