"""What a fitted model holds, and a task that solves with it."""

from collections.abc import Sequence

from llknn import neighborhoods
from llknn.devices.cpu import CPU
from llknn.settings import AUTO, RULES, coding_key, for_rule
from llknn.solvers.dictionary import GRAM_BYTES
from llknn.solvers.plan import Plan
from llknn.training_rows import TrainingRows
from llknn_pipeline.stages.memory.shapes import (
    FLOAT32,
    FLOAT64,
    READING_BYTES,
    AnySettings,
    Shape,
    has_neighborhoods,
)

# A training row's label, digest, id and norms.
_ROW_FACTS_BYTES = 48
_SCALING_COLUMN_BYTES = 16  # A raw column's entries in a sparse scaling.
# A code's non-zero once it is ranked, and how many of them a code seldom exceeds.
_RANKED_ENTRY_BYTES, _NON_ZEROS, _NEIGHBORHOOD_NON_ZEROS = 64, 500, 50
_MOST_BLOCK_ROWS = 4096


def _real_bytes(settings: AnySettings) -> int:
    return FLOAT64 if settings.alpha == 0 else FLOAT32


def _is_batched(shape: Shape, settings: AnySettings, plan: Plan | None) -> bool:
    """Whether a solver may hold dense codes. Unplanned, `auto` does so only on short models."""
    if has_neighborhoods(settings):
        return False
    solver = plan.solver if plan else settings.solver
    return solver in ("admm", "fista") or (
        solver == "auto" and shape.n_rows < 16 * shape.dimensions
    )


def rows_bytes(shape: Shape, settings: AnySettings) -> int:
    """The rows and the map that makes them; after MFA, also those from before it."""
    # PCA keeps 1.5 times the dimensions for MFA to choose from.
    dimensions = shape.dimensions * (2.5 if settings.reduce == "mfa" else 1)
    rows = shape.n_rows * (FLOAT32 * dimensions + _ROW_FACTS_BYTES)
    matrix = 0 if settings.reduce == "none" else FLOAT64 * shape.scaled_columns * dimensions
    return int(rows + matrix + _SCALING_COLUMN_BYTES * shape.columns * bool(shape.non_zeros))


def _dictionary_bytes(shape: Shape, settings: AnySettings, plan: Plan | None) -> int:
    if has_neighborhoods(settings):
        return 0
    gram = shape.n_rows**2 * _real_bytes(settings)
    stores_gram = plan.use_gram if plan else gram <= GRAM_BYTES
    may_have_kernel = settings.kernel == "rbf" or settings.gamma != AUTO or stores_gram
    needs_float64 = settings.alpha == 0 or (may_have_kernel and settings.kernel != "linear")
    rows_in_float64 = FLOAT64 * shape.n_rows * shape.dimensions
    return gram * stores_gram + rows_in_float64 * needs_float64


def index_bytes(shape: Shape) -> int:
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
        rows_bytes(shape, points[0])
        + index_bytes(shape) * any(map(has_neighborhoods, codings))
        + sum(_dictionary_bytes(shape, settings, plan) for settings in kernels.values())
        + sum(_inverse_bytes(shape, settings, plan) for settings in codings)
    )


def solve_bytes(
    shape: Shape, points: Sequence[AnySettings], block_rows: int | None, plan: Plan | None = None
) -> int:
    """What one block task holds. Without `block_rows`, at the most that a block gets."""
    codings = _codings(points)
    if all(map(has_neighborhoods, codings)):
        batch_rows = neighborhoods.batch_rows(shape.n_rows)
    else:
        batch_rows = CPU.batch_rows(shape.n_rows)
    block_rows = max(_MOST_BLOCK_ROWS, batch_rows) if block_rows is None else block_rows
    batch_rows = min(batch_rows, block_rows)
    working = max(_working_bytes(shape, settings, batch_rows, plan) for settings in codings)
    non_zeros = sum(
        min(shape.n_rows, _NEIGHBORHOOD_NON_ZEROS if has_neighborhoods(each) else _NON_ZEROS)
        for each in codings
    )
    samples = 2 * FLOAT32 * block_rows * shape.dimensions  # In parts, and joined.
    return READING_BYTES + samples + working + batch_rows * non_zeros * _RANKED_ENTRY_BYTES


def _working_bytes(shape: Shape, settings: AnySettings, batch_rows: int, plan: Plan | None) -> int:
    """What a solver holds for one batch."""
    if isinstance(settings.neighbors, int):
        return neighborhoods.working_bytes(batch_rows, shape.dimensions, settings.neighbors)
    dense_arrays = (12 if _is_batched(shape, settings, plan) else 2) * _real_bytes(settings)
    return max(dense_arrays * batch_rows * shape.n_rows, 3 * _inverse_bytes(shape, settings, plan))
