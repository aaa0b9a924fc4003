"""Arrays that the tasks of one command hand to each other, through the store that they work on.

A task writes one file of *pieces*, and later tasks each read the pieces that they need. The files
are removed once the store is complete.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, TypeVar

import msgspec
import numpy as np
import safetensors.numpy

from llknn.search.cells import Lists
from llknn_pipeline.storage import files
from llknn_pipeline.stores.claim import remove_own_files
from llknn_pipeline.stores.digests import digest
from llknn_pipeline.stores.manifests import Manifest
from llknn_pipeline.stores.markers import find_marker, seal
from llknn_pipeline.stores.store import MARKERS, Store, read_range

SHUFFLE = "shuffle"
Arrays = TypeVar("Arrays")  # A `NamedTuple` of arrays. A field that may be None has that default.


class Piece(msgspec.Struct, array_like=True, frozen=True):
    task: str
    start: int
    stop: int
    digest: str
    n_rows: int  # Of its first array.


@dataclass(frozen=True)
class Written:
    pieces: list[Piece]
    digests: dict[str, str]  # Of the task's other files, which stay in the store.


@dataclass(frozen=True)
class Shuffle:
    location: str
    owner: str  # Tells what the work is for, so that another job's does not count.

    def once(self, task: str, work: Callable[[Store], Iterable[Any]]) -> Written:
        """Store what `work` yields, a piece each, unless that is there already, and whole.

        It yields tuples or mappings of arrays, and may write to the store that it is given.
        """
        store, marker = Store(self.location, Manifest()), f"{SHUFFLE}-{task}"
        if found := find_marker(store, marker, self.owner):
            pieces = found.summary_as(list[Piece])
        else:
            content, pieces = bytearray(), []
            for each in work(store):
                fields = each if isinstance(each, Mapping) else each._asdict()
                arrays = {k: np.ascontiguousarray(v) for k, v in fields.items() if v is not None}
                start, encoded = len(content), safetensors.numpy.save(arrays)
                content += encoded
                n_rows = len(next(iter(arrays.values()), ()))
                pieces.append(Piece(task, start, len(content), digest(encoded), n_rows))
            store.write_file(_key(task), content)
            seal(store, marker, self.owner, pieces)
        del store.digests[_key(task)]
        return Written(pieces, store.digests)

    def read(self, pieces: Iterable[Piece], kind: Callable[..., Arrays]) -> Iterator[Arrays]:
        def read_one(piece: Piece) -> Arrays:
            content = read_range(
                self.location, _key(piece.task), piece.start, piece.stop, piece.digest
            )
            return kind(**safetensors.numpy.load(content))

        return files.map_requests(self.location, read_one, pieces)

    def read_joined(self, pieces: Iterable[Piece], kind: Callable[..., Arrays]) -> Arrays:
        """The pieces' rows, one after another."""
        fields = zip(*self.read(pieces, kind), strict=True)
        return kind(*(None if parts[0] is None else np.concatenate(parts) for parts in fields))


def _key(task: str) -> str:
    return f"{SHUFFLE}/{task}/c/0"


def remove_shuffle(location: str) -> None:
    if files.kind_of(f"{location}/{SHUFFLE}"):
        # The markers first, so that an interrupted removal is noticed and finished.
        for prefix in (f"{MARKERS}/{SHUFFLE}-", f"{SHUFFLE}/"):
            remove_own_files(location, methodcaller("startswith", prefix))


def plan_buckets(written: Sequence[Written], most_rows: int) -> list[list[Piece]]:
    """Each of `written` has a piece for each group. A bucket takes consecutive groups.

    Only a group that is too large for any bucket is divided.
    """
    buckets: list[list[Piece]] = []
    room = 0
    for group in zip(*(each.pieces for each in written), strict=True):
        if sum(piece.n_rows for piece in group) > room:
            room = 0
        for piece in filter(lambda piece: piece.n_rows, group):
            if piece.n_rows > room:
                buckets.append([])
                room = most_rows
            buckets[-1].append(piece)
            room -= piece.n_rows
    return buckets


def in_groups(cells: np.ndarray, n_cells: int, n_groups: int) -> list[np.ndarray]:
    """The positions in `cells`, for each of `n_groups` equal runs of cells."""
    positions, starts = Lists.of(cells * n_groups // n_cells, n_groups)
    return np.split(positions, starts[1:-1])
