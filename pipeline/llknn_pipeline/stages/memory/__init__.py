"""Projecting a job's memory from shapes and settings, before any of it is spent.

`benchmarks/memory_projection.py` sets these figures beside measured peaks.
"""

from llknn_pipeline.stages.memory.baselines import baseline_bytes
from llknn_pipeline.stages.memory.fitting import changed_model_bytes, fit_bytes
from llknn_pipeline.stages.memory.partitioning import (
    BUCKET_BYTES,
    MEASURING_CACHE_BYTES,
    Need,
    advice,
    is_partitioned,
    least_fit_bytes,
    need_partitioned,
    need_whole,
    partitioned_fit_bytes,
)
from llknn_pipeline.stages.memory.shapes import (
    PROCESS_BYTES,
    AnySettings,
    Columns,
    Shape,
    bare_rows_bytes,
    columns_of,
    raced_shape,
)
from llknn_pipeline.stages.memory.solving import model_bytes, solve_bytes

__all__ = [
    "BUCKET_BYTES",
    "MEASURING_CACHE_BYTES",
    "PROCESS_BYTES",
    "AnySettings",
    "Columns",
    "Need",
    "Shape",
    "advice",
    "bare_rows_bytes",
    "baseline_bytes",
    "changed_model_bytes",
    "columns_of",
    "fit_bytes",
    "is_partitioned",
    "least_fit_bytes",
    "model_bytes",
    "need_partitioned",
    "need_whole",
    "partitioned_fit_bytes",
    "raced_shape",
    "solve_bytes",
]
