"""The rows' own texts, in chunks so small that showing a few of them reads little."""

from collections.abc import Callable, Iterable

import numpy as np

from llknn_pipeline.stores.store import Store

TEXTS = "texts"
_CHUNK_CHARACTERS = 1 << 18
_CHUNKS_A_PART = 8


def put_texts(
    store: Store, scan: Callable[[int], Iterable[np.ndarray]], n_rows: int, n_characters: int
) -> None:
    """From `scan(n)`, whose parts but the last have n rows."""
    chunk_rows = max(1, min(n_rows, _CHUNK_CHARACTERS * n_rows // max(1, n_characters)))
    store.declare(TEXTS, (n_rows,), str, ("row",), chunk_rows)
    start = 0
    for part in scan(_CHUNKS_A_PART * chunk_rows):
        store.write(TEXTS, start, part)
        start += len(part)
