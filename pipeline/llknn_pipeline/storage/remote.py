"""Requests to an object store. A brief outage is waited out, and a long one is a `StorageError`."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llknn.errors import InputError
from llknn_cluster.errors import one_line
from llknn_pipeline.errors import StorageError

DEADLINE_SECONDS = 60.0
# A transfer of known size also gets the time that it takes at this rate.
_SLOWEST_BYTES_A_SECOND = 1e6
# Once one request has given up, the tidying that follows must not wait as long again.
_HURRIED_SECONDS = 1.5
_HURRY_LASTS_SECONDS = 5
# These are the store's answers, and no failures of it.
_ANSWERS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)

_deadline_seconds = DEADLINE_SECONDS
_hurry_ends = 0.0


def set_deadline(seconds: float | None) -> None:
    """How long each request of this process is tried; None restores the default."""
    global _deadline_seconds, _hurry_ends
    _deadline_seconds, _hurry_ends = seconds or DEADLINE_SECONDS, 0.0


@contextmanager
def hurried() -> Iterator[None]:
    """For tidying after a failure or a signal: requests get one short try."""
    global _hurry_ends
    _hurry_ends = time.monotonic() + _HURRY_LASTS_SECONDS
    try:
        yield
    finally:
        _hurry_ends = 0.0


def open_filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False}
    if location.startswith(("s3://", "s3a://")):
        # botocore's own retries would sleep through the end of an outage. With concurrency,
        # s3fs asks for an object's size before each read.
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"retries": {"total_max_attempts": 1}} | configured
        options["max_concurrency"] = 1
    try:
        return fsspec.url_to_fs(location, **options)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot open {location}: {error}") from error


def request(
    location: str,
    method: str,
    *arguments: Any,
    n_bytes: int = 0,
    local_file: str | None = None,
    before_each_try: Callable[[], None] = lambda: None,
    **keywords: Any,
) -> Any:
    """Call one of fsspec's methods on `location`, again and again until the deadline.

    Name only methods that take a path literally and let errors through: `rm`, `mv` and `cat`
    expand patterns, and `exists`, `isdir` and `walk` take a failure for an absence.
    """
    global _hurry_ends
    import tenacity

    filesystem, path = open_filesystem(location)
    paths = [path] if local_file is None else [local_file, path]
    began = time.monotonic()
    allowed = _HURRIED_SECONDS if began < _hurry_ends else _deadline_seconds
    allowed += n_bytes / _SLOWEST_BYTES_A_SECOND

    def attempt(_allowed: float) -> Any:
        before_each_try()
        if filesystem.async_impl:  # Its calls can be cancelled.
            keywords["timeout"] = max(began + allowed - time.monotonic(), 0.1)
        return getattr(filesystem, method)(*paths, *arguments, **keywords)

    try:
        return _retrying()(attempt, allowed)
    except tenacity.RetryError as gave_up:
        _hurry_ends = time.monotonic() + _HURRY_LASTS_SECONDS
        last = gave_up.last_attempt.exception()
        cause = "no answer" if last is None or isinstance(last, TimeoutError) else one_line(last)
        raise StorageError(
            f"storage failed for {allowed:.0f} s at {location}: {cause}; the same command goes "
            "on once it is back"
        ) from last
    except (*_ANSWERS, StorageError):
        raise
    except Exception as error:
        raise StorageError(f"storage failed at {location}: {one_line(error)}") from error


@cache
def _retrying() -> Any:
    """For a function whose one argument is the seconds that it may be tried.

    One serves all requests. Each holds a `threading.local`, and in Python 3.11.7 a process freezes
    for good if it collects one of those while Dask's profiler is listing its threads.
    """
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=lambda state: tenacity.stop_before_delay(state.args[0])(state),
        wait=lambda state: tenacity.wait_random_exponential(0.1, min(2, state.args[0] / 10))(state),
    )


def _may_pass(error: BaseException) -> bool:
    """Whether asking again could help. Each client has its own types for a lost connection."""
    refusals = (PermissionError, ValueError, TypeError, NotImplementedError, StorageError)
    is_refusal = (
        isinstance(error, _ANSWERS + refusals)
        or getattr(error, "errno", None) == errno.EINVAL
        or any(word in type(error).__name__ for word in ("Credential", "Validation", "Profile"))
    )
    return isinstance(error, Exception) and not is_refusal
