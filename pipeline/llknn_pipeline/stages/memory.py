"""Projecting a job's memory from shapes and settings, before any of it is spent.

`benchmarks/memory_projection.py` sets these figures beside measured peaks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from llknn import neighborhoods
from llknn.defaults import KERNEL_ROWS, most_dimensions, planned
from llknn.devices.cpu import CPU
from llknn.model import FittedPoint
from llknn.partitioned.cached_rows import LEAST_CACHE_BYTES, WINDOW_BYTES, bytes_a_row
from llknn.partitioned.dividing import PART_BYTES, usual_cell_rows
from llknn.preprocessing.columns import most_encoded_columns
from llknn.preprocessing.fit import SPARSE_SAMPLE_VALUES
from llknn.preprocessing.preprocessor import NARROW
from llknn.preprocessing.sparse_pca import EXTRA_DIRECTIONS
from llknn.preprocessing.sparse_scaling import MOST_SLOTS
from llknn.settings import AUTO, RULES, AskedSettings, Settings, coding_key, for_rule, keeps_zeros
from llknn.solvers.dictionary import GRAM_BYTES
from llknn.solvers.plan import Plan
from llknn.training_rows import TrainingRows
from llknn.tuning import trials
from llknn.tuning.candidates import MORE_COMPONENTS, MOST_ROWS_FOR_MORE_COMPONENTS
from llknn_cluster import ProcessMemory
from llknn_pipeline.form import Form
from llknn_pipeline.stages.partitioned.survey import SPARSE_SAMPLE_ROWS
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.parts import Cache

# The interpreter, with NumPy, SciPy, numba, Zarr and Dask loaded.
PROCESS_BYTES = 300 << 20
_READING_BYTES = 48 << 20
_SCIKIT_LEARN_BYTES = 80 << 20
# A training row's label, digest, id and norms.
_ROW_FACTS_BYTES = 48
# A code's non-zero once it is ranked, and how many of them a code seldom exceeds.
_RANKED_ENTRY_BYTES, _NON_ZEROS, _NEIGHBORHOOD_NON_ZEROS = 64, 500, 50
# As in `llknn.baselines`, which takes a second to import.
_BASELINE_SAMPLE_ROWS = 10_000
_BASELINE_FOLD_ROWS, _SVM_CACHE_BYTES, _LARGE_SVM_CACHE_BYTES = 8000, 200 << 20, 1000 << 20
# Boosting holds each value in float64, twice while it is binned, and as its bin; a score and two
# derivatives for each row and class; and histograms for each column, and trees for each class.
_BOOSTING_VALUE_BYTES, _BOOSTING_SCORE_BYTES = 17, 16
_BOOSTING_COLUMN_BYTES, _BOOSTING_CLASS_BYTES = 400_000, 7_000_000
_FLOAT32, _FLOAT64 = 4, 8
_NON_ZERO_BYTES = 8  # A value and its column.
# A raw column's entries in a sparse scaling, and in the sums that it is fitted from.
_SCALING_COLUMN_BYTES, _SUMS_COLUMN_BYTES = 16, 96
# A covariance matrix in float64 with its product and its copy in float32, then the eigenvectors
# and twice their size as LAPACK's workspace.
_DECOMPOSITION_BYTES_AN_ENTRY = _FLOAT64 + 5 * _FLOAT32
_MOST_BLOCK_ROWS = 4096
# A model whose rows take more is partitioned, whatever the cluster, so that all make the same one.
PARTITIONED_BYTES = 256 << 20
BUCKET_BYTES = 64 << 20  # Of test rows.
MEASURING_CACHE_BYTES = 320 << 20
# A part is read, joined, sorted, encoded and written.
_PART_COPIES = 6
_KEYS_BYTES = 32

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
            return _FLOAT32 * self.columns
        return int(_NON_ZERO_BYTES * self.non_zeros)


def bare_rows_bytes(n_rows: int, width: int) -> int:
    return _FLOAT32 * n_rows * width


def _real_bytes(settings: AnySettings) -> int:
    return _FLOAT64 if settings.alpha == 0 else _FLOAT32


def _has_neighborhoods(settings: AnySettings) -> bool:
    """`auto` counts as all rows, so resolve `neighbors` first where the data is known."""
    return isinstance(settings.neighbors, int)


def _is_batched(shape: Shape, settings: AnySettings, plan: Plan | None) -> bool:
    """Whether a solver may hold dense codes. Unplanned, `auto` does so only on short models."""
    if _has_neighborhoods(settings):
        return False
    solver = plan.solver if plan else settings.solver
    return solver in ("admm", "fista") or (
        solver == "auto" and shape.n_rows < 16 * shape.dimensions
    )


def _rows_bytes(shape: Shape, settings: AnySettings) -> int:
    """The rows and the map that makes them; after MFA, also those from before it."""
    # PCA keeps 1.5 times the dimensions for MFA to choose from.
    dimensions = shape.dimensions * (2.5 if settings.reduce == "mfa" else 1)
    rows = shape.n_rows * (_FLOAT32 * dimensions + _ROW_FACTS_BYTES)
    matrix = 0 if settings.reduce == "none" else _FLOAT64 * shape.scaled_columns * dimensions
    return int(rows + matrix + _SCALING_COLUMN_BYTES * shape.columns * bool(shape.non_zeros))


def _dictionary_bytes(shape: Shape, settings: AnySettings, plan: Plan | None) -> int:
    if _has_neighborhoods(settings):
        return 0
    gram = shape.n_rows**2 * _real_bytes(settings)
    stores_gram = plan.use_gram if plan else gram <= GRAM_BYTES
    may_have_kernel = settings.kernel == "rbf" or settings.gamma != AUTO or stores_gram
    needs_float64 = settings.alpha == 0 or (may_have_kernel and settings.kernel != "linear")
    rows_in_float64 = _FLOAT64 * shape.n_rows * shape.dimensions
    return gram * stores_gram + rows_in_float64 * needs_float64


def _index_bytes(shape: Shape) -> int:
    """A byte a value, and each row's cell, place and scale."""
    return TrainingRows.needs_index(shape.n_rows) * shape.n_rows * (shape.dimensions + 40)


def _inverse_bytes(shape: Shape, settings: AnySettings, plan: Plan | None) -> int:
    """ADMM's matrix, which for the linear model is no larger than twice the rows."""
    if not _is_batched(shape, settings, plan):
        return 0
    side = min(shape.n_rows, 2 * shape.dimensions) if settings.kernel == "linear" else shape.n_rows
    return min(shape.n_rows * side * _real_bytes(settings), GRAM_BYTES)


def _codings(points: Sequence[AnySettings]) -> list[AnySettings]:
    """The settings that need a solver and a solve of their own."""
    by_rule = (for_rule(settings, rule) for settings in points for rule in RULES)
    return list({coding_key(settings): settings for settings in by_rule}.values())


def model_bytes(shape: Shape, points: Sequence[AnySettings], plan: Plan | None = None) -> int:
    """What a process holds once for a model with these points, whatever its threads do."""
    codings = _codings(points)
    # Each point may come to have a `gamma` of its own.
    kernels = {
        (
            s.kernel,
            n if s.gamma == AUTO and s.kernel != "linear" else s.gamma,
            s.alpha == 0,
            s.neighbors,
        ): s
        for n, s in enumerate(codings)
    }
    return (
        _rows_bytes(shape, points[0])
        + _index_bytes(shape) * any(map(_has_neighborhoods, codings))
        + sum(_dictionary_bytes(shape, settings, plan) for settings in kernels.values())
        + sum(_inverse_bytes(shape, settings, plan) for settings in codings)
    )


def solve_bytes(
    shape: Shape, points: Sequence[AnySettings], block_rows: int | None, plan: Plan | None = None
) -> int:
    """What one block task holds. Without `block_rows`, at the most that a block gets."""
    codings = _codings(points)
    if all(map(_has_neighborhoods, codings)):
        batch_rows = neighborhoods.batch_rows(shape.n_rows)
    else:
        batch_rows = CPU.batch_rows(shape.n_rows)
    block_rows = max(_MOST_BLOCK_ROWS, batch_rows) if block_rows is None else block_rows
    batch_rows = min(batch_rows, block_rows)
    working = max(_working_bytes(shape, settings, batch_rows, plan) for settings in codings)
    non_zeros = sum(
        min(shape.n_rows, _NEIGHBORHOOD_NON_ZEROS if _has_neighborhoods(each) else _NON_ZEROS)
        for each in codings
    )
    samples = 2 * _FLOAT32 * block_rows * shape.dimensions  # In parts, and joined.
    return _READING_BYTES + samples + working + batch_rows * non_zeros * _RANKED_ENTRY_BYTES


def _working_bytes(shape: Shape, settings: AnySettings, batch_rows: int, plan: Plan | None) -> int:
    """What a solver holds for one batch."""
    if isinstance(settings.neighbors, int):
        return neighborhoods.working_bytes(batch_rows, shape.dimensions, settings.neighbors)
    dense_arrays = (12 if _is_batched(shape, settings, plan) else 2) * _real_bytes(settings)
    return max(dense_arrays * batch_rows * shape.n_rows, 3 * _inverse_bytes(shape, settings, plan))


def _preprocessing_bytes(shape: Shape, settings: AnySettings) -> int:
    """Only wide data is held raw."""
    columns = settings.project or shape.columns
    if settings.reduce == "none":
        decomposition = 0
    elif shape.non_zeros:
        decomposition = _sparse_pca_bytes(shape)
    elif shape.n_rows >= columns:
        decomposition = _DECOMPOSITION_BYTES_AN_ENTRY * columns**2
    else:
        raw_rows, gram_and_workspace = shape.n_rows * columns, 4 * shape.n_rows**2
        decomposition = _FLOAT32 * (raw_rows + gram_and_workspace)
    projection = _FLOAT64 * shape.columns * (settings.project or 0)
    n_copies = 5 if settings.reduce == "mfa" else 1
    reduced = n_copies * _FLOAT32 * shape.n_rows * shape.dimensions
    return projection + decomposition + reduced


def _sparse_pca_bytes(shape: Shape) -> int:
    scaled_sample = min(shape.n_rows * shape.raw_row_bytes, _NON_ZERO_BYTES * SPARSE_SAMPLE_VALUES)
    n_directions = shape.dimensions + EXTRA_DIRECTIONS
    basis_product_and_its_part = 3 * _FLOAT32 * shape.scaled_columns * n_directions
    return scaled_sample + basis_product_and_its_part + _SUMS_COLUMN_BYTES * shape.columns


def calibration_bytes(shape: Shape, points: Sequence[AnySettings]) -> int:
    """What calibrating holds beside the model. To hold out families, it copies the other rows."""
    n_held_out = max(settings.calibration_rows for settings in points)
    other_rows = _FLOAT32 * shape.n_rows * shape.dimensions
    other_rows += _index_bytes(shape) * any(map(_has_neighborhoods, points))
    return other_rows * bool(n_held_out) + solve_bytes(shape, points, n_held_out)


def fit_bytes(shape: Shape, points: Sequence[AnySettings]) -> int:
    """What a fit holds beside the model that it makes."""
    preprocessing = _preprocessing_bytes(shape, points[0])
    return _READING_BYTES + max(
        _race_bytes(shape, points[0]), preprocessing, calibration_bytes(shape, points)
    )


def changed_model_bytes(old: ModelStore, n_added: int) -> int:
    """What the task of `add` or `edit` holds."""
    n_rows, columns = old.n_rows + n_added, columns_of(old.form)
    old_rows = bare_rows_bytes(old.n_rows, old.width)
    if old.store.has("raw_rows") and old.asked:  # It may be fitted again.
        asked = planned(old.asked, n_rows, len(old.classes), "cpu")
        shape = raced_shape(Shape.before_fit(n_rows, columns, asked), asked)
        new_model = model_bytes(shape, [asked]) + fit_bytes(shape, [asked])
        return old_rows + old.n_rows * shape.raw_row_bytes + new_model
    shape, points = replace(Shape.of_model(old), n_rows=n_rows), [old.points[0].settings]
    return old_rows + model_bytes(shape, points) + calibration_bytes(shape, points)


def least_fit_bytes(
    n_rows: int, columns: int, settings: AskedSettings, device: str
) -> tuple[int, str]:
    """A part of a fit's need that only grows with the rows, for a check before all are read.

    With it comes the `advice`.
    """
    # With a class a row, `auto` is as slow to choose neighbourhoods as it can be.
    points = [planned(settings, n_rows, n_rows, device)]
    if is_partitioned(n_rows, columns, points):
        return 0, ""
    shape = Shape.before_fit(n_rows, columns, settings)
    needed = _rows_bytes(shape, settings) + _preprocessing_bytes(shape, settings)
    return needed, advice(points, n_rows, columns)


def is_partitioned(n_rows: int, columns: Columns | int, points: Sequence[AnySettings]) -> bool:
    """The papers' MFA and random projection are fitted in one place."""
    width = Shape.before_fit(n_rows, columns, points[0]).dimensions
    can_be = all(map(_has_neighborhoods, points)) and points[0].reduce != "mfa"
    return (
        can_be and points[0].project is None and bare_rows_bytes(n_rows, width) > PARTITIONED_BYTES
    )


def advice(points: Sequence[AnySettings], n_rows: int, columns: Columns | int) -> str:
    """What to do about a model that must be in memory, if its size is what needs so much."""
    if not is_partitioned(
        n_rows, columns, [replace(points[0], neighbors=1, reduce="pca", project=None)]
    ):
        return ""
    needed = [] if all(map(_has_neighborhoods, points)) else ["--neighbors 512"]
    needed += ["--reduce pca"] * (points[0].reduce == "mfa")
    needed += ["--project none"] * (points[0].project is not None)
    if not needed:
        return ""
    return (
        ". A model over all rows, with MFA or projected, must fit in each worker; one that is "
        f"fitted with {' and '.join(needed)} may be of any size"
    )


def partitioned_fit_bytes(shape: Shape, settings: AnySettings) -> int:
    """What the largest task of a partitioned fit holds."""
    moments = 3 * _DECOMPOSITION_BYTES_AN_ENTRY * shape.columns**2 * (settings.reduce != "none")
    if shape.non_zeros:  # There are no moments. A sample is read, joined and cut into blocks.
        n_sampled = min(SPARSE_SAMPLE_ROWS, SPARSE_SAMPLE_VALUES / shape.non_zeros)
        sample = replace(shape, n_rows=min(shape.n_rows, int(n_sampled)))
        moments = 3 * sample.n_rows * sample.raw_row_bytes + _preprocessing_bytes(sample, settings)
    measuring = MEASURING_CACHE_BYTES + 2 * WINDOW_BYTES + _index_of_cells_bytes(shape)
    return _READING_BYTES + max(
        _race_bytes(shape, settings), moments, _PART_COPIES * PART_BYTES, measuring
    )


def _index_of_cells_bytes(shape: Shape) -> int:
    """What a process holds beside a cache: the centres, and the labels that it has met."""
    centres = (
        shape.n_rows
        * bytes_a_row(shape.dimensions)
        / usual_cell_rows(shape.n_rows, shape.dimensions)
    )
    return int(3 * centres + 2 * shape.n_rows)


@dataclass(frozen=True)
class Need:
    """How tasks will hold a stored model, and the memory that they then need."""

    cache: Cache | None
    shared_bytes: int
    task_bytes: int


def need_whole(shape: Shape, point: FittedPoint, block_rows: int | None) -> Need:
    task_bytes = solve_bytes(shape, [point.settings], block_rows, point.plan)
    return Need(None, model_bytes(shape, [point.settings], point.plan), task_bytes)


def need_partitioned(
    shape: Shape, point: FittedPoint, block_rows: int, process: ProcessMemory, *, may_be_whole: bool
) -> Need:
    """Whole if it may be and fits; else through a cache that takes the memory that is left."""
    whole, spare = need_whole(shape, point, block_rows), process.usable_bytes - PROCESS_BYTES
    whole = replace(whole, shared_bytes=whole.shared_bytes + _KEYS_BYTES * shape.n_rows)
    if may_be_whole and whole.shared_bytes + process.threads * whole.task_bytes <= spare:
        return whole
    index, task_bytes = _index_of_cells_bytes(shape), 3 * BUCKET_BYTES + WINDOW_BYTES
    left = spare - index - process.threads * task_bytes
    cache_bytes = max(LEAST_CACHE_BYTES, min(left - (1 << 20), whole.shared_bytes))
    return Need(Cache(cache_bytes, process.threads), index + cache_bytes, task_bytes)


def raced_shape(shape: Shape, settings: AnySettings, *, tune: bool = False) -> Shape:
    """The widest that a race may make a model."""
    may_grow = tune or (
        settings.kernel != "linear" and shape.n_rows <= MOST_ROWS_FOR_MORE_COMPONENTS
    )
    if not may_grow or settings.n_components != AUTO or settings.reduce == "none":
        return shape
    return replace(shape, dimensions=min(MORE_COMPONENTS, shape.columns, shape.n_rows) + 1)


def _race_bytes(shape: Shape, settings: AnySettings) -> int:
    """What choosing the settings holds. That is over before the model is made."""
    if AUTO not in (settings.power, settings.scale, settings.alpha, settings.gamma):
        return 0
    n_rows = min(shape.n_rows, trials.sample_size(shape.columns, shape.non_zeros))
    if shape.non_zeros:
        sample = replace(shape, n_rows=n_rows)
        raw_scaled_and_centred = 2 * n_rows * shape.raw_row_bytes + _sparse_pca_bytes(sample)
    else:
        real = _FLOAT64 if shape.columns <= NARROW else _FLOAT32
        raw_scaled_and_centred = 4 * real * n_rows * shape.columns
    reduced = _FLOAT32 * n_rows * shape.dimensions
    return raw_scaled_and_centred + min(trials.CACHED_BYTES, 8 * reduced) + 6 * reduced


def baseline_bytes(name: str, n_rows: int, columns: Columns, n_classes: int) -> int:
    """What the task of one baseline holds."""
    shape, fixed = (
        Shape.before_fit(n_rows, columns, AskedSettings()),
        _SCIKIT_LEARN_BYTES + _READING_BYTES,
    )
    if name == "knn3":
        shape = raced_shape(shape, AskedSettings())
        copy_of_its_rows = bare_rows_bytes(n_rows, shape.dimensions)
        return fixed + _rows_bytes(shape, AskedSettings()) + _index_bytes(shape) + copy_of_its_rows
    raw_row = shape.raw_row_bytes if shape.non_zeros else _FLOAT32 * columns.n_raw
    raw_sample = min(n_rows, _BASELINE_SAMPLE_ROWS) * raw_row
    if name == "boosting":  # It refuses sparse rows before it reads them.
        return (
            fixed
            + raw_sample
            + _boosting_bytes(n_rows, columns.n_raw, n_classes) * (not shape.non_zeros)
        )

    rows_and_the_librarys_copy, own = 3 * n_rows * shape.raw_row_bytes, 0
    if name == "svm":
        rows_by_class = n_rows * shape.raw_row_bytes
        own = rows_by_class + _svm_bytes(n_rows)
    elif name == "logreg":
        scores_and_gradients = 4 * _FLOAT64 * n_rows * n_classes
        history_of_weights = 32 * _FLOAT64 * shape.scaled_columns * n_classes
        own = scores_and_gradients + history_of_weights
    elif name == "src":
        lasso = [AskedSettings(kernel="linear", alpha=0, solver="working-set")]
        own = model_bytes(shape, lasso) + fit_bytes(shape, lasso) + solve_bytes(shape, lasso, None)
    return fixed + raw_sample + rows_and_the_librarys_copy + own


def _boosting_bytes(n_rows: int, n_columns: int, n_classes: int) -> int:
    values, scores = (
        _BOOSTING_VALUE_BYTES * n_rows * n_columns,
        _BOOSTING_SCORE_BYTES * n_rows * n_classes,
    )
    histograms, trees = _BOOSTING_COLUMN_BYTES * n_columns, _BOOSTING_CLASS_BYTES * n_classes
    return values + scores + histograms + trees


def _svm_bytes(n_rows: int) -> int:
    def with_gram(size: int) -> int:
        return (_FLOAT32 + _FLOAT64) * size**2 + min(_SVM_CACHE_BYTES, _FLOAT32 * size**2)

    if n_rows <= KERNEL_ROWS:
        return with_gram(n_rows)
    return max(with_gram(_BASELINE_FOLD_ROWS), _LARGE_SVM_CACHE_BYTES)
