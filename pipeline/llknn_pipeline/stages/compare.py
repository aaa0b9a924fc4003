"""The baseline task, and the paired test of its labels against ours."""

import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from llknn.metrics import RuleTally
from llknn.raw_rows import dense_blocks
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.results import BaselineFigures
from llknn_pipeline.stages.accuracies import of_margins, of_split, over_splits
from llknn_pipeline.stages.fit import training_set
from llknn_pipeline.stages.solve import Summary
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.markers import find_marker, seal
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Run

SIGNIFICANT = 0.05
PLAIN_KNN = "knn3"


@dataclass(frozen=True)
class _BaselineSummary:
    seconds: float
    chosen: str  # Its parameters, in words.


def baseline_key(name: str, unit: Unit) -> str:
    """Plain KNN works on a unit's preprocessed rows. The others serve all units of a split."""
    return f"{name}-unit-{unit.number}" if name == PLAIN_KNN else f"{name}-split-{unit.split}"


def run_baseline(
    location: str, identity: str, name: str, unit_number: int, *_fitted: None
) -> Summary:
    run = Run.for_task(location, identity)
    unit = run.units[unit_number]
    marker = find_marker(run.store, baseline_key(name, unit), identity)
    summary = marker.summary_as(_BaselineSummary) if marker else _label(run, unit, name)
    return Summary(seconds=Counter({"baselines": summary.seconds}))


def _label(run: Run, unit: Unit, name: str) -> _BaselineSummary:
    from llknn.baselines import fit_baseline  # scikit-learn is slow to import.
    from llknn.baselines.baseline import Labelled

    began, key = time.perf_counter(), baseline_key(name, unit)
    data, test = run.open_features(unit, "train"), run.open_features(unit, "test")
    training, classes = training_set(data, run.row_numbers(unit.split, "train"))
    if name == PLAIN_KNN:
        from llknn.baselines.knn import plain_knn

        baseline = plain_knn(ModelStore.open(run.locate(unit.model)).load(cache=None))
    else:
        baseline = fit_baseline(name, training, unit.settings[0].seed)
    blocks = test.blocks_like(data.form, run.row_numbers(unit.split, "test"))
    if not training.is_sparse:  # Then a block that is held sparse is made dense, in parts.
        blocks = dense_blocks(blocks)
    labels, margins = Labelled.stack([baseline.label(block) for block in blocks])
    summary = _BaselineSummary(time.perf_counter() - began, baseline.description)
    predicted = match_classes(classes, run.classes)[labels]
    run.store.put(f"baselines/{key}", predicted, (f"test_row_{unit.split}",))
    if margins is not None:
        run.store.put(f"baselines/{key}-margin", margins, (f"test_row_{unit.split}",))
    seal(run.store, key, run.identity, summary)
    return summary


def compare(
    run: Run, name: str, ours: list[tuple[Unit, int]], positive_class: int | None
) -> BaselineFigures:
    """A baseline's figures beside one point's, given its unit and its place there on each split."""
    from llknn.significance import corrected_t_test, mcnemar

    figures, summaries, leads, tested = [], [], [], []
    wins = losses = 0
    for unit, place in ours:
        key = baseline_key(name, unit)
        marker = find_marker(run.store, key, run.identity, verify=False)
        assert marker, "finishing has checked every marker"
        summaries.append(marker.summary_as(_BaselineSummary))
        truth, predicted = run.results(unit, "truth"), run.store.read(f"baselines/{key}")
        we_are_right = run.results(unit, "top_class")[:, place, 0] == truth
        it_is_right = predicted == truth
        wins += int((we_are_right & ~it_is_right).sum())
        losses += int((it_is_right & ~we_are_right).sum())
        leads.append(float(we_are_right.mean() - it_is_right.mean()))
        figures.append(of_split(RuleTally.count(truth, predicted), with_top=False))
        if positive_class is not None and run.store.has(margins := f"baselines/{key}-margin"):
            figures[-1] |= of_margins(truth, run.store.read(margins), positive_class)
        tested.append(run.row_numbers(unit.split, "test"))

    row_numbers, first_unit = np.concatenate(tested), ours[0][0]
    if len(np.unique(row_numbers)) == len(row_numbers):
        test, p_value = "McNemar", mcnemar(wins, losses)
    else:
        test, p_value = (
            "corrected t",
            corrected_t_test(leads, first_unit.n_test / first_unit.n_train),
        )
    lead = float(np.mean(leads))
    return {
        **over_splits(figures),
        "lead": lead,
        "winner": "tie" if wins == losses else "llknn" if lead > 0 else name,
        "significant": p_value < SIGNIFICANT,
        "p_value": p_value,
        "test": test,
        "seconds": sum(summary.seconds for summary in summaries),
        "chosen": [summary.chosen for summary in summaries],
        "splits": [split["accuracy"] for split in figures],
        "split_figures": figures,
    }
