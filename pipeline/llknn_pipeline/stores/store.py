"""What every kind of store shares: a manifest, arrays chunked by whole rows, block markers."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from llknn.errors import InputError
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.stores.chunks import METADATA, CheckedStore, RecordingStore, digest
from llknn_pipeline.stores.location import absolute, filesystem

FORMAT = 1
MARKERS = "markers"
_CHUNK_BYTES = 4 << 20
_TEXT_BYTES = 64

Rows = slice | np.ndarray


def rows_per_chunk(row_bytes: int) -> int:
    return max(1, _CHUNK_BYTES // max(1, row_bytes))


def fingerprint(value: Any) -> str:
    """A digest of anything that JSON can hold."""
    return digest(json.dumps(value, sort_keys=True).encode())


def _read_attributes(location: str) -> dict[str, Any] | None:
    files, path = filesystem(f"{location}/{METADATA}")
    try:
        return json.loads(files.cat_file(path)).get("attributes", {})
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, AttributeError) as error:
        raise DamagedStoreError(f"{location} is damaged: {METADATA} is not valid") from error


def write_group(location: str, attributes: dict[str, Any] | None = None) -> None:
    zarr.create_group(RecordingStore(location, anew=True), attributes=attributes)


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
        self.update(**fields, digests=self.digests, digest=fingerprint(self.digests), complete=True)

    def declare(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        dimensions: tuple[str, ...],
        chunk_rows: int,
    ) -> None:
        """Create an array or give it a new length. Its chunks are left as they are."""
        node = RecordingStore(f"{self.location}/{name}", anew=True)
        zarr.create_array(
            node,
            shape=shape,
            dtype=dtype,
            chunks=(chunk_rows, *(max(1, size) for size in shape[1:])),
            compressors=[Crc32cCodec()],
            dimension_names=dimensions,
        )
        self._record(name, node)

    def write(self, name: str, start: int, rows: np.ndarray) -> None:
        """Write whole chunks: from a chunk's first row to a chunk's or the array's last."""
        node = RecordingStore(f"{self.location}/{name}", anew=False)
        array = zarr.open_array(node, mode="r+", zarr_format=3)
        array.with_config({"write_empty_chunks": True})[start : start + len(rows)] = rows
        self._record(name, node)

    def put(self, name: str, values: np.ndarray, dimensions: tuple[str, ...]) -> None:
        """Create and write a whole array."""
        is_text = values.dtype.kind in "UOT"
        if is_text:
            values = values.astype(np.dtypes.StringDType())
        row_bytes = math.prod(values.shape[1:]) * (_TEXT_BYTES if is_text else values.itemsize)
        n_chunks = max(1, math.ceil(len(values) / rows_per_chunk(row_bytes)))
        chunk_rows = max(1, math.ceil(len(values) / n_chunks))
        self.declare(name, values.shape, str if is_text else values.dtype, dimensions, chunk_rows)
        self.write(name, 0, values)

    def has(self, name: str) -> bool:
        return f"{name}/{METADATA}" in self.digests

    def read(self, name: str, rows: Rows = slice(None)) -> np.ndarray:
        checked = CheckedStore(self.location, name, self.digests)
        array = zarr.open_array(checked, mode="r", zarr_format=3)
        values = array[rows] if isinstance(rows, slice) else array.oindex[rows]
        checked.raise_any_fault()
        return np.asarray(values)

    def put_json(self, name: str, content: dict[str, Any]) -> None:
        """Store `content` as a group's attributes, outside the manifest that all tasks read."""
        node = RecordingStore(f"{self.location}/{name}", anew=True)
        zarr.create_group(node, attributes=content)
        self._record(name, node)

    def read_json(self, name: str) -> dict[str, Any]:
        checked = CheckedStore(self.location, name, self.digests)
        return dict(zarr.open_group(checked, mode="r", zarr_format=3, use_consolidated=False).attrs)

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
        files, path = filesystem(f"{self.location}/{MARKERS}")
        found = (name.rsplit("/", 2) for name in files.find(path, maxdepth=2))
        return [block for _, block, name in found if name == METADATA and block != MARKERS]

    def damaged(self, digests: Iterable[tuple[str, str]]) -> list[str]:
        """The keys whose content is missing or differs from the digest."""
        files, path = filesystem(self.location)

        def is_whole(key: str, expected: str) -> bool:
            try:
                return digest(files.cat_file(f"{path}/{key}")) == expected
            except FileNotFoundError:
                return False

        return [key for key, expected in digests if not is_whole(key, expected)]

    def require_whole(self) -> None:
        if keys := self.damaged(self.digests.items()):
            raise DamagedStoreError(
                f"{self.location} is damaged: {keys[0]} is missing or changed; "
                "remove the store, and make it again"
            )

    def _record(self, name: str, node: RecordingStore) -> None:
        node.raise_any_fault()
        self.digests.update({f"{name}/{key}": value for key, value in node.digests.items()})
