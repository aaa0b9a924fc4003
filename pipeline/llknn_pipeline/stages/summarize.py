"""From the reduced tallies to a run's metrics: the object that `--json` prints."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from llknn.metrics import RuleTally, Tally
from llknn.settings import RULES
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.stages.compare import compare, over_splits
from llknn_pipeline.stages.solve import Summary
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Run, Unit

_FIGURES = ("accuracy", "mean_class_accuracy", "top5_accuracy")
_COUNTS = ("unconverged", "by_nearest_row", "seen_in_training")


def summarize(run: Run, summary: Summary) -> dict[str, Any]:
    """The first point's figures, and under "points" those of every point of a sweep."""
    models = [ModelStore.open(run.locate(unit.model)) for unit in run.units]
    described = run.store.manifest["points"]
    points = [
        point | _summarize_point(run, number, models, summary)
        for number, point in enumerate(described)
    ]
    seconds = dict(summary.seconds)
    if run.request["task"] == "evaluate":
        seconds = {"fit": sum(model.store.manifest["seconds"] for model in models)} | seconds
    return points[0] | {"points": points if len(points) > 1 else [], "seconds": seconds}


def _summarize_point(
    run: Run, number: int, models: list[ModelStore], summary: Summary
) -> dict[str, Any]:
    heads: list[tuple[Unit, int, str]] = []
    splits, tallies = [], []
    for unit, model in zip(run.units, models, strict=True):
        if number in unit.points:
            head = unit.points.index(number)
            tallies.append(summary.tallies.get((unit.number, head), Tally()))
            splits.append(_summarize_split(unit, head, model, tallies[-1]))
            heads.append((unit, head, splits[-1]["settings"]["rule"]))
    whole = reduce(add, tallies)
    result = {
        "n_train": round(np.mean([split["n_train"] for split in splits])),
        "n_test": round(np.mean([split["n_test"] for split in splits])),
        "n_classes": max(split["n_classes"] for split in splits),
        "max_gap": whole.max_gap,
        **{name: whole.counts[name] for name in _COUNTS},
        "settings": splits[0]["settings"],
        "splits": splits,
    }
    if not whole.rules:
        return result
    chosen_by_split = [t.rules[rule] for t, (_, _, rule) in zip(tallies, heads, strict=True)]
    chosen = reduce(add, chosen_by_split)
    rules = {
        rule: over_splits([split["rules"][rule] for split in splits], _FIGURES)
        | {"calibration_error": whole.rules[rule].calibration_error()}
        # Per-class figures for every point of a sweep would outweigh the results themselves.
        | (_by_class(whole.rules[rule], len(run.classes)) if number == 0 else {})
        for rule in RULES
    }
    return (
        over_splits(splits, _FIGURES)
        | {"calibration_error": chosen.calibration_error()}
        | {"rule": heads[0][2] if len({rule for _, _, rule in heads}) == 1 else "tuned"}
        | whole.activation_ratios(result["n_classes"])
        | {"rules": rules}
        | _unseen_classes(run, [models[unit.number] for unit, _, _ in heads], chosen_by_split)
        | {"baselines": {name: compare(run, name, heads) for name in run.request["compare"]}}
        | result
        | ({"classes": run.classes} | _by_class(chosen, len(run.classes)) if number == 0 else {})
    )


def _unseen_classes(run: Run, models: list[ModelStore], tallies: list[RuleTally]) -> dict[str, Any]:
    """Test rows of a class that their split's model never saw, which it could not get right."""
    n_unseen, n_known, n_right = np.zeros(len(run.classes), np.int64), 0, 0
    for model, tally in zip(models, tallies, strict=True):
        support, right, _ = tally.per_class(len(run.classes))
        is_known = np.isin(np.arange(len(support)), match_classes(model.classes, run.classes))
        n_unseen += support * ~is_known
        n_known, n_right = n_known + int(support[is_known].sum()), n_right + int(right.sum())
    return {
        "of_unseen_classes": int(n_unseen.sum()),
        "unseen_classes": [run.classes[index] for index in np.flatnonzero(n_unseen)],
        "known_class_accuracy": n_right / n_known if n_known else None,
    }


def _summarize_split(unit: Unit, head: int, model: ModelStore, tally: Tally) -> dict[str, Any]:
    fitted = model.heads[head]
    rules = {rule: counted.figures() for rule, counted in tally.rules.items()}
    return rules.get(fitted.settings.rule, {}) | {
        "rules": rules,
        "n_train": unit.n_train,
        "n_test": unit.n_test,
        "n_classes": len(model.classes),
        "n_dimensions": model.width,
        "max_gap": tally.max_gap,
        "unconverged": tally.counts["unconverged"],
        "calibrated": bool(fitted.calibrations),
        "solver": fitted.plan.solver,
        "settings": fitted.settings.as_dict(),
    }


def _by_class(tally: RuleTally, n_classes: int) -> dict[str, Any]:
    """Over all splits. Classes are positions in the run's list of them."""
    support, right, chosen = (counts.tolist() for counts in tally.per_class(n_classes))

    def shares(parts: list[int], wholes: list[int]) -> list[float | None]:
        return [part / whole if whole else None for part, whole in zip(parts, wholes, strict=True)]

    per_class = {
        "support": support,
        "accuracy": shares(right, support),
        "precision": shares(right, chosen),
    }
    bins = dict(zip(("rows", "confidence", "right"), tally.bins.tolist(), strict=True))
    return {"per_class": per_class, "confusion": tally.confusion_rows().tolist(), "bins": bins}
