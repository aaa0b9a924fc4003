"""The baseline task, and the paired test of its labels against ours."""

import time
from collections import Counter
from typing import Any

import numpy as np

from llknn.metrics import RuleTally
from llknn.settings import RULES, Settings
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.stages.fit import training_set
from llknn_pipeline.stages.solve import Summary, open_test_data
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.run import Run, Unit

SIGNIFICANT = 0.05


def baseline_key(name: str, unit: Unit) -> str:
    """Plain KNN works on a unit's preprocessed rows. The others serve all units of a split."""
    return f"{name}-unit-{unit.number}" if name == "knn3" else f"{name}-split-{unit.split}"


def run_baseline(location: str, identity: str, name: str, number: int) -> Summary:
    run = Run.for_task(location, identity)
    unit = run.units[number]
    key = baseline_key(name, unit)
    marker = run.store.marker(key, identity)
    summary = marker["summary"] if marker else _label(run, unit, name, key)
    return Summary(seconds=Counter(baselines=summary["seconds"]))


def _label(run: Run, unit: Unit, name: str, key: str) -> dict[str, Any]:
    from llknn.baselines import fit_baseline

    began = time.perf_counter()
    data, test = Dataset.open(run.input("train")), open_test_data(run)
    training, classes = training_set(data, run.rows(unit.split, "train"))
    baseline = fit_baseline(name, training, Settings.of(unit.variants[0]))
    labels = list(map(baseline.predict, test.blocks_like(data.form, run.rows(unit.split, "test"))))
    predicted = match_classes(classes, run.classes)[np.concatenate(labels)]
    summary = {"seconds": time.perf_counter() - began, "chosen": baseline.description}
    run.store.put(f"baselines/{key}", predicted, (f"test_row_{unit.split}",))
    run.store.seal(key, run.identity, summary)
    return summary


def compare(run: Run, name: str, heads: list[tuple[Unit, int, str]]) -> dict[str, Any]:
    """A baseline's figures beside one point's, which has a (unit, head, rule) for each split."""
    from llknn.significance import corrected_t_test, mcnemar

    figures, summaries, differences, tested = [], [], [], []
    wins = losses = 0
    for unit, head, rule in heads:
        key = baseline_key(name, unit)
        summaries.append((run.store.marker(key, run.identity, verify=False) or {})["summary"])
        truth = run.store.read(f"results/{unit.number}/truth")
        ours = run.store.read(f"results/{unit.number}/label")[:, head, RULES.index(rule)] == truth
        predicted = run.store.read(f"baselines/{key}")
        theirs = predicted == truth
        wins, losses = wins + int((ours & ~theirs).sum()), losses + int((theirs & ~ours).sum())
        differences.append(float(ours.mean() - theirs.mean()))
        figures.append(RuleTally.count(truth, predicted).figures())
        tested.append(run.rows(unit.split, "test"))
    rows = np.concatenate(tested)
    if len(np.unique(rows)) == len(rows):
        test, p_value = "McNemar", mcnemar(wins, losses)
    else:
        first = heads[0][0]
        test, p_value = "corrected t", corrected_t_test(differences, first.n_test / first.n_train)
    lead = float(np.mean(differences))
    return over_splits(figures, ("accuracy", "mean_class_accuracy")) | {
        "lead": lead,
        "winner": "tie" if wins == losses else "llknn" if lead > 0 else name,
        "significant": p_value < SIGNIFICANT,
        "p_value": p_value,
        "test": test,
        "seconds": sum(summary["seconds"] for summary in summaries),
        "chosen": [summary["chosen"] for summary in summaries],
        "splits": [each["accuracy"] for each in figures],
    }


def over_splits(figures: list[dict[str, float]], names: tuple[str, ...]) -> dict[str, Any]:
    """The mean and the sample standard deviation of each named figure."""
    result = {}
    for name in names:
        values = [each[name] for each in figures]
        result[name] = float(np.mean(values))
        result[f"{name}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
    return result
