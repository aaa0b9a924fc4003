"""What a reader is asked, and what it hands back."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.stores.form import Form
from llknn_pipeline.stores.store import rows_per_chunk

Item = TypeVar("Item")
Result = TypeVar("Result")

ROLES = ("labels", "ids", "groups")
NONE = "none"
_CHUNKS_A_BLOCK = 4
_MAX_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class Request:
    """`labelled`: True if labels are required, None if wanted, False if merely welcome.

    `n_rows` is known where a second file holds the labels. Readers append to `notes`.
    """

    options: ReadOptions
    labelled: bool | None
    like: Form | None = None
    n_rows: int | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Block:
    """Consecutive rows, good and bad.

    `text` maps roles to one string a row. `place(row, column)` names a cell, or with None a
    row, for messages. `faults` maps rows to the message of what is wrong with them.
    """

    features: np.ndarray
    text: dict[str, list[str]]
    place: Callable[[int, int | None], str]
    faults: dict[int, str] = field(default_factory=dict)
    is_test: bool = False


@dataclass(frozen=True)
class Reading:
    form: Form
    blocks: Iterator[Block]


def rows_per_block(width: int) -> int:
    """Whole chunks of the store, which are then written with no copy."""
    return min(_CHUNKS_A_BLOCK * rows_per_chunk(4 * width), _MAX_BLOCK_ROWS)


def counted_from_zero(
    source: object, start: int, columns: tuple[str, ...] | None = None
) -> Callable[[int, int | None], str]:
    """`Block.place` for binary formats, whose rows have no line numbers."""

    def place(row: int, column: int | None) -> str:
        cell = "" if column is None else f", column {repr(columns[column]) if columns else column}"
        return f"{source}, row {start + row}{cell} (counting from 0)"

    return place


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """`map` on threads, which unlike an executor's own holds only a few results at once."""
    with ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
