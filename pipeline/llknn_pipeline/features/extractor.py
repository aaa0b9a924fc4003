"""What an extractor must offer, and how the right one is found."""

import importlib
import pkgutil
from abc import abstractmethod
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, Literal, Protocol, Self

import msgspec
import numpy as np

from llknn.errors import InputError
from llknn_pipeline import features
from llknn_pipeline.readers.options import ReadOptions

Medium = Literal["images", "texts"]


class Extractor(Protocol):
    """A recipe that is ready to run in this process."""

    @property
    def width(self) -> int:
        """The number of features."""

    def prepare(self, content: Any) -> Any:
        """An image file's bytes, or a text, as an input of `extract`.

        Any exception marks an image as bad. A prepared text tells whether it `is_cut` short.
        """

    def extract(self, prepared: list[Any]) -> np.ndarray:
        """The features of a few prepared inputs, (inputs, width)."""


class Recipe(msgspec.Struct, frozen=True):
    """What an extractor is. Its fields are kept in stores, as JSON, and sent to workers."""

    key: ClassVar[str]  # A field that no other recipe has, by which its JSON is recognised.
    takes: ClassVar[Medium] = "images"
    is_default: ClassVar[bool] = False  # Used where neither an option nor a model names one.
    takes_image_size: ClassVar[bool] = False
    # A block is one task, and the most that an interruption loses.
    rows_per_block: ClassVar[int] = 256
    # Those that are extracted together. The last bits of a network's features depend on it.
    images_per_batch: ClassVar[int] = 16
    shared_bytes: ClassVar[int] = 0  # Memory that a process holds once, such as for weights.
    task_bytes: ClassVar[int] = 256 << 20  # Memory that each running block holds.

    @classmethod
    @abstractmethod
    def is_asked_for(cls, options: ReadOptions) -> bool:
        """Whether the options name this extractor."""

    @classmethod
    @abstractmethod
    def choose(cls, options: ReadOptions, trained: Self | None) -> Self:
        """As the options say, and otherwise as `trained`, the training data's recipe."""

    def suited_to(self, image_shapes: Iterable[tuple[int, int]]) -> Self:
        """With anything settled that depends on the training images' heights and widths."""
        return self

    @abstractmethod
    def describe(self, options: ReadOptions) -> str:
        """A few words for the summary of an import with these options."""

    @abstractmethod
    def load(self) -> Extractor:
        """Called for every block, so it should cache whatever is slow to load."""

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape in which the features can be drawn, if they are a picture."""
        return None

    def differing_fields(self, other: Self) -> list[str]:
        """The fields for which the features of the two recipes cannot be compared."""
        fields = self.__struct_fields__
        return [name for name in fields if getattr(self, name) != getattr(other, name)]

    def identity(self) -> Self:
        """The part that goes into the fingerprints of stores, which must never change."""
        return self


@cache
def recipe_types() -> list[type[Recipe]]:
    """The recipes that the files of this package define."""
    found = []
    for file in pkgutil.iter_modules(features.__path__, f"{features.__name__}."):
        for value in vars(importlib.import_module(file.name)).values():
            if isinstance(value, type) and issubclass(value, Recipe) and hasattr(value, "key"):
                found.append(value)
    return found


def choose_recipe(options: ReadOptions, trained: Recipe | None, medium: Medium) -> Recipe:
    """Of the extractor that the options name, else of the training data's, else of the default."""
    if trained is not None and trained.takes != medium:
        raise InputError(f"the model was fitted on {trained.takes}, and cannot take {medium}")
    kinds = [each for each in recipe_types() if each.takes == medium]
    kind = next((each for each in kinds if each.is_asked_for(options)), None)
    if kind is None and trained and (trained.takes_image_size or not options.image_size):
        kind = type(trained)
    if kind is None:
        kind = next(each for each in kinds if each.is_default)
    return kind.choose(options, trained if type(trained) is kind else None)


def any_is_asked_for(options: ReadOptions) -> bool:
    return bool(options.image_size) or any(kind.is_asked_for(options) for kind in recipe_types())


def recipe_from_json(stored: dict[str, Any]) -> Recipe:
    for kind in recipe_types():
        if kind.key in stored:
            return msgspec.convert(stored, kind)
    raise InputError(
        f"the features were made by an extractor that this release lacks ({', '.join(stored)}); "
        "upgrade llknn"
    )


def first_difference(one: Recipe, other: Recipe) -> str | None:
    """A field to name in a refusal, or None if the two recipes give the same features."""
    if type(one) is not type(other):
        return other.key if one.is_default else one.key
    return next(iter(one.differing_fields(other)), None)
