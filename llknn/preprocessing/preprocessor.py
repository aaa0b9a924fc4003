"""The fitted steps from raw features to unit rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from llknn.definitions import names_of
from llknn.devices.product import FixedOrderProduct
from llknn.errors import InputError
from llknn.parallel import batches
from llknn.preprocessing.columns import ColumnEncoding, has_gaps
from llknn.preprocessing.pca import TOO_LARGE, gather
from llknn.preprocessing.power import shifted_power
from llknn.preprocessing.sparse_scaling import SparseScaling
from llknn.preprocessing.warp import Warp
from llknn.raw_rows import RawRows, dense, dense_blocks, rows_a_block

# Tables this narrow may mix units and offsets, and cost next to nothing in float64.
NARROW = 128
_CACHED_ROWS = 256
_FEWEST_COLUMNS_TO_BE_EMPTY = 3


@dataclass(frozen=True)
class Preprocessor:
    """`unit([((scale(power(encode(x))) - offset) / spread) @ matrix, lift])`, less absent parts.

    There `scale` takes rows to unit length, clips columns to their fences, or warps them. A
    `sparse` scaling stands for all that comes before the offset.
    """

    shift: float
    power: float
    unit_rows: bool
    offset: np.ndarray | None = None
    spread: np.ndarray | None = None
    matrix: np.ndarray | None = None
    lift: float | None = None
    in_float64: bool = False  # For wide rows too, where float32 would blur a column.
    encoding: ColumnEncoding | None = None  # Models of format 1 have none.
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    warp: Warp | None = None
    sparse: SparseScaling | None = None

    def __post_init__(self) -> None:
        # BLAS rounds by memory layout, which must be the same once stored and loaded.
        if self.matrix is not None:
            object.__setattr__(self, "matrix", np.ascontiguousarray(self.matrix))

    def dtype_for(self, width: int) -> type:
        return np.float64 if self.in_float64 or width <= NARROW else np.float32

    def reduce(self, rows: RawRows, *, alike: bool = False) -> np.ndarray:
        """All but `finish`. With `alike`, a row gets the same bits whatever rows are beside it."""
        if self.sparse:
            blocks = batches(rows, rows_a_block(rows))
            return gather((self._reduce_sparse(self.sparse, own) for own in blocks), len(rows))
        if not isinstance(rows, np.ndarray):
            return gather((self.reduce(b, alike=alike) for b in dense_blocks([rows])), len(rows))
        rows = rows.astype(self.dtype_for(rows.shape[1]), copy=False)
        if self.encoding:
            rows = self.encoding.apply(rows)
        elif has_gaps(rows):
            raise InputError("a value is missing, and this model cannot fill it; fit it again")
        rows = shifted_power(rows, self.shift, self.power)
        if self.unit_rows:
            rows = unit_length(rows)
        if self.lower is not None:
            rows = rows.clip(self.lower, self.upper)
        if self.warp:
            rows = self.warp.apply(rows)
        if self.offset is not None:
            rows = rows - self.offset
        if self.spread is not None:
            rows = rows / self.spread
        if self.matrix is None:
            return rows
        return self._product.times(rows) if alike else rows @ self.matrix

    def _reduce_sparse(self, scaling: SparseScaling, raw: RawRows) -> np.ndarray:
        """Centred only after the product, which takes one row at a time, and so is `alike`."""
        rows = scaling.apply(raw, self.power)
        return (dense(rows) if self.matrix is None else rows @ self.matrix) - self._reduced_offset

    @cached_property
    def _reduced_offset(self) -> np.ndarray | int:
        if self.offset is None:
            return 0
        # Not by BLAS, whose last bits may depend on its threads.
        return self.offset if self.matrix is None else np.einsum("i,ij", self.offset, self.matrix)

    @cached_property
    def _product(self) -> FixedOrderProduct:
        return FixedOrderProduct(np.asarray(self.matrix))

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in names_of(self)}

    @property
    def n_columns(self) -> int | None:
        """The raw rows' width, where a fitted step tells it."""
        if self.encoding:
            return len(self.encoding.fills)
        if self.sparse:
            return len(self.sparse.slots)
        fitted = (part for part in (self.offset, self.spread, self.matrix) if part is not None)
        return next(map(len, fitted), None)

    def finish(self, reduced: np.ndarray) -> np.ndarray:
        """The lift, and unit length."""
        if self.lift is not None:
            reduced = np.hstack([reduced, np.full((len(reduced), 1), self.lift, reduced.dtype)])
        return unit_length(reduced).astype(np.float32, copy=False)

    def transform(self, rows: RawRows, *, alike: bool = False) -> np.ndarray:
        """Unit rows; but zeros for a row that is all gaps, which filling would make typical."""
        with np.errstate(over="ignore", invalid="ignore"):
            samples = self.finish(self.reduce(rows, alike=alike))
        if isinstance(rows, np.ndarray) and rows.shape[1] >= _FEWEST_COLUMNS_TO_BE_EMPTY:
            suspects = np.flatnonzero(np.isnan(rows[:, 0]))
            samples[suspects[np.isnan(rows[suspects]).all(axis=1)]] = 0
        return samples

    def transform_alike(self, rows: RawRows) -> np.ndarray:
        parts = batches(rows, _CACHED_ROWS)
        return gather((self.transform(part, alike=True) for part in parts), len(rows))


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Each row over its length. Zero rows stay zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    if not np.isfinite(lengths).all():
        raise InputError(TOO_LARGE)
    return rows / np.where(lengths > 0, lengths, 1).astype(rows.dtype)[:, None]
