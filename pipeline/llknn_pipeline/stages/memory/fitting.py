"""What a fit holds: its race, its preprocessing and its calibration."""

from collections.abc import Sequence
from dataclasses import replace

from llknn.defaults import planned
from llknn.preprocessing.fit import SPARSE_SAMPLE_VALUES
from llknn.preprocessing.preprocessor import NARROW
from llknn.preprocessing.sparse_pca import EXTRA_DIRECTIONS
from llknn.settings import AUTO
from llknn.tuning import trials
from llknn_pipeline.stages.memory.shapes import (
    FLOAT32,
    FLOAT64,
    NON_ZERO_BYTES,
    READING_BYTES,
    AnySettings,
    Shape,
    bare_rows_bytes,
    columns_of,
    has_neighborhoods,
    raced_shape,
)
from llknn_pipeline.stages.memory.solving import index_bytes, model_bytes, solve_bytes
from llknn_pipeline.stores.model import ModelStore

_SUMS_COLUMN_BYTES = 96  # A raw column's entries in the sums that a sparse scaling is fitted from.
# A covariance matrix in float64 with its product and its copy in float32, then the eigenvectors
# and twice their size as LAPACK's workspace.
DECOMPOSITION_BYTES_AN_ENTRY = FLOAT64 + 5 * FLOAT32


def preprocessing_bytes(shape: Shape, settings: AnySettings) -> int:
    """Only wide data is held raw."""
    columns = settings.project or shape.columns
    if settings.reduce == "none":
        decomposition = 0
    elif shape.non_zeros:
        decomposition = _sparse_pca_bytes(shape)
    elif shape.n_rows >= columns:
        decomposition = DECOMPOSITION_BYTES_AN_ENTRY * columns**2
    else:
        raw_rows, gram_and_workspace = shape.n_rows * columns, 4 * shape.n_rows**2
        decomposition = FLOAT32 * (raw_rows + gram_and_workspace)
    projection = FLOAT64 * shape.columns * (settings.project or 0)
    n_copies = 5 if settings.reduce == "mfa" else 1
    reduced = n_copies * FLOAT32 * shape.n_rows * shape.dimensions
    return projection + decomposition + reduced


def _sparse_pca_bytes(shape: Shape) -> int:
    scaled_sample = min(shape.n_rows * shape.raw_row_bytes, NON_ZERO_BYTES * SPARSE_SAMPLE_VALUES)
    n_directions = shape.dimensions + EXTRA_DIRECTIONS
    basis_product_and_its_part = 3 * FLOAT32 * shape.scaled_columns * n_directions
    return scaled_sample + basis_product_and_its_part + _SUMS_COLUMN_BYTES * shape.columns


def calibration_bytes(shape: Shape, points: Sequence[AnySettings]) -> int:
    """What calibrating holds beside the model. To hold out families, it copies the other rows."""
    n_held_out = max(settings.calibration_rows for settings in points)
    other_rows = FLOAT32 * shape.n_rows * shape.dimensions
    other_rows += index_bytes(shape) * any(map(has_neighborhoods, points))
    return other_rows * bool(n_held_out) + solve_bytes(shape, points, n_held_out)


def fit_bytes(shape: Shape, points: Sequence[AnySettings]) -> int:
    """What a fit holds beside the model that it makes."""
    preprocessing = preprocessing_bytes(shape, points[0])
    return READING_BYTES + max(
        race_bytes(shape, points[0]), preprocessing, calibration_bytes(shape, points)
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


def race_bytes(shape: Shape, settings: AnySettings) -> int:
    """What choosing the settings holds. That is over before the model is made."""
    if AUTO not in (settings.power, settings.scale, settings.alpha, settings.gamma):
        return 0
    n_rows = min(shape.n_rows, trials.sample_size(shape.columns, shape.non_zeros))
    if shape.non_zeros:
        sample = replace(shape, n_rows=n_rows)
        raw_scaled_and_centred = 2 * n_rows * shape.raw_row_bytes + _sparse_pca_bytes(sample)
    else:
        real = FLOAT64 if shape.columns <= NARROW else FLOAT32
        raw_scaled_and_centred = 4 * real * n_rows * shape.columns
    reduced = FLOAT32 * n_rows * shape.dimensions
    return raw_scaled_and_centred + min(trials.CACHED_BYTES, 8 * reduced) + 6 * reduced
