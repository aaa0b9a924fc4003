"""An input file or folder, on disk or behind an fsspec URL."""

import errno
import os
import re
import shutil
import stat
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO

from fsspec.compression import compr
from fsspec.utils import infer_compression

from llknn.errors import InputError
from llknn_cluster import private_folder
from llknn_pipeline.errors import RunError
from llknn_pipeline.readers.names import is_bookkeeping, is_hidden
from llknn_pipeline.storage import files
from llknn_pipeline.storage.location import absolute, is_remote
from llknn_pipeline.storage.streams import open_for_reading

_COMPRESSIONS = ("gzip", "bz2", "xz")
_DOCUMENTS = r"(^|/)(readme|licen[cs]e|citation)[^/]*$|\.(md|pdf|names)$"
_VERSION_KEYS = ("size", "mtime", "ETag", "LastModified", "updated", "last_modified", "created")
# What the operating system says of a file. Its other errors are about the disk or the network.
_FAULTS_OF_A_FILE = (
    *(None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM),
    *(errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL),
)


@dataclass(frozen=True)
class Source:
    """`location` is absolute; `shown` is the user's spelling, for messages.

    With a `member`, it is that file within the zip archive at `location`.
    """

    location: str
    shown: str
    member: str | None = None

    @classmethod
    def at(cls, given: str) -> "Source":
        if isinstance(given, StandIn):
            return given.source
        return cls(absolute(given), os.fspath(given).rstrip("/") or "/")

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Source":
        return Source(f"{self.location}/{name}", f"{self.shown}/{name}")

    @property
    def name(self) -> str:
        return (self.member or self.location).rpartition("/")[2]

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
    def is_plain_file(self) -> bool:
        """Whether a library can open `location` by itself."""
        return not (is_remote(self.location) or self.compression or self.member)

    def unzipped(self) -> "Source":
        """The one file of data in a `.zip`, or else this source."""
        if self.suffix != ".zip" or self.member or self.is_folder():
            return self
        with self.open() as stream, zipfile.ZipFile(stream) as archive:
            paths = [p for p in archive.namelist() if not p.endswith("/") and not is_hidden(p)]
        data = [path for path in paths if not re.search(_DOCUMENTS, path, re.IGNORECASE)]
        if len(data) > 1 and all(path.endswith(".npy") for path in data):
            return self  # An npz file by another name.
        if len(data) != 1:
            raise InputError(
                f"{self} is an archive of {len(data)} files; unpack it, and give its content"
            )
        return Source(self.location, f"{self}, {data[0]!r}", data[0])

    @property
    def parent(self) -> "Source":
        return Source(self.location.rpartition("/")[0], self.shown.rpartition("/")[0] or ".")

    @cached_property
    def kind(self) -> str | None:
        return files.kind_of(self.location)

    def is_file(self) -> bool:
        return self.kind == "file"

    def is_folder(self) -> bool:
        return self.kind == "folder"

    def is_empty(self) -> bool:
        """A file of no more than a few blank lines, or a folder with no other data."""
        if self.is_folder():
            paths = (p for p in self.listing if not is_hidden(p) and not is_bookkeeping(p))
            return all(_is_blank(self / path) for path in paths)
        return _is_blank(self)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, decompressed."""
        with ExitStack() as opened:
            stream = opened.enter_context(open_for_reading(self.location))
            if self.member:
                archive = opened.enter_context(zipfile.ZipFile(stream))
                stream = opened.enter_context(archive.open(self.member))
            if self.compression:
                stream = opened.enter_context(compr[self.compression](stream, mode="r"))
            yield stream

    def head(self, n_bytes: int) -> bytes:
        with self.open() as stream:
            return stream.read(n_bytes)

    def content(self) -> bytes:
        """The whole file as it is stored, in one request."""
        content = files.read(self.location)
        if content is None:
            raise InputError(f"there is no file {self}")
        return content

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """A local path to the file, for libraries that take nothing else."""
        if self.is_plain_file:
            yield self.location
            return
        with private_folder() as folder:
            path = f"{folder}/{self.plain_name}"
            with self.open() as stream, open(path, "wb") as copy:
                shutil.copyfileobj(stream, copy)
            yield path

    @cached_property
    def listing(self) -> dict[str, str]:
        """Each file's path below this folder ("" for a file itself), and a mark of its version."""
        return self._versions()

    def require_unchanged(self) -> None:
        """Since `listing` was taken. Files that have joined a folder were not read, and may."""
        now = self._versions()
        for path, version in self.listing.items():
            if now.get(path) != version and not is_hidden(path):
                raise InputError(
                    f"{self / path if path else self} changed while it was read; run the command "
                    "again once it is written"
                )

    def _versions(self) -> dict[str, str]:
        if not is_remote(self.location):
            return dict(_local_versions(self.location, "", frozenset()))
        found = files.remote_files_below(self.location)
        return {
            path: " ".join(str(found[path][key]) for key in _VERSION_KEYS if key in found[path])
            for path in found
        }


class StandIn(str):
    """The name of a source that is no file. It passes through a command as a path does."""

    source: Source

    def __new__(cls, source: Source) -> "StandIn":
        name = super().__new__(cls, source.shown)
        name.source = source
        return name


def _is_blank(file: Source) -> bool:
    with suppress(InputError), blaming(file):  # One that cannot be read is reported when it is.
        return len(head := file.head(64)) < 64 and not head.strip()
    return False


def _local_versions(
    path: str, name: str, above: frozenset[tuple[int, int]]
) -> Iterator[tuple[str, str]]:
    """Unlike fsspec, follows links to folders: class folders are often links."""
    try:
        status = os.stat(path)
    except OSError as error:
        if error.errno not in _FAULTS_OF_A_FILE:
            raise
        yield name, "broken link"
        return
    folder = status.st_dev, status.st_ino
    if not stat.S_ISDIR(status.st_mode):
        yield name, f"{status.st_size} {status.st_mtime_ns}"
    elif folder not in above:
        for entry in os.listdir(path):
            inner = f"{name}/{entry}" if name else entry
            yield from _local_versions(f"{path}/{entry}", inner, above | {folder})


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Turn a library's failure on `source` into bad input; each has its own exception types.

    A failure of the storage stays what it is, even one that a library has wrapped in its own.
    """
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        link: BaseException | None = error
        while link is not None:
            is_of_the_disk = isinstance(link, OSError) and link.errno not in _FAULTS_OF_A_FILE
            if is_of_the_disk or isinstance(link, RunError):
                raise link from None
            link = link.__cause__ or link.__context__
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot read {source}: {cause}") from error
