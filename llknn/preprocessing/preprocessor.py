"""Steps 1 to 4 of the model, fitted on training rows: from raw features to unit rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from llknn.definitions import names_of
from llknn.devices.product import FixedOrderProduct
from llknn.errors import InputError
from llknn.parallel import batches
from llknn.precision import is_safe_in_float32, needs_float64
from llknn.preprocessing.columns import ColumnEncoding, has_gaps
from llknn.preprocessing.mfa import fisher_directions
from llknn.preprocessing.pca import TOO_LARGE, Components, gather, principal_components
from llknn.preprocessing.power import shifted_power
from llknn.settings import Settings
from llknn.training_set import TrainingSet

# Tables this narrow may mix units and offsets, and cost next to nothing in float64.
_NARROW = 128
_CACHED_ROWS = 256


@dataclass(frozen=True)
class Preprocessor:
    """`unit([((scale_rows(power(x)) - offset) / spread) @ matrix, lift])`, less absent parts."""

    shift: float
    power: float
    unit_rows: bool
    offset: np.ndarray | None = None
    spread: np.ndarray | None = None
    matrix: np.ndarray | None = None
    lift: float | None = None
    in_float64: bool = False  # For wide rows too, where float32 would blur a column.
    encoding: ColumnEncoding | None = None  # Models of format 1 have none.

    def __post_init__(self) -> None:
        # BLAS rounds by memory layout, which must be the same once stored and loaded.
        if self.matrix is not None:
            object.__setattr__(self, "matrix", np.ascontiguousarray(self.matrix))

    def dtype_for(self, width: int) -> type:
        return np.float64 if self.in_float64 or width <= _NARROW else np.float32

    def reduce(self, rows: np.ndarray, *, alike: bool = False) -> np.ndarray:
        """Steps 1 to 3. With `alike`, a row gets the same bits whatever rows are beside it."""
        rows = rows.astype(self.dtype_for(rows.shape[1]), copy=False)
        if self.encoding:
            rows = self.encoding.apply(rows)
        elif has_gaps(rows):
            raise InputError("a value is missing, and this model cannot fill it; fit it again")
        rows = shifted_power(rows, self.shift, self.power)
        if self.unit_rows:
            rows = unit_length(rows)
        if self.offset is not None:
            rows = rows - self.offset
        if self.spread is not None:
            rows = rows / self.spread
        if self.matrix is None:
            return rows
        return self._product.times(rows) if alike else rows @ self.matrix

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
        fitted = (part for part in (self.offset, self.spread, self.matrix) if part is not None)
        return next(map(len, fitted), None)

    def finish(self, reduced: np.ndarray) -> np.ndarray:
        """Step 4."""
        if self.lift is not None:
            reduced = np.hstack([reduced, np.full((len(reduced), 1), self.lift, reduced.dtype)])
        return unit_length(reduced).astype(np.float32, copy=False)

    def transform(self, rows: np.ndarray, *, alike: bool = False) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.finish(self.reduce(rows, alike=alike))

    def transform_alike(self, rows: np.ndarray) -> np.ndarray:
        parts = batches(rows, _CACHED_ROWS)
        return gather((self.transform(part, alike=True) for part in parts), len(rows))


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Each row over its length. Zero rows stay zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    if not np.isfinite(lengths).all():
        raise InputError(TOO_LARGE)
    return rows / np.where(lengths > 0, lengths, 1).astype(rows.dtype)[:, None]


def fit_preprocessor(training: TrainingSet, settings: Settings) -> tuple[Preprocessor, np.ndarray]:
    """The fitted steps, and the training rows after them."""
    return complete(training, settings, *decompose(training, settings, pca_size(settings)))


def pca_size(settings: Settings) -> int | None:
    return settings.mfa_pca if settings.reduce == "mfa" else settings.n_components


def first_steps(training: TrainingSet, settings: Settings) -> Preprocessor:
    """Those that a sample of the rows is enough for."""
    is_far_from_zero = training.width > _NARROW and needs_float64(next(iter(training.blocks())))
    return Preprocessor(
        settings.shift,
        settings.power,
        settings.scale == "unit",
        in_float64=is_far_from_zero,
        encoding=ColumnEncoding.fit(training),
    )


# Here and in `complete`, what overflows is refused by name.
@np.errstate(over="ignore", invalid="ignore")
def decompose(
    training: TrainingSet, settings: Settings, size: int | None
) -> tuple[Preprocessor, Components | None]:
    """The steps before PCA, and its decomposition, which serves every size and whitening."""
    front = first_steps(training, settings)
    if settings.scale == "standard":
        front = _standardized(front, training)
    elif settings.project is not None and settings.reduce != "none":
        # Centring first equals centring after the projection, and lets both maps fold into one.
        front = replace(_standardized(front, training), spread=None)
    first = front.reduce(next(iter(training.blocks())))
    magnitude = np.abs(first).max()
    if magnitude and not is_safe_in_float32(magnitude):
        # Rows end at unit length, so one common factor changes nothing but keeps squares finite.
        front = replace(front, spread=np.full(first.shape[1], magnitude))
    if settings.project is not None:
        faces = np.random.default_rng(settings.seed).standard_normal(
            (settings.project, first.shape[1]), first.dtype
        )
        front = replace(front, matrix=unit_length(faces).T)
    if settings.reduce == "none":
        return front, None
    blocks = map(front.reduce, training.blocks())
    width = settings.project or first.shape[1]
    return front, principal_components(blocks, len(training), width, size)


@np.errstate(over="ignore", invalid="ignore")
def complete(
    training: TrainingSet, settings: Settings, front: Preprocessor, components: Components | None
) -> tuple[Preprocessor, np.ndarray]:
    """The remaining steps, from `decompose`'s result."""
    steps = front
    if components is not None:
        steps = _then(front, components, components.matrix(pca_size(settings), settings.whiten))
    reduced = gather(map(steps.reduce, training.blocks()), len(training))
    if settings.reduce == "mfa":
        directions = fit_mfa(reduced, training.labels, settings)
        steps, reduced = replace(steps, matrix=steps.matrix @ directions), reduced @ directions
    if settings.lift:
        mean_square = np.einsum("ij,ij->", reduced, reduced, dtype=np.float64) / len(reduced)
        steps = replace(steps, lift=float(np.sqrt(mean_square)) or 1.0)
    parts = np.array_split(reduced, 1 + reduced.size // (1 << 18))
    return steps, gather(map(steps.finish, filter(len, parts)), len(reduced))


def fit_mfa(reduced: np.ndarray, labels: np.ndarray, settings: Settings) -> np.ndarray:
    return fisher_directions(
        reduced,
        labels,
        settings.n_components,
        settings.mfa_neighbors,
        settings.mfa_pairs,
        settings.mfa_ridge,
    )


def _standardized(front: Preprocessor, training: TrainingSet) -> Preprocessor:
    origin = front.reduce(next(iter(training.blocks())))[0]
    total, squares = np.zeros(len(origin)), np.zeros(len(origin))
    for block in training.blocks():
        shifted = np.subtract(front.reduce(block), origin, dtype=np.float64)
        total += shifted.sum(axis=0)
        squares += np.einsum("ij,ij->j", shifted, shifted)
    mean = total / len(training)
    deviation = np.sqrt(np.maximum(squares / len(training) - mean**2, 0))
    # A constant column says nothing about the classes, whatever it holds in a test row.
    spread = np.where(deviation > 0, deviation, np.inf)
    return replace(
        front, offset=(origin + mean).astype(origin.dtype), spread=spread.astype(origin.dtype)
    )


def _then(front: Preprocessor, components: Components, matrix: np.ndarray) -> Preprocessor:
    """Fold the centring and `matrix` into `front`."""
    if front.matrix is not None:
        matrix = front.matrix @ matrix
    if front.offset is not None:  # The rows are centred already.
        return replace(front, matrix=matrix)
    offset = components.mean if front.spread is None else components.mean * front.spread
    return replace(front, offset=offset, matrix=matrix)
