"""Whole files at an absolute location. Names are taken literally, and no failure is hidden."""

import errno
import os
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeVar

from llknn_pipeline.errors import StorageError
from llknn_pipeline.read_ahead import map_ahead
from llknn_pipeline.storage import remote
from llknn_pipeline.storage.location import is_remote

Item = TypeVar("Item")
Result = TypeVar("Result")

PARTIAL = ".partial"
_REQUESTS_AT_ONCE = 8
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)

# For each store that this process has locked, a call that raises once the lock is lost.
_guards: dict[str, Callable[[], None]] = {}


@contextmanager
def guarded(folder: str, require_lock: Callable[[], None]) -> Iterator[None]:
    """Call `require_lock` before each write or removal below `folder`."""
    _guards[folder] = require_lock
    try:
        yield
    finally:
        del _guards[folder]


def guard_of(location: str) -> Callable[[], None] | None:
    """The guard of the locked store that `location` lies strictly within."""
    held = list(_guards.items())
    return next((guard for folder, guard in held if location.startswith(f"{folder}/")), None)


def require_lock(location: str) -> None:
    if guard := guard_of(location):
        guard()


def kind_of(location: str) -> Literal["file", "folder"] | None:
    try:
        if is_remote(location):
            is_folder = remote.request(location, "info")["type"] == "directory"
        else:
            is_folder = stat.S_ISDIR(os.stat(location).st_mode)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise
    return "folder" if is_folder else "file"


def read(location: str, start: int | None = None, stop: int | None = None) -> bytes | None:
    """The file's content, or a range of it, or None where there is no such file."""
    n_bytes = None if start is None or stop is None else stop - start
    try:
        if is_remote(location):
            return remote.request(location, "cat_file", start=start, end=stop, n_bytes=n_bytes or 0)
        with open(location, "rb") as file:
            file.seek(start or 0)
            return file.read(n_bytes)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def write(location: str, content: Any, *, is_guarded: bool = True) -> None:
    """Replace the file all at once. `content` is bytes, or an array of them."""
    check = partial(require_lock, location) if is_guarded else lambda: None
    if is_remote(location):
        remote.request(
            location, "pipe_file", bytes(content), n_bytes=len(content), before_each_try=check
        )
        return
    check()
    os.makedirs(os.path.dirname(location), exist_ok=True)
    unfinished = f"{os.path.splitext(location)[0]}.{uuid.uuid4().hex}{PARTIAL}"
    try:
        with open(unfinished, "xb") as file:
            file.write(content)
        os.replace(unfinished, location)
    except BaseException:
        with suppress(OSError):
            os.remove(unfinished)
        raise


def copy(source: str, target: str) -> None:
    """Without moving the bytes where that is possible. No file is ever changed in place."""
    require_lock(target)
    if is_remote(source) and source.partition("://")[0] == target.partition("://")[0]:
        remote.request(source, "cp_file", remote.open_filesystem(target)[1])
        return
    if not (is_remote(source) or is_remote(target)):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with suppress(OSError):  # Such as another file system.
            if not (os.path.exists(target) and os.path.samefile(source, target)):
                os.link(source, target)
            return
    if (content := read(source)) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
    write(target, content)


def create(location: str, content: bytes) -> None:
    """A conditional write: of several processes that try, all but one get `FileExistsError`."""
    if is_remote(location):
        try:
            remote.request(location, "pipe_file", content, mode="create")
        except StorageError as error:
            # Not every server words a failed condition in the way that s3fs knows.
            if getattr(error.__cause__, "errno", None) == errno.EINVAL and kind_of(location):
                raise FileExistsError(location) from error
            raise
        return
    os.makedirs(os.path.dirname(location), exist_ok=True)
    with open(location, "xb") as file:
        file.write(content)


def remove(location: str, *, is_guarded: bool = True) -> None:
    """Remove one file, if it is there."""
    if is_guarded:
        require_lock(location)
    with suppress(FileNotFoundError):
        if is_remote(location):
            remote.request(location, "rm_file")
        else:
            os.remove(location)


def names_in(folder: str) -> list[str]:
    """The files and folders right within `folder`; none if that does not exist."""
    try:
        if not is_remote(folder):
            return sorted(os.listdir(folder))
        prefix = remote.open_filesystem(folder)[1].rstrip("/") + "/"
        paths = remote.request(folder, "ls", detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return []
    names = {path.removeprefix(prefix).strip("/") for path in paths if path.startswith(prefix)}
    return sorted(names - {""})


def remote_files_below(location: str) -> dict[str, dict[str, Any]]:
    """fsspec's description of each file, by its path below `location`; "" if that is a file."""
    filesystem, path = remote.open_filesystem(location)
    try:
        if {"s3", "gs"} & set(filesystem.protocol):  # Their `find` is one flat listing.
            found = remote.request(location, "find", detail=True)
        else:
            found = {entry["name"]: entry for entry in _walk(location)}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    # Consoles mark a folder by an empty object whose name ends in a slash.
    return {name.removeprefix(path).lstrip("/"): found[name] for name in found if name[-1] != "/"}


def _walk(location: str) -> Iterator[dict[str, Any]]:
    """Unlike fsspec's own, it does not pass over a folder that it fails to list."""
    entry = remote.request(location, "info")
    if entry["type"] != "directory":
        yield entry
        return
    for name in names_in(location):
        yield from _walk(f"{location}/{name}")


def paths_below(folder: str) -> list[str]:
    """Every file's path below `folder`. Links to folders are not followed."""
    if is_remote(folder):
        return list(remote_files_below(folder))

    def fail_unless_gone(error: OSError) -> None:
        if error.errno not in _ABSENT:
            raise error

    return [
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder, onerror=fail_unless_gone)
        for name in names
    ]


def map_requests(
    location: str, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map`, with several items under way at once if `location` is a round trip away."""
    if is_remote(location):
        return map_ahead(function, items, _REQUESTS_AT_ONCE)
    return map(function, items)
