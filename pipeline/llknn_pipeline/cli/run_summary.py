"""The result of an evaluation or a prediction, as text for people.

By default it keeps to what anyone can read. `details` adds both rules, the settings, the solver
and the papers' measures; a job that has a paper's figures always gets those.
"""

from collections.abc import Mapping

from llknn.definitions import spell
from llknn.settings import RULES
from llknn_pipeline.cli.layout import Lines, main_settings, table, tuning_lines
from llknn_pipeline.phrases import (
    accepted_rows,
    alarms,
    classifiers,
    figure,
    has_top_5,
    index_recall,
    measures,
    rows_coded_over,
    surest_answers,
    unseen_classes,
    value_of,
    varied_names,
    verdict,
    why_no_confidence,
    yardsticks,
)
from llknn_pipeline.results import PointResult, RunResult


def run_summary(result: RunResult, details: bool) -> Lines:
    points: list[PointResult] = result["points"] or [result]
    details = details or any(point["paper"] for point in points)
    yield from _what_was_run(result, details)
    if "rules" in result:
        yield ""
        yield from _sweep(points, details) if result["points"] else _figures(result, details)
        yield ""
    if not result["points"]:
        yield from accepted_rows(result)
    yield from _cautions(result, points)
    if details:
        worst = max(points, key=lambda point: point["max_gap"])
        solver = worst["splits"][0]["solver"]
        yield f"Largest gap {worst['max_gap']:.1e}, by {solver}, over {rows_coded_over(worst)}"
    if recalls := [recall for point in points if (recall := point.get("recall"))]:
        yield index_recall(min(recalls))
    yield f"Took {result['seconds']['wall']:.1f} s"
    outputs = {
        "Run": result.get("run"),
        "Report": result.get("report"),
        "Export": result.get("export"),
    }
    yield from (f"{name}: {location}" for name, location in outputs.items() if location)


def _what_was_run(result: RunResult, details: bool) -> Lines:
    if title := result.get("title"):
        yield title
    for number, note in enumerate(result["notes"]):
        yield f"  {note}" if number else f"Read {note}"
    if result["points"]:
        yield f"{len(result['points'])} points; the first uses {result['protocol']}"
    else:
        yield (
            f"{result['n_test']:,} test rows against {result['n_train']:,} training rows of "
            f"{result['n_classes']:,} classes: {result['protocol']}"
        )
    if skipped := result.get("skipped"):
        by_another = result.get("skipped_by_another_model")
        aside = f"; another model labelled {by_another:,} of those" if by_another else ""
        yield f"{skipped:,} rows were left out, as earlier runs have labelled them{aside}"
    if tuned := result.get("tuned"):
        yield from tuning_lines(tuned)
    elif not result["points"] and (details or "tuned" in result):  # An evaluation has that key.
        splits = result["splits"]
        which = " (split 1)" * any(each["settings"] != result["settings"] for each in splits)
        size = f"{splits[0]['n_dimensions']} dimensions, " * details
        yield f"Model{which}: {size}{main_settings(result['settings'])}"


def _with_spread(figures: Mapping, measure: str) -> str:
    return " ".join(figure(figures, measure)).strip()


def _figures(result: RunResult, details: bool) -> Lines:
    headings = measures(result)
    if "auc" in headings and not details:  # There is no room for all.
        del headings["mean_class_accuracy"]
    if has_top_5(result) or details:
        headings["top5_accuracy"] = "in the top 5"
    paper: Mapping = result["paper"]
    is_by_class = paper.get("measure") == "mean_class_accuracy"
    paper_heading = "paper (over classes)" if is_by_class else "paper"
    rows = [["", *headings.values(), paper_heading if paper else ""]]
    shown = classifiers(result) if details else {"llknn": result, **result["baselines"]}
    for name, figures in shown.items():
        mark = " *" if name == result["rule"] else ""
        published = f"{paper[name]:.2f}%" if name in paper else ""
        rows.append([name + mark, *(_with_spread(figures, each) for each in headings), published])
    yield from table(rows)

    yield ""
    if details:
        yield f"* the chosen rule. TAR {result['tar']:.2f}, FAR {result['far']:.2f}"
    yield from yardsticks(result)
    if (error := result["calibration_error"]) is not None:
        yield f"Confidence is off by {100 * error:.1f} points on average (the calibration error)"
    if curve := result.get("precision_by_share"):
        yield surest_answers(curve)
    for name, baseline in result["baselines"].items():
        yield f"{verdict(name, baseline)}; {name} took {baseline['seconds']:.1f} s"


def _sweep(points: list[PointResult], details: bool) -> Lines:
    varied, measure = varied_names(points), points[0]["paper"].get("measure", "accuracy")
    ours = [*RULES, *points[0]["baselines"], *(["tar", "far"] if details else [])]
    published = [name for name in ours if any(name in point["paper"] for point in points)]
    rows = [[*varied, *ours, *(f"paper {name}" for name in published)]]
    for point in points:
        paper: Mapping = point["paper"]
        row = [spell(value_of(point, name)) for name in varied]
        row += [_with_spread(each, measure) for each in point["rules"].values()]
        row += [_with_spread(each, measure) for each in point["baselines"].values()]
        row += [f"{point['tar']:.2f}", f"{point['far']:.2f}"] if details else []
        rows.append(row + [f"{paper[name]:.2f}" if name in paper else "" for name in published])
    yield f"{measure.replace('_', ' ').capitalize()}:"
    yield from table(rows, n_left=len(varied))
    for name in points[0]["baselines"]:
        if wins := sum(point["baselines"][name]["winner"] == name for point in points):
            yield f"{name} WINS at {wins} of {len(points)} points"


def _cautions(result: RunResult, points: list[PointResult]) -> Lines:
    counts = {
        "did NOT reach tol; their gaps are in the results": [p["unconverged"] for p in points],
        "had no positive coefficient, and took their nearest row's class": [
            p["by_nearest_row"] for p in points
        ],
        "are identical to training rows": [p["seen_in_training"] for p in points],
    }
    for meaning, by_point in counts.items():
        if max(by_point):
            yield f"{'Up to ' if len(points) > 1 else ''}{max(by_point):,} test rows {meaning}"
    for line in alarms(result):
        yield f"{line} (at the first point)" if result["points"] else line
    if warning := unseen_classes(result):
        yield warning
    if not result["splits"][0].get("calibrated", True) and result["settings"]["calibration_rows"]:
        yield f"There is no confidence: {why_no_confidence(result['settings'])}"
