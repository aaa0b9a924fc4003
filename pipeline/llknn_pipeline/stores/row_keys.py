"""What makes a row the same row on another day: a digest of its id, and one of its values."""

from collections.abc import Iterable

import numpy as np

from llknn.training_set import row_digests, text_digests
from llknn_pipeline.form import Form
from llknn_pipeline.stores.dataset import Dataset

# Any odd number: it keeps an id's digest from cancelling that of the values.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def row_keys(ids: Iterable[object], value_digests: np.ndarray) -> np.ndarray:
    """(rows, 2). Without ids, a row's number stands for its id."""
    return np.column_stack([text_digests(ids), value_digests])


def id_part(keys: np.ndarray) -> np.ndarray:
    return keys[:, 0]


def whole_key(keys: np.ndarray) -> np.ndarray:
    """Id and values as one number."""
    return keys[:, 0] * _MIXER + keys[:, 1]


def keys_of_rows(
    dataset: Dataset, form: Form, rows: np.ndarray, feature_digests: np.ndarray | None = None
) -> np.ndarray:
    """The keys of stored rows, with their columns in the order of the model's `form`.

    An image is known by its file and a text by itself: a network's last bits vary.
    """
    if dataset.store.has("file_digests"):
        digests = dataset.store.read("file_digests", rows)
    elif feature_digests is None:
        parts = map(row_digests, dataset.blocks_like(form, rows))
        digests = np.concatenate([np.empty(0, np.uint64), *parts])
    else:
        digests = feature_digests
    return row_keys(dataset.ids(rows).tolist(), digests)
