"""Arranging a sweep's points into curves."""

from typing import Any

from llknn.definitions import spell
from llknn_pipeline.phrases import value_of, varied_names
from llknn_pipeline.report import charts
from llknn_pipeline.results import Accuracies, Measure, PointResult


def sweep_charts(points: list[PointResult]) -> list[str]:
    """Curves along the setting with the most values, and along any other that needs its own."""
    names = varied_names(points)
    counts = {name: len({value_of(point, name) for point in points}) for name in names}
    measure = points[0]["paper"].get("measure", "accuracy")
    drawn, covered = [], set[int]()
    for name in sorted(names, key=lambda name: -counts[name]):
        others = [other for other in names if other != name and not _follows(points, other, name)]
        groups: dict[str, dict[Any, int]] = {}
        for number, point in enumerate(points):
            others_at = ", ".join(f"{other} {spell(value_of(point, other))}" for other in others)
            groups.setdefault(others_at, {})[value_of(point, name)] = number
        groups = {others_at: line for others_at, line in groups.items() if len(line) > 1}
        shown = {number for line in groups.values() for number in line.values()}
        if shown - covered:
            covered |= shown
            curves = {
                others_at: _lines(points, line, measure) for others_at, line in groups.items()
            }
            drawn.append(charts.sweep(name, curves, measure))
    return drawn


def _follows(points: list[PointResult], name: str, leader: str) -> bool:
    """Whether `leader` decides `name`, as the training size decides Caltech's dimensions."""
    pairs = {(value_of(point, leader), value_of(point, name)) for point in points}
    return len(pairs) == len(dict(pairs))


def _lines(points: list[PointResult], line: dict[Any, int], measure: Measure) -> dict[str, list]:
    is_numeric = all(type(value) in (int, float) for value in line)
    lines: dict[str, list] = {}
    for value in sorted(line) if is_numeric else line:
        point = points[line[value]]
        classifiers: dict[str, Accuracies] = {**point["rules"], **point["baselines"]}
        for classifier, figures in classifiers.items():
            lines.setdefault(classifier, []).append((value, figures[measure]))
    return lines
