"""What the task of a baseline holds."""

from llknn.defaults import KERNEL_ROWS
from llknn.settings import AskedSettings
from llknn_pipeline.stages.memory.fitting import (
    fit_bytes,
)
from llknn_pipeline.stages.memory.shapes import (
    FLOAT32,
    FLOAT64,
    READING_BYTES,
    Columns,
    Shape,
    bare_rows_bytes,
    raced_shape,
)
from llknn_pipeline.stages.memory.solving import index_bytes, model_bytes, rows_bytes, solve_bytes

_SCIKIT_LEARN_BYTES = 80 << 20
# As in `llknn.baselines`, which takes a second to import.
_BASELINE_SAMPLE_ROWS = 10_000
_BASELINE_FOLD_ROWS, _SVM_CACHE_BYTES, _LARGE_SVM_CACHE_BYTES = 8000, 200 << 20, 1000 << 20
# Boosting holds each value in float64, twice while it is binned, and as its bin; a score and two
# derivatives for each row and class; and histograms for each column, and trees for each class.
_BOOSTING_VALUE_BYTES, _BOOSTING_SCORE_BYTES = 17, 16
_BOOSTING_COLUMN_BYTES, _BOOSTING_CLASS_BYTES = 400_000, 7_000_000


def baseline_bytes(name: str, n_rows: int, columns: Columns, n_classes: int) -> int:
    """What the task of one baseline holds."""
    shape, fixed = (
        Shape.before_fit(n_rows, columns, AskedSettings()),
        _SCIKIT_LEARN_BYTES + READING_BYTES,
    )
    if name == "knn3":
        shape = raced_shape(shape, AskedSettings())
        copy_of_its_rows = bare_rows_bytes(n_rows, shape.dimensions)
        return fixed + rows_bytes(shape, AskedSettings()) + index_bytes(shape) + copy_of_its_rows
    raw_row = shape.raw_row_bytes if shape.non_zeros else FLOAT32 * columns.n_raw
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
        scores_and_gradients = 4 * FLOAT64 * n_rows * n_classes
        history_of_weights = 32 * FLOAT64 * shape.scaled_columns * n_classes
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
        return (FLOAT32 + FLOAT64) * size**2 + min(_SVM_CACHE_BYTES, FLOAT32 * size**2)

    if n_rows <= KERNEL_ROWS:
        return with_gram(n_rows)
    return max(with_gram(_BASELINE_FOLD_ROWS), _LARGE_SVM_CACHE_BYTES)
