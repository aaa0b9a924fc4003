"""How an evaluation divides its rows. Light, so that `--help` is instant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llknn.definitions import Allowed, checked, setting
from llknn.errors import InputError

DEFAULT_FOLDS = 5
SPLITTING = "Splitting"
# Each of these is a protocol of its own, so at most one may be given.
KINDS = ("folds", "group_folds", "test_last", "train_per_class")


def _optional_count(least: int, meaning: str) -> Any:
    return setting(None, Allowed(int, least, words=(None,)), meaning, SPLITTING)


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """With nothing chosen: the test file or the data's own split, or else five stratified folds."""

    folds: int | None = _optional_count(2, "Stratified folds.")
    group_folds: int | None = _optional_count(2, "Folds that keep groups whole.")
    test_last: int | None = _optional_count(1, "Test on this many last rows.")
    train_per_class: int | None = _optional_count(
        1, "Train on this many random rows a class, and test on the rest."
    )
    max_test_per_class: int | None = _optional_count(
        1, "With train_per_class: test on at most this many a class."
    )
    repeats: int = setting(
        1, Allowed(int, 1, 1000), "With train_per_class: random draws.", SPLITTING
    )

    @property
    def chosen(self) -> list[str]:
        return [name for name in KINDS if getattr(self, name) is not None]


def ask_protocol(values: Mapping[str, object]) -> Protocol:
    protocol = checked(Protocol, values, "the protocol")
    if len(protocol.chosen) > 1:
        raise InputError(f"choose one protocol, not {' and '.join(protocol.chosen)}")
    if protocol.train_per_class is None and (protocol.repeats > 1 or protocol.max_test_per_class):
        raise InputError("repeats and max_test_per_class need train_per_class")
    return protocol
