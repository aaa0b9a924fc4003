"""A model's own numbers for its rows, by which its `labels` and `rows` are looked up."""

from dataclasses import replace

import numpy as np

from llknn.model import Model
from llknn.partitioned.layout import INPUT_ROW
from llknn.partitioned.model import PartitionedModel


def in_own_numbers(model: Model) -> Model:
    """The same model, but its codes and explanations do not go through `input_rows`."""
    if not isinstance(model, PartitionedModel):
        return model

    def keys(numbers: np.ndarray) -> np.ndarray:
        renumbered = model.keys(numbers).copy()
        renumbered[:, INPUT_ROW] = numbers
        return renumbered

    return replace(model, keys=keys)
