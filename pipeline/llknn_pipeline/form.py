"""How a dataset's features were made. A model keeps it, to read new data the same way."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from llknn.errors import InputError

_LATER_RECIPE_KEYS = ("checkpoint", "depth")  # Format 1 did not have them.


@dataclass(frozen=True)
class Form:
    """`recipe` turns an image into features; `first_index` is a libsvm file's first column.

    A table's labels were in `label_column`, at its "first" or "last" `label_end` if at either.
    Its ids were in `id_column`, and its groups in `group_column`; for arrays, in variables.
    Its features are `columns`, or all in `vector_column`, and `left_out` are the rest.
    A model's `column_means` can stand in for absent columns.
    Features are `in_float64` where float32 would blur them.
    """

    width: int
    columns: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    label_column: str | None = None
    label_end: str | None = None
    first_index: int | None = None
    id_column: str | None = None
    group_column: str | None = None
    vector_column: str | None = None
    left_out: tuple[str, ...] = ()
    column_means: tuple[float, ...] | None = None
    in_float64: bool = False

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def identity(self) -> dict[str, Any]:
        """The part that tells one input from another. Stored requests hold its fingerprint."""
        hints: tuple[str, ...] = ("id_column", "group_column", "vector_column", "left_out")
        hints += ("column_means", "in_float64")
        recipe = {key: value for key, value in self.recipe.items() if key not in _LATER_RECIPE_KEYS}
        own = vars(self) | {"recipe": recipe}
        return {name: value for name, value in own.items() if name not in hints}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Form":
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in stored.items()
        }
        return cls(**fields)


def plain_name(name: str) -> str:
    """A column's name without its padding and letter case."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def column_key(name: str) -> str:
    """What two spellings of a column's name share: `900.0` is `900`, as `Mass` is `mass`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", plain_name(name))


def positions_by_name(
    names: Sequence[str], wanted: Sequence[str], source: object, *, can_fill: bool = False
) -> list[int]:
    """Where each training column is among `names`. Repeated names are matched in order."""
    key = str if set(wanted) <= set(names) else column_key
    positions: dict[str, deque[int]] = defaultdict(deque)
    for at, name in enumerate(names):
        positions[key(name)].append(at)
    found = [positions[key(name)].popleft() if positions[key(name)] else -1 for name in wanted]
    if missing := [name for name, at in zip(wanted, found, strict=True) if at < 0]:
        raise InputError(
            f"{source} lacks {len(missing)} of the {len(wanted)} training columns, such as "
            f"{', '.join(map(repr, missing[:5]))}; columns are matched by name"
            + (", and --fill-absent-columns gives a few their mean" if can_fill else "")
        )
    return found


def _differ(one: Any, other: Any) -> bool:
    """Settings that only one of two library releases records do not count."""
    if isinstance(one, dict) and isinstance(other, dict):
        shared = (key for key in one.keys() & other.keys() if not key.endswith("_type"))
        return any(_differ(one[key], other[key]) for key in shared)
    return one != other


def recipe_differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """A network is known by its weights, wherever it was loaded from."""
    if ("embed" in one) != ("embed" in other):
        return ["embed"]
    ignored = {"embed", "revision"}
    # `weights` follows the library's names for them, which change. The others do not.
    is_same_commit = one.get("revision") and one["revision"] == other.get("revision")
    if is_same_commit or ("checkpoint" in one and "checkpoint" in other):
        ignored.add("weights")
    return [key for key in one if key in other.keys() - ignored and _differ(one[key], other[key])]


def column_order(test: Form, training: Form, source: str) -> np.ndarray | None:
    """The test columns that line up with the training columns; None if they do already."""
    differing = test.recipe and training.recipe and recipe_differences(test.recipe, training.recipe)
    if differing:
        raise InputError(
            f"the features of {source} were made from images in another way than the training "
            f"data's (another {differing[0]!r}); give the images, with no --image-size or --embed"
        )
    if {test.first_index, training.first_index} == {0, 1}:
        raise InputError(
            f"{source} and the training data count libsvm indices from 0 and from 1; "
            "import both with --first-index 0"
        )
    if test.columns and training.columns and test.columns != training.columns:
        return np.array(positions_by_name(test.columns, training.columns, source))
    if test.width != training.width:
        raise InputError(
            f"{source} has {test.width} columns, but the training data has {training.width}"
        )
    return None
