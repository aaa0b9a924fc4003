"""Markers, by which tasks that share a store record their finished blocks."""

from typing import Any, TypeVar

import msgspec

from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.storage import files
from llknn_pipeline.stores.arrays import METADATA
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.store import MARKERS, Store, read_attributes, write_checked_group

Summary = TypeVar("Summary")


class Marker(msgspec.Struct):
    owner: str  # Tells what the block was made for, so that another job's does not count.
    digests: dict[str, str]  # Of the block's files.
    summary: Any  # What its task hands on, as JSON.

    def summary_as(self, kind: type[Summary]) -> Summary:
        return msgspec.convert(self.summary, kind)


def seal(store: Store, block: str, owner: str, summary: object = None) -> None:
    """Mark a block done, after its chunks: all that this new handle wrote belongs to it."""
    inherited = store.manifest.digests
    written = {key: value for key, value in store.digests.items() if key not in inherited}
    write_checked_group(f"{store.location}/{MARKERS}/{block}", Marker(owner, written, summary))


def find_marker(
    store: Store, block: str, owner: str | None, *, verify: bool = True
) -> Marker | None:
    """A block's marker, or None if the block is missing, damaged or another owner's.

    The block's chunks become readable through this handle.
    """
    try:
        stored = read_attributes(f"{store.location}/{MARKERS}/{block}") or {}
    except DamagedStoreError:
        return None
    if stored.pop("check", None) != fingerprint(stored):
        return None
    marker = msgspec.convert(stored, Marker)
    if owner not in (None, marker.owner) or (verify and store.damaged(marker.digests)):
        return None
    store.digests.update(marker.digests)
    return marker


def sealed_blocks(location: str) -> list[str]:
    """The blocks of the store at `location` that have a marker, unverified."""
    parts = (path.partition("/") for path in files.paths_below(f"{location}/{MARKERS}"))
    return [block for block, _, name in parts if name == METADATA]
