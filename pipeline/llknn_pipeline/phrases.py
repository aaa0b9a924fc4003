"""Wording that the terminal and the report share. Light, like `protocol`."""

import shlex
from collections.abc import Mapping
from typing import Any

from llknn.definitions import spell
from llknn_pipeline.results import Accuracies, BaselineFigures, PointResult, Values

_SHOWN_CLASSES = 5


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
