"""Zarr arrays, chunked by whole rows, to bytes and back.

Zarr only encodes and decodes here, in memory, and never sees the storage. Left to itself it reads
a lost chunk as zeros, and some of its versions and settings go round a store wrapper that checks.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.core.buffer import Buffer, cpu
from zarr.storage import MemoryStore

METADATA = "zarr.json"


def group_metadata(attributes: Mapping[str, object] | None = None) -> bytes:
    group = {"attributes": attributes or {}, "zarr_format": 3, "node_type": "group"}
    return json.dumps(group, indent=2).encode()


def array_metadata(
    shape: tuple[int, ...], dtype: Any, dimensions: tuple[str, ...], chunk_rows: int
) -> bytes:
    held: dict[str, Buffer] = {}
    zarr.create_array(
        MemoryStore(held),
        shape=shape,
        dtype=dtype,
        chunks=(chunk_rows, *(max(1, size) for size in shape[1:])),
        compressors=[Crc32cCodec()],
        dimension_names=dimensions,
        zarr_format=3,
    )
    return held[METADATA].to_bytes()


class ChunkCodec:
    """Encodes and decodes the chunks of one array. For one thread at a time."""

    def __init__(self, metadata: bytes) -> None:
        self._held: dict[str, Buffer] = {METADATA: cpu.Buffer.from_bytes(metadata)}
        array = zarr.open_array(MemoryStore(self._held), mode="r+", zarr_format=3)
        self._array = array.with_config({"write_empty_chunks": True, "order": "C"})
        self.shape, self.dtype, self.chunk_rows = array.shape, array.dtype, array.chunks[0]

    def key(self, chunk: int) -> str:
        return f"c/{chunk}" + "/0" * (len(self.shape) - 1)

    def encode(self, start: int, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """The keys and bytes of whole chunks, from the one that begins at row `start`."""
        for first in range(0, len(rows), self.chunk_rows):
            part = rows[first : first + self.chunk_rows]
            self._array[start + first : start + first + len(part)] = part
            key = self.key((start + first) // self.chunk_rows)
            yield key, self._held.pop(key).as_numpy_array()

    def decode(self, chunk: int, content: bytes) -> np.ndarray:
        self._held[self.key(chunk)] = cpu.Buffer.from_bytes(content)
        rows = self._array[chunk * self.chunk_rows : (chunk + 1) * self.chunk_rows]
        del self._held[self.key(chunk)]
        return np.asarray(rows)
