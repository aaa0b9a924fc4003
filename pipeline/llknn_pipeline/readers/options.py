"""The options that settle how a file is read. Light, so that `--help` is instant."""

import re
from collections.abc import Container
from dataclasses import dataclass, fields
from typing import Any

from llknn.errors import InputError

CHOICES = {
    "split": ("train", "test"),
    "samples_in": ("rows", "columns"),
    "decimal": (".", ","),
    "first_index": (0, 1),
    "extract": ("pixels", "hog", "pyramid", "fisher"),
}
_TEXT_OPTIONS = (
    "features",
    "labels",
    "ids",
    "groups",
    "categories",
    "keep_columns",
    "sheet",
    "image_size",
    "embed",
)


@dataclass(frozen=True)
class ReadOptions:
    """None means: infer it from the file, and stop where two readings are possible."""

    features: str | None = None
    labels: str | None = None
    ids: str | None = None
    groups: str | None = None
    categories: str | None = None
    exclude: tuple[str, ...] = ()
    keep_columns: str | None = None
    split: str | None = None
    skip_bad_rows: bool = False
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    samples_in: str | None = None
    first_index: int | None = None
    fill_absent_chunks: bool = False
    fill_absent_columns: bool = False
    image_size: str | None = None
    embed: str | None = None
    extract: str | None = None

    def given(self) -> dict[str, Any]:
        values = ((each, getattr(self, each.name)) for each in fields(self))
        return {each.name: value for each, value in values if value != each.default}

    @property
    def kept_names(self) -> tuple[str, ...]:
        names = map(str.strip, (self.keep_columns or "").split(","))
        return tuple(dict.fromkeys(filter(None, names)))

    @property
    def image_shape(self) -> tuple[int, int] | None:
        """The height and width of `image_size`, in which one number is a square."""
        sides = [int(side) for side in self.image_size.split("x")] if self.image_size else []
        return (sides[0], sides[-1]) if sides else None

    def without(self, names: Container[str]) -> "ReadOptions":
        return ReadOptions(**{name: v for name, v in self.given().items() if name not in names})

    def __post_init__(self) -> None:
        # Job files and Python callers give lists, numbers and paths.
        patterns = [self.exclude] if isinstance(self.exclude, str) else self.exclude
        object.__setattr__(self, "exclude", tuple(map(str, patterns)))
        for name in ("features", "categories", "keep_columns"):
            if isinstance(listed_names := getattr(self, name), list | tuple):
                object.__setattr__(self, name, ",".join(map(str, listed_names)))
        for name in _TEXT_OPTIONS:
            if (value := getattr(self, name)) is not None and not isinstance(value, str):
                object.__setattr__(self, name, str(value))
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if isinstance(self.extract, str):
            object.__setattr__(self, "extract", self.extract.lower())
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                listed = " or ".join(map(repr, choices))
                raise InputError(f"{name} must be {listed}, not {getattr(self, name)!r}")
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise InputError(f"delimiter must be one character or 'tab', not {self.delimiter!r}")
        if self.image_size and not re.fullmatch(r"[1-9]\d*(x[1-9]\d*)?", self.image_size):
            raise InputError(f"image_size must be HEIGHTxWIDTH, not {self.image_size!r}")
        if self.embed and (self.extract or self.image_size):
            other = f"--extract {self.extract}" if self.extract else "--image-size"
            raise InputError(f"give {other} or --embed for a network, not both")
