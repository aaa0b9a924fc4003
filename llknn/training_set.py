"""Labelled training rows that can be read again and again, a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xxhash

_BLOCK_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class TrainingSet:
    read: Callable[[np.ndarray], Iterable[np.ndarray]]  # Ascending row numbers to blocks of rows.
    rows: np.ndarray  # The row numbers that belong to this set, ascending.
    labels: np.ndarray  # Their class indices.
    width: int
    n_classes: int

    @classmethod
    def of_array(cls, features: np.ndarray, labels: np.ndarray, n_classes: int) -> "TrainingSet":
        read = partial(_read_array, features)
        return cls(read, np.arange(len(features)), labels, features.shape[1], n_classes)

    def __len__(self) -> int:
        return len(self.rows)

    def blocks(self) -> Iterable[np.ndarray]:
        return self.read(self.rows)

    def load(self) -> np.ndarray:
        return np.concatenate(list(self.blocks()))

    def subset(self, positions: np.ndarray) -> "TrainingSet":
        """The rows at these ascending positions."""
        return replace(self, rows=self.rows[positions], labels=self.labels[positions])


def row_digests(features: np.ndarray) -> np.ndarray:
    """One number a row, equal for rows that are equal in float32."""
    with np.errstate(over="ignore"):
        rows = np.add(features, 0, dtype=np.float32, order="C")  # Adding 0 turns -0 into 0.
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, len(rows))


def _read_array(features: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _BLOCK_ELEMENTS // features.shape[1])
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        is_run = part[-1] - part[0] == len(part) - 1
        yield features[part[0] : part[-1] + 1] if is_run else features[part]
