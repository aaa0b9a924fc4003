"""One writer a store, by a lock that a killed writer does not leave behind."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import filelock
import psutil

from llknn.errors import InputError
from llknn_pipeline.stores.location import filesystem, is_remote
from llknn_pipeline.stores.store import MARKERS

LOCK = f"{MARKERS}/lock"
_LEASE_SECONDS = 60
_RENEWAL_SECONDS = 10
# `is_locked` holds a local lock for an instant, which must not turn a writer away.
_PATIENCE_SECONDS = 0.5


def locked(location: str) -> AbstractContextManager[None]:
    return _leased(location) if is_remote(location) else _file_locked(location)


def is_locked(location: str) -> bool:
    if is_remote(location):
        return _lease_is_live(location)
    if not os.access(f"{location}/{LOCK}", os.W_OK):
        return False
    try:
        with filelock.FileLock(f"{location}/{LOCK}", timeout=0):
            return False
    except filelock.Timeout:
        return True


def _in_use(location: str) -> InputError:
    return InputError(f"another llknn process is writing {location}; wait for it, or stop it")


@contextmanager
def _file_locked(location: str) -> Iterator[None]:
    lock = filelock.FileLock(f"{location}/{LOCK}", timeout=_PATIENCE_SECONDS)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise _in_use(location) from None
    try:
        yield
    finally:
        lock.release()


def _lease_is_live(location: str) -> bool:
    files, path = filesystem(f"{location}/{LOCK}")
    try:
        lease = json.loads(files.cat_file(path))
    except (FileNotFoundError, ValueError):
        return False
    died_here = lease["host"] == socket.gethostname() and not psutil.pid_exists(lease["pid"])
    return not died_here and time.time() - lease["time"] < _LEASE_SECONDS


@contextmanager
def _leased(location: str) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps renewing a lease."""
    files, path = filesystem(f"{location}/{LOCK}")
    released = threading.Event()

    def write_lease(mode: str) -> None:
        lease = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        files.pipe_file(path, json.dumps(lease).encode(), mode=mode)

    def renew() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                write_lease("overwrite")

    if _lease_is_live(location):
        raise _in_use(location)
    try:
        write_lease("overwrite" if files.exists(path) else "create")
    except FileExistsError:
        raise _in_use(location) from None
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(OSError):
            files.rm_file(path)
