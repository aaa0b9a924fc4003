"""The ids of training rows: an array of whole numbers, or one of text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn.preprocessing.table_cells import as_text


def as_ids(given: Any, n_rows: int) -> np.ndarray:
    ids = np.asarray(given)
    if ids.shape != (n_rows,):
        raise InputError(f"ids must have the shape of y, {(n_rows,)}, not {ids.shape}")
    if ids.dtype.kind in "iu" and ids.max() <= np.iinfo(np.int64).max:
        return ids.astype(np.int64)
    return np.array(as_text(ids.tolist()), np.dtypes.StringDType())


def first_free_id(ids: np.ndarray) -> int:
    """Rows without ids are numbered after every number among the old ones."""
    if ids.dtype.kind == "i":
        return 1 + int(ids.max())
    return 1 + max((int(id) for id in ids.tolist() if re.fullmatch(r"\d{1,18}", id)), default=0)


def numbered_after(old: np.ndarray, n_rows: int) -> np.ndarray:
    return np.arange(n_rows) + max(len(old), first_free_id(old))


def joined_ids(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Numbers become text if any ids are."""
    is_text = any(part.dtype.kind == "T" for part in parts)
    return np.concatenate([part.astype("T") if is_text else part for part in parts or [np.r_[:0]]])
