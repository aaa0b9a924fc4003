"""An input file or folder, on disk or behind an fsspec URL."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, Any

from fsspec.utils import infer_compression

from llknn.errors import InputError
from llknn_pipeline.stores.location import absolute, filesystem, is_remote

_COMPRESSIONS = ("gzip", "bz2", "xz")
_VERSION_KEYS = ("size", "mtime", "ETag", "LastModified", "updated", "last_modified", "created")


@dataclass(frozen=True)
class Source:
    """`location` is absolute; `shown` is the user's spelling, for messages."""

    location: str
    shown: str

    @classmethod
    def at(cls, given: str) -> "Source":
        return cls(absolute(given), os.fspath(given).rstrip("/") or "/")

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Source":
        return Source(f"{self.location}/{name}", f"{self.shown}/{name}")

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def compression(self) -> str | None:
        kind = infer_compression(self.name)
        return kind if kind in _COMPRESSIONS else None

    @property
    def plain_name(self) -> PurePosixPath:
        """The name without `.gz` and the like."""
        name = PurePosixPath(self.name)
        return name.with_suffix("") if self.compression else name

    @property
    def suffix(self) -> str:
        return self.plain_name.suffix.lower()

    @property
    def parent(self) -> "Source":
        return Source(self.location.rpartition("/")[0], self.shown.rpartition("/")[0] or ".")

    def is_file(self) -> bool:
        files, path = filesystem(self.location)
        return files.isfile(path)

    def is_folder(self) -> bool:
        files, path = filesystem(self.location)
        return files.isdir(path)

    def open(self) -> IO[bytes]:
        """The file's bytes, decompressed."""
        files, path = filesystem(self.location)
        return files.open(path, "rb", compression=self.compression)

    def head(self, n_bytes: int) -> bytes:
        with self.open() as stream:
            return stream.read(n_bytes)

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """A local path to the file, for libraries that take nothing else."""
        if not is_remote(self.location) and not self.compression:
            yield self.location
            return
        with tempfile.TemporaryDirectory() as folder, self.open() as stream:
            path = f"{folder}/{self.plain_name}"
            with open(path, "wb") as copy:
                copy.writelines(iter(lambda: stream.read(1 << 24), b""))
            yield path

    @cached_property
    def listing(self) -> dict[str, str]:
        """Each file's path below this folder ("" for a file itself), and a mark of its version."""
        files, path = filesystem(self.location)
        if is_remote(self.location):
            found = files.find(path, detail=True)
            return {name.removeprefix(path).lstrip("/"): _version(found[name]) for name in found}
        return dict(_local_versions(path, "", frozenset()))


def _version(info: dict[str, Any]) -> str:
    return " ".join(str(info[key]) for key in _VERSION_KEYS if key in info)


def _local_versions(path: str, name: str, above: frozenset[int]) -> Iterator[tuple[str, str]]:
    """Unlike fsspec, follows links to folders: class folders are often links."""
    if not os.path.exists(path):
        yield name, "broken link"
        return
    status = os.stat(path)
    if not os.path.isdir(path):
        yield name, f"{status.st_size} {status.st_mtime_ns}"
    elif status.st_ino not in above:
        for entry in os.listdir(path):
            inner = f"{name}/{entry}" if name else entry
            yield from _local_versions(f"{path}/{entry}", inner, above | {status.st_ino})


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Turn a library's failure on `source` into bad input; each has its own exception types."""
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot read {source}: {cause}") from error
