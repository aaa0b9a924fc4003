"""From the reduced tallies to the figures of each of a run's points."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add, itemgetter

import msgspec
import numpy as np

from llknn.definitions import values_of
from llknn.metrics import RuleTally, Tally
from llknn.model import FittedPoint
from llknn.settings import RULES
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.results import Accuracies, Metrics, PointResult, RuleFigures, SplitResult
from llknn_pipeline.stages.accuracies import of_margins, of_split, over_splits
from llknn_pipeline.stages.compare import compare
from llknn_pipeline.stages.reliability import drift_of, precision_curve, reliability, warnings_of
from llknn_pipeline.stages.solve import Summary
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Run


@dataclass(frozen=True)
class _PointOnSplit:
    unit: Unit
    place: int  # Among the unit's points.
    model: ModelStore
    tally: Tally
    figures: dict[str, Accuracies]  # By rule; none without true labels.
    majority: Accuracies

    @property
    def fitted(self) -> FittedPoint:
        return self.model.points[self.place]

    @property
    def chosen_rule_tally(self) -> RuleTally:
        return self.tally.rules[self.fitted.settings.rule]

    @property
    def chosen_figures(self) -> Accuracies:
        return self.figures.get(self.fitted.settings.rule, {}) | self.majority


def summarize(run: Run, models: list[ModelStore], summary: Summary) -> list[PointResult]:
    """`models` are those of the run's units."""
    splits_of: list[list[_PointOnSplit]] = [[] for _ in run.manifest.points]
    positive_class = _positive_class(run, models)
    for unit, model in zip(run.units, models, strict=True):
        splits = _points_on_split(run, unit, model, summary, positive_class)
        for point, split in zip(unit.points, splits, strict=True):
            splits_of[point].append(split)
    points = [
        _summarize_point(run, point, splits, positive_class)
        for point, splits in enumerate(splits_of)
    ]
    if (test := run.open_test_data()).has_texts:
        tested = [run.row_numbers(unit.split, "test") for unit in run.units_of_first_point]
        points[0]["texts_cut_short"] = test.count_cut_short(np.unique(np.concatenate(tested)))
    return points


def _class_sizes(model: ModelStore) -> np.ndarray:
    return model.parts.class_sizes if model.partition else np.bincount(model.store.read("labels"))


def _positive_class(run: Run, models: list[ModelStore]) -> int | None:
    """Of two, the one with fewer training rows in all, or the second. None without margins."""
    if not run.has_results(run.units[0], "rule_margin"):
        return None
    first, second = sum(map(_class_sizes, models), np.zeros(2))
    return int(second <= first)


def _points_on_split(
    run: Run, unit: Unit, model: ModelStore, summary: Summary, positive_class: int | None
) -> list[_PointOnSplit]:
    places = range(len(unit.points))
    tallies = [summary.tallies.get((unit.number, place), Tally()) for place in places]
    figures = [{rule: of_split(own) for rule, own in tally.rules.items()} for tally in tallies]
    majority = Accuracies()
    if tallies[0].rules:
        support = tallies[0].rules[RULES[0]].per_class(len(run.classes)).support
        commonest = match_classes(model.classes, run.classes)[_class_sizes(model).argmax()]
        majority["majority_accuracy"] = float(support[commonest] / support.sum())
        if positive_class is not None:
            truth, margins = run.results(unit, "truth"), run.results(unit, "rule_margin")
            for place, (at, rule) in product(places, enumerate(RULES)):
                figures[place][rule] |= of_margins(truth, margins[:, place, at], positive_class)
    return [_PointOnSplit(unit, at, model, tallies[at], figures[at], majority) for at in places]


def _summarize_point(
    run: Run, point: int, splits: list[_PointOnSplit], positive_class: int | None
) -> PointResult:
    described, whole = run.manifest.points[point], reduce(add, (split.tally for split in splits))
    metrics = Metrics()
    if whole.rules:
        metrics = _metrics(run, splits, whole, positive_class, by_class=point == 0)
    recalls = [search.recall for split in splits for search in split.fitted.plan.searches]
    drifts = [drift for split in splits if (drift := drift_of(split.fitted, split.tally))]
    return {
        "varies": described.varies,
        "paper": described.paper,
        "protocol": described.protocol,
        **metrics,
        "n_train": round(np.mean([split.unit.n_train for split in splits])),
        "n_test": round(np.mean([split.unit.n_test for split in splits])),
        "n_classes": _n_classes(splits),
        "max_gap": whole.max_gap,
        "unconverged": whole.unconverged,
        "by_nearest_row": whole.by_nearest_row,
        "seen_in_training": whole.seen_in_training,
        "mean_neighbors": whole.neighbors / max(1, whole.n_rows),
        "recall": min(recalls, default=None),
        "accepted_share": whole.n_accepted / whole.n_rows if whole.n_rows else None,
        "drift": max(drifts, key=itemgetter("drifted", "novel_share"), default=None),
        "warnings": warnings_of([split.fitted for split in splits]),
        "settings": values_of(splits[0].fitted.settings),
        "splits": [_summarize_split(split) for split in splits],
    }


def _n_classes(splits: list[_PointOnSplit]) -> int:
    return max(len(split.model.classes) for split in splits)


def _metrics(
    run: Run,
    splits: list[_PointOnSplit],
    whole: Tally,
    positive_class: int | None,
    *,
    by_class: bool,
) -> Metrics:
    def figures(by_split: list[Accuracies], total: RuleTally) -> RuleFigures:
        details = _by_class(total, len(run.classes)) if by_class else RuleFigures()
        return {**over_splits(by_split), "calibration_error": total.calibration_error(), **details}

    chosen_rules = {split.fitted.settings.rule for split in splits}
    chosen_total = reduce(add, (split.chosen_rule_tally for split in splits))
    ours = [(split.unit, split.place) for split in splits]
    metrics: Metrics = {
        **figures([split.chosen_figures for split in splits], chosen_total),
        "rule": chosen_rules.pop() if len(chosen_rules) == 1 else "tuned",
        "tar": whole.true_activation_ratio(),
        "far": whole.false_activation_ratio(_n_classes(splits)),
        "rules": {
            rule: figures([split.figures[rule] for split in splits], whole.rules[rule])
            for rule in RULES
        },
        **_unseen_classes(run, splits),
        "accepted_precision": whole.n_accepted_right / whole.n_accepted
        if whole.n_accepted
        else None,
        "baselines": {
            name: compare(run, name, ours, positive_class) for name in run.request.compare
        },
    }
    if positive_class is not None:
        metrics["positive_class"] = run.classes[positive_class]
    if by_class:
        metrics["classes"] = run.classes
        # The driver reads four arrays of every block for it, which a large prediction is spared.
        is_evaluation = run.request.task == "evaluate"
        metrics["precision_by_share"] = precision_curve(run, ours) if is_evaluation else None
    return metrics


def _unseen_classes(run: Run, splits: list[_PointOnSplit]) -> Metrics:
    """Test rows of a class that their split's model never saw, which it could not get right."""
    n_unseen, n_known, n_right = np.zeros(len(run.classes), np.int64), 0, 0
    for split in splits:
        counts = split.chosen_rule_tally.per_class(len(run.classes))
        known = match_classes(split.model.classes, run.classes)
        is_known = np.isin(np.arange(len(run.classes)), known)
        n_unseen += counts.support * ~is_known
        n_known += int(counts.support[is_known].sum())
        n_right += int(counts.right.sum())
    return {
        "of_unseen_classes": int(n_unseen.sum()),
        "unseen_classes": [run.classes[index] for index in np.flatnonzero(n_unseen)],
        "known_class_accuracy": n_right / n_known if n_known else None,
    }


def _summarize_split(split: _PointOnSplit) -> SplitResult:
    fitted, tally = split.fitted, split.tally
    return {
        **split.chosen_figures,
        "rules": split.figures,
        **reliability(fitted),
        "n_train": split.unit.n_train,
        "n_test": split.unit.n_test,
        "n_classes": len(split.model.classes),
        "n_dimensions": split.model.width,
        "max_gap": tally.max_gap,
        "unconverged": tally.unconverged,
        "calibrated": bool(fitted.calibrations),
        "solver": fitted.plan.solver,
        "searches": msgspec.to_builtins(fitted.plan.searches),
        "settings": values_of(fitted.settings),
    }


def _by_class(tally: RuleTally, n_classes: int) -> RuleFigures:
    """Over all splits. Classes are positions in the run's list of them."""
    support, right, predicted = (counts.tolist() for counts in tally.per_class(n_classes))

    def shares_right(wholes: list[int]) -> list[float | None]:
        return [part / whole if whole else None for part, whole in zip(right, wholes, strict=True)]

    binned_rows, binned_confidence, binned_right = tally.bins
    return {
        "per_class": {
            "support": support,
            "accuracy": shares_right(support),
            "precision": shares_right(predicted),
        },
        "confusion": [list(row) for row in tally.confusion],
        "bins": {"rows": binned_rows, "confidence": binned_confidence, "right": binned_right},
    }
