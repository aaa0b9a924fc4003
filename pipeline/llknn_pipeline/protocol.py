"""How an evaluation divides its rows. Light, so that `--help` is instant."""

from dataclasses import dataclass
from typing import ClassVar

from llknn.errors import InputError
from llknn.settings import Allowed, Checked, setting

DEFAULT_FOLDS = 5
BASELINES = ("knn", "logreg", "svm", "src", "knn3")


def _optional_count(least: int) -> Allowed:
    return Allowed(int, least, words=(None,))


@dataclass(kw_only=True, eq=False, repr=False)
class Protocol(Checked):
    """With nothing chosen: the test file or the data's own split, or else five stratified folds."""

    folds: int | None = setting(None, _optional_count(2), "Stratified folds.")
    group_folds: int | None = setting(None, _optional_count(2), "Folds that keep groups whole.")
    test_last: int | None = setting(None, _optional_count(1), "Test on this many last rows.")
    train_per_class: int | None = setting(
        None, _optional_count(1), "Train on this many random rows a class, and test on the rest."
    )
    max_test_per_class: int | None = setting(
        None, _optional_count(1), "With train_per_class: test on at most this many a class."
    )
    repeats: int = setting(1, Allowed(int, 1, 1000), "With train_per_class: random draws.")

    KINDS: ClassVar = ("folds", "group_folds", "test_last", "train_per_class")

    @property
    def chosen(self) -> list[str]:
        return [name for name in self.KINDS if getattr(self, name) is not None]

    def check_together(self) -> None:
        if len(self.chosen) > 1:
            raise InputError(f"choose one protocol, not {' and '.join(self.chosen)}")
        if self.train_per_class is None and (self.repeats > 1 or self.max_test_per_class):
            raise InputError("repeats and max_test_per_class need train_per_class")
