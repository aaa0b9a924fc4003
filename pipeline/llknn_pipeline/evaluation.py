"""An evaluation as it is asked for, by the function, the command and a job file alike. Light."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from llknn.definitions import Allowed, pick
from llknn.errors import InputError
from llknn_cluster import ClusterOptions
from llknn_pipeline.point import Point
from llknn_pipeline.readers.options import ReadOptions

BASELINES = ("knn", "logreg", "svm", "boosting", "src", "knn3")


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions:
    """Those that are neither settings nor the protocol, nor say how to read or where to run."""

    test: str | None = None
    test_features: str | None = None
    test_labels: str | None = None
    out: str | None = None
    export: str | None = None
    tune: bool = False
    compare: list[str] = field(default_factory=list)
    block_rows: int | None = None
    device: str = "cpu"

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "EvaluationOptions":
        """Checked, from those of `values` that are its own."""
        own: dict = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in pick(values, cls).items()
        }
        own["tune"] = bool(own.get("tune"))
        own["compare"] = _checked_baselines(own.get("compare") or ())
        own["block_rows"] = checked_block_rows(own.get("block_rows"))
        return cls(**own)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    data: str
    points: Sequence[Point]
    options: EvaluationOptions
    read: ReadOptions
    cluster: ClusterOptions
    command: str  # The command line that repeats it.
    title: str | None = None


def checked_block_rows(value: object) -> int | None:
    return Allowed(int, 1, 1 << 20, words=(None,)).check("block_rows", value)


def _checked_baselines(names: str | Iterable[str]) -> list[str]:
    listed = names.split(",") if isinstance(names, str) else names
    chosen = list(dict.fromkeys(filter(None, (str(name).strip().lower() for name in listed))))
    for name in chosen:
        if name not in BASELINES:
            raise InputError(f"compare takes {', '.join(BASELINES)}, not {name!r}")
    return chosen
