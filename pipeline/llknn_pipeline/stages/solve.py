"""The block task: read some test rows, code them, apply both rules, write, and tally."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from llknn.decision import Decision
from llknn.metrics import TOP, RuleTally, Tally
from llknn.model import Head
from llknn.rules import leading_classes, winners
from llknn.settings import RULES
from llknn.training_set import row_digests
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.errors import RunError
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.row_keys import ROW_KEY, keys_of_rows
from llknn_pipeline.stores.run import Run, Unit
from llknn_pipeline.stores.store import fingerprint


@dataclass
class Summary:
    """What tasks hand to the reduction: tallies by unit and head, and seconds by stage."""

    tallies: dict[tuple[int, int], Tally] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)


def combine(*parts: Summary | None) -> Summary:
    whole = Summary()
    for part in filter(None, parts):
        whole.seconds += part.seconds
        for key, tally in part.tallies.items():
            whole.tallies[key] = whole.tallies.get(key, Tally()) + tally
    return whole


def block_owner(run: Run, unit: Unit, model: ModelStore, block: int) -> str:
    """What a block's marker must name for its results to count."""
    test_rows = run.store.digests.get(f"splits/{unit.split}/test/c/0")
    return fingerprint([run.identity, model.digest, test_rows, unit.number, unit.block_rows, block])


def solve_block(
    location: str, identity: str, number: int, block: int, device: str, *_fitted: None
) -> Summary:
    """Solve one block, unless its results are there already, and whole."""
    run = Run.for_task(location, identity)
    unit = run.units[number]
    stored = ModelStore.open(run.locate(unit.model))
    if run.request.get("model", stored.digest) != stored.digest:
        raise RunError(f"the model at {stored.location} was replaced during the run")
    owner = block_owner(run, unit, stored, block)
    if marker := run.store.marker(unit.marker(block), owner):
        summary = marker["summary"]
    else:
        summary = _solve(run, unit, block, stored, device)
        run.store.seal(unit.marker(block), owner, summary)
    tallies = {(number, head): Tally.from_json(t) for head, t in enumerate(summary["tallies"])}
    return Summary(tallies, Counter(summary["seconds"]))


def _solve(run: Run, unit: Unit, block: int, stored: ModelStore, device: str) -> dict[str, Any]:
    clock = [time.perf_counter()]
    model, dataset = stored.load(), open_test_data(run)
    rows = run.rows(unit.split, "test", unit.block(block))
    samples, digests = [], []
    for features in dataset.blocks_like(stored.form, rows):
        samples.append(model.preprocessor.transform(features))
        digests.append(row_digests(features))
    seen = model.has_seen(np.concatenate(digests))
    clock.append(time.perf_counter())

    keep_codes = run.request["keep_codes"]
    decisions = model.on(device).decide(np.concatenate(samples), keep_codes=keep_codes)
    clock.append(time.perf_counter())

    # Models index their own classes, and results the run's. The last entry keeps -1 as it is.
    to_run = np.append(match_classes(stored.classes, run.classes), -1)
    truth = true_classes(run, dataset, rows) if run.has_results(unit, "truth") else None
    heads = [
        _read_off(head, decision, to_run, truth)
        for head, decision in zip(model.heads, decisions, strict=True)
    ]
    arrays = {name: np.stack([found[name] for found, _ in heads], axis=1) for name in heads[0][0]}
    arrays |= {"seen": seen} | ({} if truth is None else {"truth": truth})
    arrays |= {"id": dataset.ids(rows)} if run.has_results(unit, "id") else {}
    if run.has_results(unit, ROW_KEY):
        arrays[ROW_KEY] = keys_of_rows(dataset, stored.form, rows, np.concatenate(digests))
    for name, values in arrays.items():
        run.store.write(f"results/{unit.number}/{name}", unit.block(block).start, values)
    if decisions[0].codes is not None:
        run.write_codes(block, decisions[0].codes)
    for _, tally in heads:
        tally.counts["seen_in_training"] = int(seen.sum())
    clock.append(time.perf_counter())
    seconds = dict(zip(("read", "solve", "write"), np.diff(clock).tolist(), strict=True))
    return {"tallies": [tally.to_json() for _, tally in heads], "seconds": seconds}


def open_test_data(run: Run) -> Dataset:
    dataset = Dataset.open(run.input("test"))
    if dataset.digest != run.request["test"]["digest"]:
        raise RunError(f"the data at {dataset.location} was replaced during the run")
    return dataset


def true_classes(run: Run, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    return run.store.read("test_classes")[dataset.labels(rows)]


def _read_off(
    head: Head, decision: Decision, to_run: np.ndarray, truth: np.ndarray | None
) -> tuple[dict[str, np.ndarray], Tally]:
    """One head's results for each row, and their tally."""
    gap = np.minimum(decision.gap, np.finfo(np.float64).max)
    arrays, labels, tally = {"gap": gap}, [], Tally(max_gap=float(gap.max()))
    for rule in RULES:
        scores = decision.scores[rule]
        best, leaders = winners(scores), leading_classes(scores, TOP)[0]
        places = np.column_stack([best, leaders[:, 1:]])
        chances = head.calibrations[rule].of_classes(scores, places) if head.calibrations else None
        labels.append(to_run[best])
        if rule == head.settings.rule:
            arrays["top_class"] = to_run[places]
            arrays["top_probability"] = (
                np.full(places.shape, np.nan) if chances is None else chances
            )
        if truth is not None:
            confidence = None if chances is None else chances[:, 0]
            tally.rules[rule] = RuleTally.count(truth, to_run[best], to_run[leaders], confidence)
    tally.counts.update(
        rows=len(gap),
        unconverged=int((gap > head.settings.tol).sum()),
        by_nearest_row=int(decision.is_void.sum()),
    )
    if truth is not None:
        active = decision.activations.tocoo()
        true_active = int(active.data[to_run[active.col] == truth[active.row]].sum())
        tally.counts.update(true_active=true_active, false_active=int(active.sum()) - true_active)
    return arrays | {"label": np.stack(labels, axis=1)}, tally
