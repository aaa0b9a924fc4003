"""Wording that the terminal and the report share. Light, like `protocol`."""

import math
import shlex
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from llknn.definitions import spell
from llknn_pipeline.results import (
    AcceptanceInfo,
    Accuracies,
    BaselineFigures,
    PointResult,
    PrecisionCurve,
    Values,
)

_SHOWN_CLASSES = 5
_SHOWN_SHARES = (0.5, 0.8, 0.9)


def option_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_options(settings: Mapping[str, Any]) -> str:
    """Values as they would be typed."""
    words = []
    for name, value in settings.items():
        if isinstance(value, bool):
            words.append(option_name(name if value else f"no_{name}"))
        else:
            for each in value if isinstance(value, tuple | list) else [value]:
                words += [option_name(name), spell(each)]
    return shlex.join(words)


def as_command(name: str, arguments: list[Any], options: Mapping[str, Any]) -> str:
    """The command line that does what a call did."""
    return f"{shlex.join(['llknn', name, *map(str, arguments)])} {as_options(options)}".strip()


def percent(share: float | None, digits: int = 2) -> str:
    return "" if share is None else f"{100 * share:.{digits}f}%"


def has_top_5(result: PointResult) -> bool:
    """Whether being among the best five classes says anything."""
    return result["n_classes"] > 5


def measures(result: PointResult) -> dict[str, str]:
    """The keys of the figures to set side by side, and their headings. Older runs lack some."""
    headings = {
        "accuracy": "accuracy",
        "mean_class_accuracy": "mean over classes",
        "macro_f1": "macro F1",
        "auc": "AUC",
        "average_precision": "average precision",
    }
    return {key: heading for key, heading in headings.items() if key in result}


def figure(figures: Mapping, measure: str) -> tuple[str, str]:
    """As it is customary to print it, and its spread over the splits. Either may be empty."""
    value, deviation = figures.get(measure), figures.get(f"{measure}_std")
    if value is not None and measure in ("auc", "average_precision"):
        return f"{value:.3f}", f"± {deviation:.3f}" if deviation else ""
    return percent(value), f"± {100 * deviation:.2f}" if deviation else ""


def yardsticks(result: PointResult) -> list[str]:
    """What the accuracy and the average precision are to be read against."""
    lines = []
    if "majority_accuracy" in result:
        lines.append(
            f"Always answering the commonest class scores {percent(result['majority_accuracy'])}"
        )
    if "average_precision" in result:
        lines.append(f"Average precision is that of the rarer class, {result['positive_class']!r}")
    return lines


def varied_names(points: list[PointResult]) -> list[str]:
    return list(dict.fromkeys(name for point in points for name in point["varies"]))


def value_of(point: PointResult, name: str) -> object:
    """Of a setting, or of anything else that a sweep varies."""
    return (point["settings"] | point["varies"]).get(name, "")


def classifiers(result: PointResult) -> dict[str, Accuracies]:
    """Each rule's figures, those of a mix of them that tuning chose, and each baseline's."""
    mixed = {} if result["rule"] in result["rules"] else {result["rule"]: result}
    return {**mixed, **result["rules"], **result["baselines"]}


def verdict(name: str, baseline: BaselineFigures) -> str:
    points = f"{100 * abs(baseline['lead']):.2f} points"
    outcome = {"tie": f"{name} ties with llknn", "llknn": f"llknn beats {name} by {points}"}.get(
        baseline["winner"], f"{name} WINS: it beats llknn by {points}"
    )
    certainty = "significant" if baseline["significant"] else "within chance"
    return f"{outcome} ({certainty}: {baseline['test']} p = {baseline['p_value']:.2g})"


def unseen_classes(result: PointResult) -> str | None:
    if not result.get("of_unseen_classes"):
        return None
    names, known = result["unseen_classes"], result["known_class_accuracy"]
    shown = ", ".join(
        [*map(repr, names[:_SHOWN_CLASSES]), *["..."] * (len(names) > _SHOWN_CLASSES)]
    )
    return (
        f"{result['of_unseen_classes']:,} test rows are of classes that the model never saw "
        f"({shown}), and count as wrong"
    ) + ("" if known is None else f"; on the others, accuracy is {100 * known:.2f}%")


def surest_answers(curve: PrecisionCurve) -> str:
    steps = sorted({bisect_left(curve["share"], share) for share in _SHOWN_SHARES})
    first, *others = [
        (percent(curve["share"][at], 0), percent(curve["precision"][at])) for at in steps
    ]
    more = "".join(f"; of {share}, {precision}" for share, precision in others)
    return f"Of the surest {first[0]} of answers, {first[1]} are right{more}"


def threshold(acceptance: AcceptanceInfo) -> str:
    """What a fit has made of `min_precision`."""
    level, n_rows = f"{100 * acceptance['min_precision']:g}%", acceptance["n_rows"]
    if acceptance["threshold"] is not None:
        return (
            f"For a precision of {level}, answers are accepted from a confidence of "
            f"{acceptance['threshold']:.4f}: {percent(acceptance['accepted_share'], 1)} of "
            f"{n_rows:,} held-out rows"
        )
    reachable = math.floor(1000 * acceptance["reachable"]) / 1000  # So that asking for it works.
    cause = f"{n_rows:,} held-out rows prove at most --min-precision {reachable:g}"
    return (
        f"A precision of {level} CANNOT be promised, so no answer is accepted: "
        f"{cause if n_rows else 'no training rows were held out'}"
    )


def accepted_rows(result: PointResult) -> list[str]:
    """What came of `min_precision` in a run."""
    asked = [each for split in result["splits"] if (each := split.get("acceptance"))]
    unmet = [each for each in asked if each["threshold"] is None]
    lines = []
    if len(unmet) < len(asked) and result["accepted_share"] is not None:
        precision = result.get("accepted_precision")
        outcome = "" if precision is None else f", and {percent(precision)} of those are right"
        lines.append(
            f"For a precision of {100 * asked[0]['min_precision']:g}%, "
            f"{percent(result['accepted_share'])} of the rows are accepted{outcome}"
        )
    if unmet:
        which = f" (in {len(unmet)} of {len(asked)} splits)" if len(asked) > 1 else ""
        lines.append(threshold(min(unmet, key=lambda each: each["reachable"])) + which)
    return lines


def alarms(result: PointResult) -> list[str]:
    """Reasons to distrust a run's answers."""
    lines = [f"WARNING: {warning}" for warning in result.get("warnings", [])]
    if (drift := result.get("drift")) and drift["drifted"]:
        has_promise = result["settings"].get("min_precision") is not None
        lines.append(
            f"DRIFT: {percent(drift['novel_share'], 1)} of the rows are novel, against "
            f"{percent(drift['usual_share'], 1)} in training, so the "
            f"{'promised precision' if has_promise else 'confidence'} may not hold"
        )
    return lines


def rows_coded_over(result: PointResult) -> str:
    """The rows that its gaps cover."""
    if (most := result["settings"].get("neighbors", "all")) == "all":
        return "all training rows"
    mean = result["mean_neighbors"]
    return f"each row's nearest training rows ({mean:,.0f} on average, at most {most:,})"


def index_recall(recall: float) -> str:
    return f"The index finds {recall:.0%} of a row's nearest training rows"


def why_no_confidence(settings: Values) -> str:
    if settings["calibration_rows"] == 0:
        return "calibration_rows is 0"
    return "no class has rows in two groups, or two that differ, so none could be held out"
