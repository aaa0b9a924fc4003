"""What a reader is asked, and what it hands back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Literal, get_args

import numpy as np

from llknn.raw_rows import RawRows
from llknn_pipeline.chunking import rows_per_chunk
from llknn_pipeline.form import Form
from llknn_pipeline.readers.options import ReadOptions

Role = Literal["labels", "ids", "groups"]
"""What a column or variable can be, other than features."""
RowText = dict[Role, list[str]]
"""One string a row, for each role that the data has."""
Place = Callable[[int, int | None], str]
"""Names a cell for a message, given its row and column in a block; with no column, the row."""

ROLES: tuple[Role, ...] = get_args(Role)
NONE = "none"  # The value of a role's option which says that the data has no such column.
_CHUNKS_A_BLOCK = 4
_MAX_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class ReadRequest:
    """The user's options, and all that is known of a source before it is read."""

    options: ReadOptions
    # True if labels are required, None if they are wanted, False if used only where clearly there.
    labelled: bool | None
    like: Form | None = None  # The training data's form, which new data must fit.
    n_rows: int | None = None  # Known where a second file has a value for each row.
    notes: list[str] = field(default_factory=list)  # Readers append what they inferred.
    # Where the training data or earlier runs had their ids; NONE if they numbered their rows.
    id_column: str | None = None
    may_be_empty: bool = False  # A table may have a header and no rows.
    is_for_training: bool = False  # A test split is of no use, and need not have labels.

    @property
    def wants_texts(self) -> bool:
        """Whether a table's features are to come from one column of texts."""
        return bool(self.options.embed or (self.like and self.like.text_column is not None))

    def without_exclusions(self, patterns: list[str]) -> "ReadRequest":
        kept = tuple(each for each in self.options.exclude if each not in patterns)
        return replace(self, options=replace(self.options, exclude=kept))


@dataclass
class Block:
    """Consecutive rows, good and bad."""

    features: RawRows  # (rows, width)
    text: RowText
    place: Place
    faults: dict[int, str] = field(default_factory=dict)  # What is wrong with each bad row.
    is_test: bool = False
    file_digests: np.ndarray | None = None  # Where each row is a file.
    has_columns: bool = False  # It is a table's, in which even a row of only gaps is a row.
    kept: list[list[str]] = field(default_factory=list)  # The cells of `Form.kept_columns`.
    texts: list[str] | None = None  # To be embedded. Until then `features` has no columns.
    paths: list[str] | None = None  # Of images that may be read again. Their ids may be others.

    def row(self, row: int) -> str:
        return self.place(row, None)

    def taken(self, is_kept: np.ndarray) -> "Block":
        """These rows alone. `place` no longer fits them, so they must have been screened."""
        if is_kept.all():
            return self
        text = {role: list(compress(values, is_kept)) for role, values in self.text.items()}
        digests = None if self.file_digests is None else self.file_digests[is_kept]
        kept = [list(compress(cells, is_kept)) for cells in self.kept]
        return replace(
            self,
            features=self.features[is_kept],
            text=text,
            faults={},
            file_digests=digests,
            kept=kept,
            texts=self.texts and list(compress(self.texts, is_kept)),
            paths=self.paths and list(compress(self.paths, is_kept)),
        )


@dataclass(frozen=True)
class Reading:
    form: Form
    blocks: Iterator[Block]
    n_rows: int | None = None  # Where the format tells it before the rows are read.
    n_train: int | None = None  # Likewise, in a source that holds both splits.
    is_sparse: bool = False  # Its blocks are.


def rows_per_block(width: int) -> int:
    """Whole chunks of the store, which are then written with no copy."""
    return min(_CHUNKS_A_BLOCK * rows_per_chunk(4 * width), _MAX_BLOCK_ROWS)


def counted_from_zero(source: object, start: int, columns: tuple[str, ...] | None = None) -> Place:
    """`Block.place` for binary formats, whose rows have no line numbers."""

    def place(row: int, column: int | None) -> str:
        cell = "" if column is None else f", column {repr(columns[column]) if columns else column}"
        return f"{source}, row {start + row}{cell} (counting from 0)"

    return place
