"""Gathering a run's figures, charts and examples, and filling the template with them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from llknn.definitions import spell
from llknn.errors import InputError
from llknn.settings import RULES
from llknn_pipeline import phrases
from llknn_pipeline.report import charts
from llknn_pipeline.report.examples import Case, Copy, Examples
from llknn_pipeline.report.sweeps import sweep_charts
from llknn_pipeline.results import RunResult
from llknn_pipeline.storage.streams import atomic_file
from llknn_pipeline.stores.run import Run

_GRID_CLASSES = 26
_WORST = 15
_LISTED_CLASSES = 2000


@dataclass
class _Shown:
    """The examples, or why there are none."""

    cases: list[Case] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    n_splits_searched: int = 0
    why_missing: str | None = None


class _Scored:
    """The tables and charts of a run whose test rows have labels."""

    def __init__(self, result: RunResult) -> None:
        n_classes, per_class = len(result["classes"]), result["per_class"]
        support, confusion = np.array(per_class["support"]), np.array(result["confusion"])
        worst_first = sorted(
            np.flatnonzero(support), key=lambda at: (per_class["accuracy"][at], -support[at])
        )
        self.n_tested_classes, self.ranked_classes = len(worst_first), worst_first[:_LISTED_CLASSES]

        errors = confusion[confusion[:, 0] != confusion[:, 1]]
        self.worst_pairs = errors[np.argsort(-errors[:, 2], kind="stable")[:_WORST]].tolist()
        self.largest_error = errors[:, 2].max(initial=1)
        self.grid = self.confusion_chart = None
        if n_classes <= _GRID_CLASSES:
            grid = np.zeros((n_classes, n_classes), int)
            grid[confusion[:, 0], confusion[:, 1]] = confusion[:, 2]
            self.grid = grid.tolist()
        else:
            self.confusion_chart = charts.confusion(confusion, n_classes)
        # Long names do not fit over a column of the confusion matrix.
        self.is_numbered = self.grid is None or max(map(len, result["classes"])) > 4

        accuracies = {
            rule: [split["rules"][rule]["accuracy"] for split in result["splits"]] for rule in RULES
        }
        accuracies |= {name: baseline["splits"] for name, baseline in result["baselines"].items()}
        self.spread_chart = len(result["splits"]) > 1 and charts.spread(accuracies)
        self.calibration_chart = any(result["bins"]["rows"]) and charts.calibration(result["bins"])
        self.precision_chart = _precision_chart(result)
        self.sweep_charts = sweep_charts(result["points"]) if result["points"] else []
        self.has_paper = bool(result["paper"].keys() - {"measure"})
        self.own_seconds = sum(result["seconds"].get(each, 0) for each in ("tune", "fit", "solve"))


def _precision_chart(result: RunResult) -> str | None:
    if not (curve := result.get("precision_by_share")):
        return None
    share, precision = result["accepted_share"], result["accepted_precision"]
    level = cast(float | None, result["settings"]["min_precision"])
    return charts.precision(curve, level, (share, precision) if share and precision else None)


def write_html(run: Run, location: str) -> None:
    result, manifest = run.metrics(), run.manifest
    units = [unit for unit in run.units_of_first_point if unit.n_test]
    gaps = [run.results(unit, "gap")[:, 0] for unit in units]
    source, is_scored = manifest.sources.train or manifest.sources.test or "", "rules" in result
    templates = Environment(
        loader=PackageLoader("llknn_pipeline.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": phrases.percent, "count": "{:,}".format, "spell": spell}
    page = templates.get_template("page.html").render(
        result=result,
        manifest=manifest,
        phrases=phrases,
        title=result.get("title") or source.rpartition("/")[2],
        scored=_Scored(result) if is_scored else None,
        predicted=[] if is_scored else _predicted_counts(run),
        examples=_examples(run, is_scored) if units else _Shown(),
        gap_chart=gaps
        and charts.gaps(np.concatenate(gaps), cast(float, result["settings"]["tol"])),
    )
    with atomic_file(location) as file:
        file.write(page.encode())


def _examples(run: Run, is_scored: bool) -> _Shown:
    try:
        examples = Examples(run)
        return _Shown(
            examples.mistakes() if is_scored else examples.doubts(),
            examples.copies(),
            examples.n_splits,
        )
    except InputError as error:
        return _Shown(why_missing=str(error))


def _predicted_counts(run: Run) -> list[tuple[str, int]]:
    labels = run.results(run.units[0], "top_class")[:, 0, 0]
    counts = np.bincount(labels, minlength=len(run.classes)).tolist()
    return Counter(dict(zip(run.classes, counts, strict=True))).most_common(_LISTED_CLASSES)
