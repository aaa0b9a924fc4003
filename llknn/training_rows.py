"""A model's training rows, after preprocessing. Only this module knows how they are held."""

from collections.abc import Iterable, Iterator

import numpy as np

from llknn.devices.cpu import Device
from llknn.parallel import batches
from llknn.settings import CodingSettings
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.engine import dictionary_form, make_dictionary


class TrainingRows:
    """Rows of `width` values, known by their numbers from 0."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows
        self.width: int = rows.shape[1]

    def __len__(self) -> int:
        return len(self._rows)

    def gather(self, numbers: np.ndarray) -> np.ndarray:
        """The rows with these numbers, (len(numbers), width)."""
        return self._rows[numbers]

    def scan(self, rows_a_part: int) -> Iterator[np.ndarray]:
        """All rows, in order, in parts that must not be changed."""
        return iter(batches(self._rows, rows_a_part))

    def subset(self, numbers: np.ndarray) -> "TrainingRows":
        return TrainingRows(self.gather(numbers))

    def extended(self, parts: Iterable[np.ndarray]) -> "TrainingRows":
        return TrainingRows(np.concatenate([self._rows, *parts]))

    def dictionary(self, settings: CodingSettings, device: Device) -> Dictionary:
        """All rows at once, as the solvers over all rows need them."""
        return make_dictionary(self._rows, settings, device)

    def dictionary_key(self, settings: CodingSettings) -> tuple[object, ...]:
        """Equal for settings that can share a `dictionary`."""
        return dictionary_form(self._rows, settings)
