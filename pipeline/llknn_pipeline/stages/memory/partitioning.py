"""When a model is partitioned, and what its fit and its cache then hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from llknn.defaults import planned
from llknn.model import FittedPoint
from llknn.partitioned.cached_rows import LEAST_CACHE_BYTES, WINDOW_BYTES, bytes_a_row
from llknn.partitioned.dividing import PART_BYTES, usual_cell_rows
from llknn.preprocessing.fit import SPARSE_SAMPLE_VALUES
from llknn.settings import AskedSettings
from llknn_cluster import ProcessMemory
from llknn_pipeline.stages.memory.fitting import (
    DECOMPOSITION_BYTES_AN_ENTRY,
    preprocessing_bytes,
    race_bytes,
)
from llknn_pipeline.stages.memory.shapes import (
    PROCESS_BYTES,
    READING_BYTES,
    AnySettings,
    Columns,
    Shape,
    bare_rows_bytes,
    has_neighborhoods,
)
from llknn_pipeline.stages.memory.solving import model_bytes, rows_bytes, solve_bytes
from llknn_pipeline.stages.partitioned.survey import SPARSE_SAMPLE_ROWS
from llknn_pipeline.stores.parts import Cache

# A model whose rows take more is partitioned, whatever the cluster, so that all make the same one.
PARTITIONED_BYTES = 256 << 20
BUCKET_BYTES = 64 << 20  # Of test rows.
MEASURING_CACHE_BYTES = 320 << 20
# A part is read, joined, sorted, encoded and written.
_PART_COPIES = 6
_KEYS_BYTES = 32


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
    needed = rows_bytes(shape, settings) + preprocessing_bytes(shape, settings)
    return needed, advice(points, n_rows, columns)


def is_partitioned(n_rows: int, columns: Columns | int, points: Sequence[AnySettings]) -> bool:
    """The papers' MFA and random projection are fitted in one place."""
    width = Shape.before_fit(n_rows, columns, points[0]).dimensions
    can_be = all(map(has_neighborhoods, points)) and points[0].reduce != "mfa"
    return (
        can_be and points[0].project is None and bare_rows_bytes(n_rows, width) > PARTITIONED_BYTES
    )


def advice(points: Sequence[AnySettings], n_rows: int, columns: Columns | int) -> str:
    """What to do about a model that must be in memory, if its size is what needs so much."""
    if not is_partitioned(
        n_rows, columns, [replace(points[0], neighbors=1, reduce="pca", project=None)]
    ):
        return ""
    needed = [] if all(map(has_neighborhoods, points)) else ["--neighbors 512"]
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
    moments = 3 * DECOMPOSITION_BYTES_AN_ENTRY * shape.columns**2 * (settings.reduce != "none")
    if shape.non_zeros:  # There are no moments. A sample is read, joined and cut into blocks.
        n_sampled = min(SPARSE_SAMPLE_ROWS, SPARSE_SAMPLE_VALUES / shape.non_zeros)
        sample = replace(shape, n_rows=min(shape.n_rows, int(n_sampled)))
        moments = 3 * sample.n_rows * sample.raw_row_bytes + preprocessing_bytes(sample, settings)
    measuring = MEASURING_CACHE_BYTES + 2 * WINDOW_BYTES + _index_of_cells_bytes(shape)
    return READING_BYTES + max(
        race_bytes(shape, settings), moments, _PART_COPIES * PART_BYTES, measuring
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
