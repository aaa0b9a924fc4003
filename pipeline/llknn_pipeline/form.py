"""How a dataset's features were made. A model keeps it, to read new data the same way."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from llknn.errors import InputError
from llknn.training_set import must_stay_sparse
from llknn_pipeline.features.codebooks import Codebook, CodebookRecipe
from llknn_pipeline.features.extractor import Extractor, Recipe, first_difference, recipe_from_json

# They help to read new data, and are no part of what makes two inputs the same.
_HINTS = (
    "id_column",
    "group_column",
    "vector_column",
    "text_column",
    "left_out",
    "in_float64",
    "takes_gaps",
    "label_kind",
    "kept_columns",
    "genes",
    "non_zeros",
)
COUNTS, NORMALISED = "raw counts", "normalised values"
_MOST_ABSENT_GENES = 0.5  # As a share of the model's.


@dataclass(frozen=True)
class Form:
    """For arrays, `id_column` and `group_column` name variables."""

    width: int
    columns: tuple[str, ...] | None = None  # The features' names, where a table gave them.
    image_shape: tuple[int, ...] | None = None  # Where a row can be drawn as a picture.
    recipe: Recipe | None = None  # Of the extractor that made the features from images or texts.
    label_column: str | None = None
    label_end: str | None = None  # "first" or "last", if the labels were at that end of a table.
    first_index: int | None = None  # The number of a libsvm file's first column.
    id_column: str | None = None
    group_column: str | None = None
    vector_column: str | None = None  # The one column, or AnnData's matrix, that held them all.
    text_column: str | None = None  # The one whose texts were embedded.
    left_out: tuple[str, ...] = ()  # A table's unused columns.
    in_float64: bool = False  # Where float32 would blur the features.
    categorical: tuple[int, ...] = ()  # The features that hold the `category_codes` of text.
    takes_gaps: bool = False  # A model of format 1 has nothing to fill them with.
    label_kind: str | None = None  # NumPy's letter for the labels' type, if they came from Python.
    kept_columns: tuple[str, ...] = ()  # Those that a dataset also holds as text, for an export.
    genes: str | None = None  # Where the columns are genes: `COUNTS` or `NORMALISED`.
    non_zeros: float | None = None  # In the mean row, where a dataset holds only those.
    # Stores keep it as arrays, beside the JSON. The recipe has its digest.
    codebook: Codebook | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of_codebook(cls, recipe: CodebookRecipe, codebook: Codebook) -> "Form":
        return cls(recipe.width, recipe=recipe.having(codebook), codebook=codebook)

    @property
    def awaits_codebook(self) -> bool:
        """Then its rows only stand in for the images, whose features each split makes itself."""
        return isinstance(self.recipe, CodebookRecipe) and self.recipe.codebook is None

    @property
    def final_width(self) -> int:
        """Its `width`, once it has any codebook that it awaits."""
        return self.recipe.width if isinstance(self.recipe, CodebookRecipe) else self.width

    @property
    def stays_sparse(self) -> bool:
        """Whether the rows are held sparse, and a fit will keep them so."""
        return self.non_zeros is not None and must_stay_sparse(self.width, self.non_zeros)

    def extractor(self) -> Extractor:
        assert self.recipe is not None
        if isinstance(self.recipe, CodebookRecipe) and not self.awaits_codebook:
            assert self.codebook is not None
            return self.recipe.load_with(self.codebook)
        return self.recipe.load()

    def to_json(self) -> dict[str, Any]:
        recipe = {} if self.recipe is None else msgspec.to_builtins(self.recipe)
        plain = {name: value for name, value in vars(self).items() if name != "codebook"}
        return plain | {"recipe": recipe}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Form":
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in stored.items()
        }
        fields["recipe"] = recipe_from_json(stored["recipe"]) if stored.get("recipe") else None
        return cls(**fields)

    def identity(self) -> dict[str, Any]:
        """The JSON that tells one input from another. Stored requests hold its fingerprint."""
        form = replace(self, recipe=self.recipe.identity()) if self.recipe else self
        # Forms of format 1 had no such field, and must keep their fingerprints.
        unsaid = _HINTS if self.categorical else (*_HINTS, "categorical")
        return {name: value for name, value in form.to_json().items() if name not in unsaid}


def plain_name(name: str) -> str:
    """A column's name without its padding and letter case."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def column_key(name: str) -> str:
    """What two spellings of a column's name share: `900.0` is `900`, as `Mass` is `mass`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", plain_name(name))


def _positions(names: Sequence[str], wanted: Sequence[str], key: Callable[[str], str]) -> list[int]:
    positions: dict[str, deque[int]] = defaultdict(deque)
    for at, name in enumerate(names):
        positions[key(name)].append(at)
    return [positions[key(name)].popleft() if positions[key(name)] else -1 for name in wanted]


def positions_by_name(
    names: Sequence[str], wanted: Sequence[str], source: object, *, can_fill: bool = False
) -> list[int]:
    """Where each training column is among `names`. Repeated names are matched in order."""
    found = _positions(names, wanted, str if set(wanted) <= set(names) else column_key)
    if missing := [name for name, at in zip(wanted, found, strict=True) if at < 0]:
        raise InputError(
            f"{source} lacks {len(missing)} of the {len(wanted)} training columns, such as "
            f"{', '.join(map(repr, missing[:5]))}; columns are matched by name"
            + (", and --fill-absent-columns reads a few as gaps" if can_fill else "")
        )
    return found


def _positions_of_genes(names: Sequence[str], wanted: Sequence[str], source: str) -> list[int]:
    """Letter case counts, as it tells some genes apart."""
    found = _positions(names, wanted, str)
    if (n_absent := found.count(-1)) > _MOST_ABSENT_GENES * len(wanted):
        raise InputError(
            f"{source} lacks {n_absent:,} of the model's {len(wanted):,} genes, such as "
            f"{wanted[found.index(-1)]!r}, and its own begin with {names[0]!r}; name them alike, "
            "or fit on the genes that both have"
        )
    return found


def column_order(test: Form, training: Form, source: str) -> np.ndarray | None:
    """The test columns that line up with the training columns; None if they do already.

    An absent gene has -1.
    """
    if (
        test.recipe
        and training.recipe
        and (difference := first_difference(test.recipe, training.recipe))
    ):
        medium = training.recipe.takes
        options = "--extract, --image-size or --embed" if medium == "images" else "--embed"
        raise InputError(
            f"the features of {source} were made from {test.recipe.takes} in another way than the "
            f"training data's (another {difference!r}); give the {medium}, with no {options}"
        )
    if {test.first_index, training.first_index} == {0, 1}:
        raise InputError(
            f"{source} and the training data count libsvm indices from 0 and from 1; "
            "import both with --first-index 0"
        )
    if test.genes and training.genes and test.genes != training.genes:
        raise InputError(
            f"{source} holds {test.genes} in {test.vector_column}, but the training data had "
            f"{training.genes}; give --features a layer that is like it"
        )
    order = None
    if test.columns and training.columns and test.columns != training.columns:
        find = _positions_of_genes if training.genes and test.genes else positions_by_name
        order = np.array(find(test.columns, training.columns, source))
    elif test.width != training.width:
        raise InputError(
            f"{source} has {test.width} columns, but the training data has {training.width}"
        )
    if test.categorical or training.categorical:
        _require_same_kinds(test, order, training, source)
    return order


def _require_same_kinds(test: Form, order: np.ndarray | None, training: Form, source: str) -> None:
    lined_up = np.isin(np.arange(test.width) if order is None else order, test.categorical)
    odd = lined_up != np.isin(np.arange(training.width), training.categorical)
    for at in np.flatnonzero(odd).tolist():
        column = f"column {training.columns[at]!r}" if training.columns else f"feature {at + 1}"
        here, there = ("categories", "numbers") if lined_up[at] else ("numbers", "categories")
        raise InputError(
            f"{column} holds {here} in {source}, but {there} in the training data; give the table "
            "itself, which is then read as the training data was"
        )
