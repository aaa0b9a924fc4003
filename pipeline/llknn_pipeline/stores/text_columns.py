"""Collecting a column of text, without holding a Python string for each row."""

import pickle
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

_HELD_BYTES = 16 << 20


class RepeatedText:
    """Few distinct values, such as labels."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._parts = [np.empty(0, np.int32)]

    def extend(self, values: Sequence[str]) -> None:
        for value in dict.fromkeys(values):
            self._numbers.setdefault(value, len(self._numbers))
        self._parts.append(np.fromiter(map(self._numbers.get, values), np.int32, len(values)))

    def collected(self) -> tuple[list[str], np.ndarray]:
        """Some names, and each row's index into them. Names that look the same are made equal."""
        forms: dict[str, list[str]] = {}
        for name in self._numbers:
            forms.setdefault(unicodedata.normalize("NFC", name), []).append(name)
        # Of two forms of one text, the composed one is kept.
        merged = {each: one for one, found in forms.items() if len(found) > 1 for each in found}
        return [merged.get(name, name) for name in self._numbers], np.concatenate(self._parts)


class SpooledText:
    """Any values, such as ids. Many wait in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._n_parts = 0

    def extend(self, values: Sequence[str]) -> None:
        pickle.dump(list(values), self._file)
        self._n_parts += 1

    def scan(self, rows_a_part: int) -> Iterator[np.ndarray]:
        """Once only."""
        with self._file as file:
            file.seek(0)
            values = chain.from_iterable(pickle.load(file) for _ in range(self._n_parts))
            while part := list(islice(values, rows_a_part)):
                yield np.array(part, np.dtypes.StringDType())
