"""The rows' own texts, in chunks so small that showing a few of them reads little."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from llknn.parallel import batches
from llknn_pipeline.stores.store import Store

TEXTS = "texts"
_CHUNK_CHARACTERS = 1 << 18
_CHUNKS_A_PART = 8


def put_texts(
    store: Store,
    scan: Callable[[int], Iterable[np.ndarray]],
    n_rows: int,
    n_characters: int,
    name: str = TEXTS,
    dimension: str = "row",
) -> None:
    """From `scan(n)`, whose parts but the last have n rows."""
    chunk_rows = max(1, min(n_rows, _CHUNK_CHARACTERS * n_rows // max(1, n_characters)))
    store.declare(name, (n_rows,), str, (dimension,), chunk_rows)
    start = 0
    for part in scan(_CHUNKS_A_PART * chunk_rows):
        store.write(name, start, part)
        start += len(part)


def put_held_texts(
    store: Store, texts: np.ndarray, name: str = TEXTS, dimension: str = "row"
) -> None:
    n_characters = int(np.strings.str_len(texts).sum())
    put_texts(store, partial(batches, texts), len(texts), n_characters, name, dimension)
