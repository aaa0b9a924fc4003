"""Zarr store wrappers that record a digest of each chunk written, and check it on reading.

Zarr alone reads a lost chunk as zeros, and its crc32c accepts a good chunk in the wrong place.
"""

from collections.abc import Mapping
from typing import Any

import xxhash
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.stores.location import is_remote

METADATA = "zarr.json"


def digest(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(content)


class _NodeStore(WrapperStore[Store]):
    """Holds back a chunk's failure until Zarr's call is over.

    Raised at once, it would leave the other chunks' transfers running behind the caller's back.
    """

    def __init__(self, location: str) -> None:
        super().__init__(
            FsspecStore.from_url(location) if is_remote(location) else LocalStore(location)
        )
        self._faults: list[Exception] = []

    def raise_any_fault(self) -> None:
        if self._faults:
            raise self._faults[0]

    def _fail(self, key: str, fault: Exception) -> None:
        if key == METADATA:
            raise fault
        self._faults.append(fault)


class RecordingStore(_NodeStore):
    """One node, for writing. Old chunks stay out of sight, so a damaged one is never merged in.

    With `anew` the old metadata is hidden too. Zarr then creates the node without erasing
    anything, which lets two attempts at one task write the same bytes side by side.
    """

    def __init__(self, location: str, *, anew: bool) -> None:
        super().__init__(location)
        self._anew = anew
        self.digests: dict[str, str] = {}

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if key != METADATA or self._anew:
            return None
        return await self._store.get(key, prototype, byte_range)

    async def exists(self, key: str) -> bool:
        return key == METADATA and not self._anew

    async def set(self, key: str, value: Buffer) -> None:
        try:
            await self._store.set(key, value)
        except OSError as error:
            self._fail(key, error)
        self.digests[key] = digest(value.as_numpy_array())


class CheckedStore(_NodeStore):
    """One array, for reading: every key must match its recorded digest."""

    def __init__(self, location: str, name: str, digests: Mapping[str, str]) -> None:
        super().__init__(f"{location}/{name}")
        self._location, self._name, self._digests = location, name, digests

    @property
    def read_only(self) -> bool:
        return True

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        path = f"{self._name}/{key}"
        value = await self._store.get(key, prototype)
        if value is None or digest(value.as_numpy_array()) != self._digests.get(path):
            fault = "is missing" if value is None else "fails its checksum"
            self._fail(key, DamagedStoreError(f"{self._location} is damaged: {path} {fault}"))
            return None
        return value
