"""A dataset's texts as a model keeps them, and as explanations, exports and reports show them."""

import numpy as np

from llknn.parallel import batches
from llknn_pipeline.stores.dataset import Dataset

# More than anyone reads as evidence. It bounds a model's size, and fits a spreadsheet's cell.
_MOST_CHARACTERS = 2000
_ROWS_A_READ = 4096


def shortened(text: str, n_characters: int = _MOST_CHARACTERS) -> str:
    return text if len(text) <= n_characters else text[: n_characters - 1] + "…"


def as_shown(texts: list[str]) -> np.ndarray:
    return np.array(list(map(shortened, texts)), np.dtypes.StringDType())


def shown_texts(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Of these ascending rows. They are empty where the dataset has features but no texts."""
    if not dataset.has_texts or not len(rows):
        return as_shown([""] * len(rows))
    parts = batches(rows, _ROWS_A_READ)
    return np.concatenate([as_shown(dataset.texts(part).tolist()) for part in parts])


def digests_of_texts(dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
    """They tell identical rows, as a text's features vary in their last bits between imports."""
    return dataset.store.read("file_digests", rows) if dataset.has_texts else None
