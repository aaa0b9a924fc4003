"""Where a store lives: a path or an fsspec URL, always kept as a string."""

import os
from urllib.parse import urlsplit

import fsspec

from llknn.errors import InputError


def is_remote(location: str) -> bool:
    return "://" in location


def absolute(location: str | os.PathLike[str]) -> str:
    """The form that means the same place on a worker in another directory.

    Locations are stored and logged, so one that carries a secret is refused.
    """
    text = os.fspath(location).removeprefix("file://")
    if not text.strip():
        raise InputError("a path is empty; is a shell variable unset?")
    if not is_remote(text):
        return os.path.abspath(os.path.expanduser(text))
    url = urlsplit(text.rsplit("::", 1)[-1])
    if url.password is not None or url.query or ":" in url.path.rpartition("@")[0]:
        raise InputError(
            f"a {url.scheme}:// URL holds a password or a query; give credentials through "
            "the environment or fsspec's configuration, on the workers too"
        )
    return text.rstrip("/")


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of an absolute location, and the path within it."""
    if not is_remote(location):
        return fsspec.filesystem("file"), location
    try:
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot open {location}: {error}") from error


def exists(location: str) -> bool:
    files, path = filesystem(location)
    return files.exists(path)
