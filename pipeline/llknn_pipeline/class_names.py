"""Class names as users spell them: their order, and which spellings mean one class."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np


def sort_classes(names: set[str]) -> list[str]:
    """The order that `numpy.unique` gives the same labels in Python, so that ties fall alike."""
    try:
        return sorted(names, key=lambda name: (float(name), name))
    except ValueError:
        return sorted(names)


def match_classes(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """For each name its index in `known`, or -1.

    A number also matches its one other spelling there: `1` matches `1.0` or `+1`, and `7`
    matches `007`, whose zeros a spreadsheet drops.
    """
    index = {name: number for number, name in enumerate(known)}
    by_value: dict[object, int] = {}
    for number, name in enumerate(known):
        by_value[class_value(name)] = -1 if class_value(name) in by_value else number
    used = {index[name] for name in names if name in index}
    matched = [by_value.get(class_value(name), -1) for name in names]
    found = [
        index.get(name, -1 if number in used else number)
        for name, number in zip(names, matched, strict=True)
    ]
    return np.array(found, np.int32)


def class_value(name: str) -> object:
    """What two spellings of one label share."""
    if re.fullmatch(r"[+-]?\d+(\.\d*)?([eE][+-]?\d{1,3})?", name):
        return Decimal(name)
    return unicodedata.normalize("NFC", name)


def respelled(names: list[str], known: list[str]) -> list[str]:
    """Each of `names` in its `known` spelling, where it has one."""
    matched = zip(names, match_classes(names, known), strict=True)
    return [known[at] if at >= 0 else name for name, at in matched]
