"""Projecting a job's memory from shapes and settings, before any of it is spent."""

from dataclasses import dataclass

from llknn.defaults import KERNEL_ROWS, most_dimensions
from llknn.devices.cpu import CPU
from llknn.settings import Settings
from llknn.solvers.dictionary import GRAM_BYTES
from llknn.solvers.plan import Plan

# The interpreter, with NumPy, SciPy, numba, Zarr and Dask loaded.
PROCESS_BYTES = 300 << 20
_READING_BYTES = 48 << 20


@dataclass(frozen=True)
class Shape:
    n_rows: int  # Training rows.
    columns: int  # Before preprocessing.
    dimensions: int  # After it.

    @classmethod
    def before_fit(cls, n_rows: int, columns: int, settings: Settings) -> "Shape":
        return cls(n_rows, columns, most_dimensions(settings, n_rows, columns))


def _real_bytes(settings: Settings) -> int:
    return 8 if settings.alpha == 0 else 4


def _is_batched(shape: Shape, settings: Settings, plan: Plan | None) -> bool:
    """Whether a solver may hold dense codes. Unplanned, `auto` does so only on short models."""
    solver = plan.solver if plan else settings.solver
    return solver in ("admm", "fista") or (
        solver == "auto" and shape.n_rows < 16 * shape.dimensions
    )


def model_bytes(shape: Shape, settings: Settings, plan: Plan | None = None) -> int:
    """What a process holds once for a model, whatever its threads do."""
    real = _real_bytes(settings)
    rows = shape.n_rows * (shape.dimensions * (4 if real == 4 else 12) + 48)
    gram = shape.n_rows**2 * real
    stores_gram = plan.use_gram if plan else gram <= GRAM_BYTES
    inverse = min(gram, 3 * rows) if _is_batched(shape, settings, plan) else 0
    return rows + gram * stores_gram + inverse + 8 * shape.columns * shape.dimensions


def solve_bytes(shape: Shape, settings: Settings, block_rows: int, plan: Plan | None = None) -> int:
    """What one block task holds."""
    arrays = 12 if _is_batched(shape, settings, plan) else 2
    batch = min(block_rows, CPU.batch_rows(shape.n_rows)) * shape.n_rows * _real_bytes(settings)
    return _READING_BYTES + 8 * block_rows * shape.dimensions + arrays * batch


def tuning_bytes(n_rows: int, columns: int) -> int:
    """What one tuning trial holds: a subsample, raw and reduced, its decomposition and a Gram."""
    rows = min(n_rows, KERNEL_ROWS)
    return _READING_BYTES + 12 * rows * columns + 28 * min(rows, columns) ** 2 + 5 * rows**2


def fit_bytes(shape: Shape, settings: Settings) -> int:
    """What a fit holds beside the model that it makes. Only wide data is held raw."""
    columns = settings.project or shape.columns
    if settings.reduce == "none":
        decomposition = 0
    elif shape.n_rows >= columns:
        decomposition = 28 * columns**2
    else:
        decomposition = 4 * shape.n_rows * (columns + 4 * shape.n_rows)
    projection = 8 * shape.columns * (settings.project or 0)
    reduced = 4 * shape.n_rows * shape.dimensions * (5 if settings.reduce == "mfa" else 1)
    calibration = solve_bytes(shape, settings, settings.calibration_rows)
    return _READING_BYTES + projection + max(decomposition + reduced, calibration)
