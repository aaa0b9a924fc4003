"""From a job file's tables to the points of its sweep."""

from collections.abc import Mapping
from itertools import product
from typing import cast

from llknn.definitions import names_of, pick, refuse_unknown
from llknn.errors import InputError
from llknn.settings import AskedSettings
from llknn_pipeline.evaluation import EvaluationOptions
from llknn_pipeline.job_file import EvaluationJob, Table
from llknn_pipeline.point import Point
from llknn_pipeline.protocol import KINDS, Protocol
from llknn_pipeline.results import Paper

_MOST_POINTS = 10_000
_SWEEPABLE = [*names_of(AskedSettings), *names_of(Protocol)]


def points_of(
    job: EvaluationJob, overrides: Mapping[str, object], *, has_test: bool
) -> list[Point]:
    """Each of `[[points]]` at each combination of `[sweep]`. `overrides` beat the file."""
    _check_tables(job)
    # Another kind of protocol replaces the file's; the same kind only changes it.
    is_another_kind = any(name in overrides and name not in job.protocol for name in KINDS)
    overridden = {*overrides, *(names_of(Protocol) if has_test or is_another_kind else ())}

    def in_force(table: Table) -> Table:
        return {name: value for name, value in table.items() if name not in overridden}

    shared, sweep = in_force(job.settings | job.protocol) | dict(overrides), in_force(job.sweep)
    points: dict[str, Point] = {}
    for listed in job.points or [{}]:
        own = {name: value for name, value in listed.items() if name != "paper"}
        # A point that an option has changed is not the one that was published.
        is_changed = any(name in overridden and overrides.get(name) != own[name] for name in own)
        paper = _checked_paper(job.paper, {} if is_changed else listed.get("paper", {}))
        for values in product(*sweep.values()):
            varies = in_force(own) | dict(zip(sweep, values, strict=True))
            key = repr(sorted(varies.items()))
            if key not in points or not is_changed:
                points[key] = Point.of(shared | varies, varies, paper)
            if len(points) > _MOST_POINTS:
                raise InputError(f"the sweep has more than {_MOST_POINTS:,} points")
    return list(points.values())


def _check_tables(job: EvaluationJob) -> None:
    for name in pick(job.settings, EvaluationOptions):
        raise InputError(f"{name!r} is no setting: move it to the top of the job file")
    refuse_unknown(job.settings, names_of(AskedSettings), "[settings]")
    refuse_unknown(job.protocol, names_of(Protocol), "[protocol]")
    refuse_unknown(job.sweep, _SWEEPABLE, "[sweep]")
    for name, values in job.sweep.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{name} in [sweep] must be a list of values")
    for listed in job.points:
        if not isinstance(listed, dict):
            raise InputError("points must be tables, each under a [[points]] line")
        refuse_unknown(listed, [*_SWEEPABLE, "paper"], "[[points]]")


def _checked_paper(shared: Table, own: object) -> Paper:
    if not isinstance(own, dict):
        raise InputError("paper must be a table of the published figures")
    paper = shared | own
    refuse_unknown(paper, Paper.__annotations__, "paper")
    for name, value in paper.items():
        if name == "measure" and value not in ("accuracy", "mean_class_accuracy"):
            raise InputError("measure in paper must be accuracy or mean_class_accuracy")
        if name != "measure" and type(value) not in (int, float):
            raise InputError(f"{name} in paper must be a number, not {value!r}")
    return cast(Paper, paper)
