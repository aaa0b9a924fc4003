"""The arrays of a partitioned model. A part's array is one chunk, which is read by ranges."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from llknn.partitioned.cached_rows import CachedRows
from llknn.partitioned.layout import LABEL, N_KEYS, Layout
from llknn.search.cells import Cells
from llknn.training_rows import TrainingRows
from llknn_pipeline.storage import files
from llknn_pipeline.stores.digests import digest
from llknn_pipeline.stores.store import Store, read_range, write_group

# The columns of the array `extents`.
PART, CELL, SIZE, ROWS_DIGEST, KEYS_DIGEST = range(5)


class Cache(NamedTuple):
    n_bytes: int
    threads: int  # That share it.


def write_part(
    store: Store,
    part: int,
    rows: np.ndarray,
    keys: np.ndarray,
    cells: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """Returns its rows of `extents`."""
    write_group(f"{store.location}/parts/{part}")
    digests = []
    for name, values, axis in (("rows", rows, "dimension"), ("keys", keys, "key")):
        store.declare(
            f"parts/{part}/{name}", values.shape, values.dtype, ("row", axis), len(values)
        )
        store.write(f"parts/{part}/{name}", 0, values)
        own = [int(digest(extent), 16) for extent in np.split(values, np.cumsum(sizes)[:-1])]
        digests.append(np.array(own, np.uint64).view(np.int64))
    return np.column_stack([np.full(len(cells), part), cells, sizes, *digests])


class Parts:
    """Reads them. Stored labels keep their numbers when classes are added, so they are mapped."""

    def __init__(self, store: Store) -> None:
        self._store, self.extents = store, store.read("extents")
        self.class_sizes, self.label_classes = (
            store.read("class_sizes"),
            store.read("label_classes"),
        )
        self.layout = Layout(store.read("centres"), *self.extents.T[[PART, CELL, SIZE]])

    def rows(self, extents: Sequence[int]) -> Iterator[np.ndarray]:
        return self._read(extents, "rows", "<f4", self.layout.centres.shape[1], ROWS_DIGEST)

    def keys(self, extents: Sequence[int]) -> Iterator[np.ndarray]:
        return map(self._with_classes, self._read(extents, "keys", "<i8", N_KEYS, KEYS_DIGEST))

    def through(self, cache: Cache) -> CachedRows:
        return CachedRows(self.layout, self, len(self.class_sizes), *cache)

    def all_rows(self) -> TrainingRows:
        layout = self.layout
        rows = self._whole("rows", np.empty((layout.starts[-1], layout.centres.shape[1]), "f4"))
        cell_of_row = np.repeat(layout.cells.astype(np.int32), layout.sizes)
        return TrainingRows(rows, Cells(layout.centres, cell_of_row))

    @cached_property
    def all_keys(self) -> np.ndarray:
        whole = np.empty((self.layout.starts[-1], N_KEYS), np.int64)
        return self._whole("keys", whole, self._with_classes)

    def _whole(self, name: str, whole: np.ndarray, mend: Callable = np.asarray) -> np.ndarray:
        for part, start in enumerate(self.layout.part_starts[:-1]):
            values = self._store.read(f"parts/{part}/{name}")
            whole[start : start + len(values)] = mend(values)
        return whole

    def _with_classes(self, keys: np.ndarray) -> np.ndarray:
        keys = keys.copy()
        keys[:, LABEL] = self.label_classes[keys[:, LABEL]]
        return keys

    def _read(
        self, extents: Sequence[int], name: str, dtype: str, width: int, digest_column: int
    ) -> Iterator[np.ndarray]:
        layout, location = self.layout, self._store.location
        row_bytes = width * np.dtype(dtype).itemsize

        def read_one(extent: int) -> np.ndarray:
            part, expected = self.extents[extent, [PART, digest_column]].view(np.uint64).tolist()
            start, stop = (
                layout.starts[extent : extent + 2] - layout.part_starts[part]
            ) * row_bytes
            key = f"parts/{part}/{name}/c/0/0"
            content = read_range(location, key, int(start), int(stop), f"{expected:016x}")
            return np.frombuffer(content, dtype).reshape(-1, width)

        return files.map_requests(location, read_one, extents)
