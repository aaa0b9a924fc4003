"""What every kind of store shares: a manifest, arrays chunked by whole rows, block markers."""

import json
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from llknn.errors import InputError
from llknn_pipeline.chunking import rows_per_chunk
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.storage import files
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.arrays import METADATA, ChunkCodec, array_metadata, group_metadata

FORMAT = 2
MARKERS = "markers"
_TEXT_BYTES = 64

Rows = slice | np.ndarray


def digest(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def fingerprint(value: Any) -> str:
    """A digest of anything that JSON can hold."""
    return digest(json.dumps(value, sort_keys=True).encode())


def _read_attributes(location: str) -> dict[str, Any] | None:
    content = files.read(f"{location}/{METADATA}")
    try:
        return None if content is None else json.loads(content).get("attributes", {})
    except (ValueError, AttributeError) as error:
        raise DamagedStoreError(f"{location} is damaged: {METADATA} is not valid") from error


def _read_checked(location: str, key: str, expected: str | None) -> bytes:
    content = files.read(f"{location}/{key}")
    if content is None or digest(content) != expected:
        fault = "is missing" if content is None else "fails its checksum"
        raise DamagedStoreError(f"{location} is damaged: {key} {fault}")
    return content


# Every task needs the same few descriptions of arrays, and a digest pins each one's content.
_read_metadata = lru_cache(maxsize=256)(_read_checked)


def write_group(location: str, attributes: dict[str, Any] | None = None) -> None:
    files.write(f"{location}/{METADATA}", group_metadata(attributes))


def read_manifest(location: str) -> dict[str, Any] | None:
    """The manifest of the store at `location`, or None where there is no store of ours."""
    manifest = (_read_attributes(absolute(location)) or {}).get("llknn")
    if manifest is None:
        return None
    if manifest.get("format", FORMAT) > FORMAT:
        raise InputError(
            f"{location} has format {manifest['format']}, and this release reads up to "
            f"{FORMAT}; upgrade llknn"
        )
    if manifest.pop("check", None) != fingerprint(manifest):
        raise DamagedStoreError(f"{location} is damaged: {METADATA} fails its checksum")
    return manifest


class Store:
    """A handle on one store. It remembers the digests of what it wrote or verified."""

    def __init__(self, location: str, manifest: dict[str, Any]) -> None:
        self.location = location
        self.manifest = manifest
        self.digests: dict[str, str] = dict(manifest.get("digests", {}))

    @classmethod
    def new(cls, location: str, kind: str) -> "Store":
        """A handle on a store that is yet to be written."""
        return cls(location, {"kind": kind, "format": FORMAT, "complete": False})

    @classmethod
    def open(cls, location: str, kind: str | None = None, *, complete: bool = True) -> "Store":
        location = absolute(location)
        manifest = read_manifest(location)
        if manifest is None:
            raise InputError(f"there is no llknn {kind + ' ' if kind else ''}store at {location}")
        if kind not in (None, manifest["kind"]):
            raise InputError(f"{location} is a {manifest['kind']} store, not a {kind} store")
        if complete and not manifest["complete"]:
            raise InputError(f"{location} is unfinished; run the command that makes it again")
        return cls(location, manifest)

    @property
    def complete(self) -> bool:
        return self.manifest["complete"]

    def update(self, **fields: Any) -> None:
        """Add to the manifest. Only a store's one owner may."""
        self.manifest = self.manifest | fields
        write_group(self.location, {"llknn": self.manifest | {"check": fingerprint(self.manifest)}})

    def finish(self, **fields: Any) -> None:
        """Mark the store complete, with the digests of its arrays. This is its last write."""
        fields = {"digest": fingerprint(self.digests)} | fields
        self.update(**fields, digests=self.digests, complete=True)

    def declare(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        dimensions: tuple[str, ...],
        chunk_rows: int,
    ) -> None:
        """Describe an array. Its chunks are left as they are."""
        self._write_file(f"{name}/{METADATA}", array_metadata(shape, dtype, dimensions, chunk_rows))

    def write(
        self, name: str, start: int, rows: np.ndarray, codec: ChunkCodec | None = None
    ) -> None:
        """Write whole chunks: from a chunk's first row to a chunk's or the array's last.

        With a `codec`, the array need not be declared yet.
        """
        chunks = (codec or self._codec(name)).encode(start, rows)
        for _ in files.map_requests(
            self.location, lambda chunk: self._write_file(f"{name}/{chunk[0]}", chunk[1]), chunks
        ):
            pass

    def put(self, name: str, values: np.ndarray, dimensions: tuple[str, ...]) -> None:
        """Create and write a whole array."""
        is_text = values.dtype.kind in "UOT"
        if is_text:
            values = values.astype(np.dtypes.StringDType())
        row_bytes = math.prod(values.shape[1:]) * (_TEXT_BYTES if is_text else values.itemsize)
        n_chunks = max(1, math.ceil(len(values) / rows_per_chunk(row_bytes)))
        chunk_rows = max(1, math.ceil(len(values) / n_chunks))
        dtype = str if is_text else values.dtype
        metadata = array_metadata(values.shape, dtype, dimensions, chunk_rows)
        self._write_file(f"{name}/{METADATA}", metadata)
        self.write(name, 0, values, ChunkCodec(metadata))

    def has(self, name: str) -> bool:
        return f"{name}/{METADATA}" in self.digests

    def read(self, name: str, rows: Rows = slice(None)) -> np.ndarray:
        """A run of rows, or those with ascending numbers. Each chunk must match its digest."""
        codec = self._codec(name)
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

    def put_json(self, name: str, content: dict[str, Any]) -> None:
        """Store `content` as a group's attributes, outside the manifest that all tasks read."""
        self._write_file(f"{name}/{METADATA}", group_metadata(content))

    def read_json(self, name: str) -> dict[str, Any]:
        return json.loads(self._read_file(f"{name}/{METADATA}"))["attributes"]

    def seal(self, block: str, owner: str, summary: Any = None) -> None:
        """Mark a block done, after its chunks: all that this new handle wrote belongs to it."""
        inherited = self.manifest.get("digests", {})
        written = {key: value for key, value in self.digests.items() if key not in inherited}
        marker = {"owner": owner, "digests": written, "summary": summary}
        write_group(f"{self.location}/{MARKERS}/{block}", marker | {"check": fingerprint(marker)})

    def marker(
        self, block: str, owner: str | None, *, verify: bool = True
    ) -> dict[str, Any] | None:
        """A block's marker, or None if the block is missing, damaged or another owner's.

        The block's chunks become readable through this handle.
        """
        try:
            marker = _read_attributes(f"{self.location}/{MARKERS}/{block}") or {}
        except DamagedStoreError:
            return None
        if marker.pop("check", None) != fingerprint(marker) or owner not in (None, marker["owner"]):
            return None
        if verify and self.damaged(marker["digests"].items()):
            return None
        self.digests.update(marker["digests"])
        return marker

    def sealed_blocks(self) -> list[str]:
        """The blocks that have a marker, unverified."""
        paths = files.paths_below(f"{self.location}/{MARKERS}")
        return [block for block, _, name in (p.partition("/") for p in paths) if name == METADATA]

    def damaged(self, digests: Iterable[tuple[str, str]]) -> list[str]:
        """The keys whose content is missing or differs from the digest."""

        def key_if_damaged(entry: tuple[str, str]) -> str | None:
            key, expected = entry
            content = files.read(f"{self.location}/{key}")
            return key if content is None or digest(content) != expected else None

        return list(filter(None, files.map_requests(self.location, key_if_damaged, digests)))

    def require_whole(self) -> None:
        if keys := self.damaged(self.digests.items()):
            raise DamagedStoreError(
                f"{self.location} is damaged: {keys[0]} is missing or changed; "
                "remove the store, and make it again"
            )

    def _codec(self, name: str) -> ChunkCodec:
        key = f"{name}/{METADATA}"
        return ChunkCodec(_read_metadata(self.location, key, self.digests.get(key)))

    def _read_file(self, key: str) -> bytes:
        return _read_checked(self.location, key, self.digests.get(key))

    def _write_file(self, key: str, content: Any) -> None:
        files.write(f"{self.location}/{key}", content)
        self.digests[key] = digest(content)
