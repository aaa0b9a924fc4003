"""The sizes that every projection starts from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from llknn.defaults import most_dimensions
from llknn.preprocessing.columns import most_encoded_columns
from llknn.preprocessing.sparse_scaling import MOST_SLOTS
from llknn.settings import AUTO, AskedSettings, Settings, keeps_zeros
from llknn.tuning.candidates import MORE_COMPONENTS, MOST_ROWS_FOR_MORE_COMPONENTS
from llknn_pipeline.form import Form
from llknn_pipeline.stores.model import ModelStore

# The interpreter, with NumPy, SciPy, numba, Zarr and Dask loaded.
PROCESS_BYTES = 300 << 20
READING_BYTES = 48 << 20
FLOAT32, FLOAT64 = 4, 8
NON_ZERO_BYTES = 8  # A value and its column.

AnySettings = AskedSettings | Settings


class Columns(NamedTuple):
    width: int  # The most that the features have once their categories are encoded.
    n_raw: int  # Before that.
    non_zeros: float | None = None  # In the mean row, where the rows are wide and held sparse.


def columns_of(form: Form) -> Columns:
    raw_width = form.final_width
    width = most_encoded_columns(raw_width, len(form.categorical))
    return Columns(width, raw_width, form.non_zeros if form.stays_sparse else None)


def _as_columns(columns: Columns | int) -> Columns:
    """A plain number is of dense columns, with no categories."""
    return columns if isinstance(columns, Columns) else Columns(columns, columns)


@dataclass(frozen=True)
class Shape:
    n_rows: int  # Training rows.
    columns: int  # Before preprocessing.
    dimensions: int  # After it.
    non_zeros: float | None = None  # In a raw row, if those stay sparse.

    @classmethod
    def before_fit(cls, n_rows: int, columns: Columns | int, settings: AnySettings) -> "Shape":
        width, _, non_zeros = _as_columns(columns)
        dimensions = most_dimensions(settings, n_rows, width)
        return cls(n_rows, width, dimensions, non_zeros if keeps_zeros(settings) else None)

    @classmethod
    def of_model(cls, stored: ModelStore) -> "Shape":
        shape = cls.before_fit(stored.n_rows, columns_of(stored.form), stored.points[0].settings)
        return replace(shape, dimensions=stored.width)

    @property
    def scaled_columns(self) -> int:
        """Those that PCA gets."""
        if self.non_zeros is None:
            return self.columns
        return min(self.columns, MOST_SLOTS, int(self.n_rows * self.non_zeros))

    @property
    def raw_row_bytes(self) -> int:
        if self.non_zeros is None:
            return FLOAT32 * self.columns
        return int(NON_ZERO_BYTES * self.non_zeros)


def bare_rows_bytes(n_rows: int, width: int) -> int:
    return FLOAT32 * n_rows * width


def has_neighborhoods(settings: AnySettings) -> bool:
    """`auto` counts as all rows, so resolve `neighbors` first where the data is known."""
    return isinstance(settings.neighbors, int)


def raced_shape(shape: Shape, settings: AnySettings, *, tune: bool = False) -> Shape:
    """The widest that a race may make a model."""
    may_grow = tune or (
        settings.kernel != "linear" and shape.n_rows <= MOST_ROWS_FOR_MORE_COMPONENTS
    )
    if not may_grow or settings.n_components != AUTO or settings.reduce == "none":
        return shape
    return replace(shape, dimensions=min(MORE_COMPONENTS, shape.columns, shape.n_rows) + 1)
