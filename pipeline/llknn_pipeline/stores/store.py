"""What every kind of store shares: a manifest, and checksummed arrays chunked by whole rows."""

import json
import math
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from cachetools import LRUCache, cached

from llknn.errors import InputError
from llknn_pipeline.chunking import rows_per_chunk
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.storage import files
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.arrays import METADATA, ChunkCodec, array_metadata, group_metadata
from llknn_pipeline.stores.digests import digest, fingerprint
from llknn_pipeline.stores.manifests import FORMAT, AnyManifest, Manifest, from_json

MARKERS = "markers"
_TEXT_BYTES = 64
_CHUNKS_A_PART = 8

Rows = slice | np.ndarray
Kind = TypeVar("Kind", bound=Manifest)


def read_attributes(location: str) -> dict | None:
    """Of the Zarr group at `location`, if there is one."""
    content = files.read(f"{location}/{METADATA}")
    try:
        return None if content is None else json.loads(content).get("attributes", {})
    except (ValueError, AttributeError) as error:
        raise DamagedStoreError(f"{location} is damaged: {METADATA} is not valid") from error


def _read_checked(location: str, key: str, expected: str | None) -> bytes:
    return read_range(location, key, None, None, expected)


def read_range(
    location: str, key: str, start: int | None, stop: int | None, expected: str | None
) -> bytes:
    """Bytes of a store's file, which must have the `expected` digest."""
    content = files.read(f"{location}/{key}", start, stop)
    if content is None or digest(content) != expected:
        fault = "is missing" if content is None else "fails its checksum"
        raise DamagedStoreError(f"{location} is damaged: {key} {fault}")
    return content


# Every task needs the same few descriptions of arrays, and a digest pins each one's content.
_read_metadata = lru_cache(maxsize=256)(_read_checked)
# Likewise, one block after another needs the same chunks of these nodes.
_SHARED_BY_BLOCKS = ("description/", "classes/", "test_classes/", "splits/", "labels/", "ids/")
_read_shared = cached(LRUCache(16 << 20, getsizeof=len), lock=threading.Lock())(_read_checked)


def write_group(location: str, attributes: Mapping[str, object] | None = None) -> None:
    files.write(f"{location}/{METADATA}", group_metadata(attributes))


def write_checked_group(location: str, content: msgspec.Struct, under: str | None = None) -> None:
    """Write `content` with its own checksum, as a group's attributes or `under` one of them."""
    plain = msgspec.to_builtins(content)
    plain["check"] = fingerprint(plain)
    write_group(location, {under: plain} if under else plain)


def read_manifest(location: str) -> AnyManifest | None:
    """The manifest of the store at `location`, or None where there is no store of ours."""
    stored = (read_attributes(absolute(location)) or {}).get("llknn")
    if stored is None:
        return None
    if stored.get("format", FORMAT) > FORMAT:
        raise InputError(
            f"{location} has format {stored['format']}, and this release reads up to "
            f"{FORMAT}; upgrade llknn"
        )
    if stored.pop("check", None) != fingerprint(stored):
        raise DamagedStoreError(f"{location} is damaged: {METADATA} fails its checksum")
    return from_json(stored)


def open_store(location: str, kind: type[Kind], *, complete: bool = True) -> "Store[Kind]":
    """The store at `location`, which must have a manifest of this `kind`; `Manifest` takes any."""
    location = absolute(location)
    manifest = read_manifest(location)
    if manifest is None:
        wanted = "store" if kind is Manifest else f"{kind.kind} store"
        raise InputError(f"there is no llknn {wanted} at {location}")
    if not isinstance(manifest, kind):
        raise InputError(f"{location} is a {manifest.kind} store, not a {kind.kind} store")
    if complete and not manifest.complete:
        raise InputError(f"{location} is unfinished; run the command that makes it again")
    return Store(location, manifest)


class Store(Generic[Kind]):
    """A handle on one store. It remembers the digests of what it wrote or verified."""

    def __init__(self, location: str, manifest: Kind) -> None:
        self.location = location
        self.manifest = manifest
        self.digests: dict[str, str] = dict(manifest.digests)
        self.serves_blocks = False  # Then it may give what an earlier task has read.

    @property
    def complete(self) -> bool:
        return self.manifest.complete

    def new_handle(self) -> "Store[Kind]":
        """One that has written nothing yet, for a block of its own."""
        return Store(self.location, self.manifest)

    def save_manifest(self) -> None:
        """Only a store's one owner may."""
        write_checked_group(self.location, self.manifest, under="llknn")

    def finish(self, digest: str | None = None) -> None:
        """Mark the store complete, with the digests of its arrays. This is its last write."""
        self.manifest.digest = digest or fingerprint(self.digests)
        self.manifest.digests, self.manifest.complete = dict(self.digests), True
        self.save_manifest()

    def declare(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        dimensions: tuple[str, ...],
        chunk_rows: int,
    ) -> None:
        """Describe an array. Its chunks are left as they are."""
        self.write_file(f"{name}/{METADATA}", array_metadata(shape, dtype, dimensions, chunk_rows))

    def write(
        self, name: str, start: int, rows: np.ndarray, codec: ChunkCodec | None = None
    ) -> None:
        """Write whole chunks: from a chunk's first row to a chunk's or the array's last.

        With a `codec`, the array need not be declared yet.
        """
        chunks = (codec or self._codec(name)).encode(start, rows)
        for _ in files.map_requests(
            self.location, lambda chunk: self.write_file(f"{name}/{chunk[0]}", chunk[1]), chunks
        ):
            pass

    def put(self, name: str, values: np.ndarray, dimensions: tuple[str, ...]) -> None:
        """Create and write a whole array."""
        if values.dtype.kind in "UO":
            values = values.astype(np.dtypes.StringDType())
        self.put_in_parts(name, lambda _: [values], values.shape, values.dtype, dimensions)

    def put_in_parts(
        self,
        name: str,
        scan: Callable[[int], Iterable[np.ndarray]],
        shape: tuple[int, ...],
        dtype: np.dtype,
        dimensions: tuple[str, ...],
    ) -> None:
        """Create an array from `scan(n)`, whose parts but the last have a multiple of n rows."""
        is_text = dtype.kind == "T"
        row_bytes = math.prod(shape[1:]) * (_TEXT_BYTES if is_text else dtype.itemsize)
        n_chunks = max(1, math.ceil(shape[0] / rows_per_chunk(row_bytes)))
        chunk_rows = max(1, math.ceil(shape[0] / n_chunks))
        metadata = array_metadata(shape, str if is_text else dtype, dimensions, chunk_rows)
        self.write_file(f"{name}/{METADATA}", metadata)
        codec, start = ChunkCodec(metadata), 0
        for part in scan(_CHUNKS_A_PART * chunk_rows):
            self.write(name, start, part, codec)
            start += len(part)

    def has(self, name: str) -> bool:
        return f"{name}/{METADATA}" in self.digests

    def read(self, name: str, rows: Rows = slice(None)) -> np.ndarray:
        """A run of rows, or those with ascending numbers. Each chunk must match its digest."""
        codec = self._codec(name)
        if isinstance(rows, slice) and (run := range(*rows.indices(codec.shape[0]))):
            chunk, first = divmod(run.start, codec.chunk_rows)
            if first == 0 and run.step == 1 and len(run) <= codec.chunk_rows:  # No need to count.
                content = self._read_file(f"{name}/{codec.key(chunk)}")
                return codec.decode(chunk, content)[: len(run)]
        wanted = np.arange(*rows.indices(codec.shape[0])) if isinstance(rows, slice) else rows
        chunk_of, within = np.divmod(wanted, codec.chunk_rows)
        starts = np.flatnonzero(np.diff(chunk_of, prepend=-1))
        keys = [f"{name}/{codec.key(chunk)}" for chunk in chunk_of[starts].tolist()]
        contents = files.map_requests(self.location, self._read_file, keys)
        values = np.empty((len(wanted), *codec.shape[1:]), codec.dtype)
        ends = [*starts[1:], len(wanted)]
        for start, end, content in zip(starts, ends, contents, strict=False):
            decoded = codec.decode(int(chunk_of[start]), content)
            part = decoded if end - start == len(decoded) else decoded[within[start:end]]
            if len(keys) == 1:
                return part
            values[start:end] = part
        return values

    def put_json(self, name: str, content: object) -> None:
        """Store `content` as a group's attributes, outside the manifest that all tasks read."""
        self.write_file(f"{name}/{METADATA}", group_metadata(msgspec.to_builtins(content)))

    def read_json(self, name: str) -> Any:
        return json.loads(self._read_file(f"{name}/{METADATA}"))["attributes"]

    def damaged(self, digests: Mapping[str, str] | None = None) -> list[str]:
        """The files that are missing or differ from their `digests`; by default, of all files."""

        def key_if_damaged(entry: tuple[str, str]) -> str | None:
            key, expected = entry
            content = files.read(f"{self.location}/{key}")
            return key if content is None or digest(content) != expected else None

        entries = (self.digests if digests is None else digests).items()
        return list(filter(None, files.map_requests(self.location, key_if_damaged, entries)))

    def require_whole(self) -> None:
        if keys := self.damaged():
            raise DamagedStoreError(
                f"{self.location} is damaged: {keys[0]} is missing or changed; "
                "remove the store, and make it again"
            )

    def _codec(self, name: str) -> ChunkCodec:
        key = f"{name}/{METADATA}"
        return ChunkCodec(_read_metadata(self.location, key, self.digests.get(key)))

    def _read_file(self, key: str) -> bytes:
        is_shared = self.serves_blocks and key.startswith(_SHARED_BY_BLOCKS)
        read = _read_shared if is_shared else _read_checked
        return read(self.location, key, self.digests.get(key))

    def write_file(self, key: str, content: Any) -> None:
        files.write(f"{self.location}/{key}", content)
        self.digests[key] = digest(content)
