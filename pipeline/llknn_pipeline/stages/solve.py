"""The block task: read some test rows, predict, write the results, and tally them."""

import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from llknn.metrics import TOP, RuleTally, Tally
from llknn.novelty import is_novel
from llknn.prediction import Prediction
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.errors import RunError
from llknn_pipeline.stages.answers import Routed, answer, read_samples
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.markers import find_marker, seal
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.parts import Cache
from llknn_pipeline.stores.result_arrays import RESULT_ARRAYS, SolvedBlock
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.shown_texts import digests_of_texts

# How a block comes by its answers: from other tasks, through a cache, or from the whole model.
Way = Routed | Cache | None


@dataclass(frozen=True)
class BlockSummary:
    """What a block's marker keeps."""

    tallies: list[Tally]  # One for each of the unit's points.
    seconds: dict[str, float]  # By stage.


@dataclass
class Summary:
    """What tasks hand to the reduction."""

    # By the unit's number, and the point's place within the unit.
    tallies: dict[tuple[int, int], Tally] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)  # By stage.


def combine(*parts: Summary | None) -> Summary:
    whole = Summary()
    for part in filter(None, parts):
        whole.seconds += part.seconds
        for key, tally in part.tallies.items():
            whole.tallies[key] = whole.tallies.get(key, Tally()) + tally
    return whole


def solve_block(
    location: str,
    identity: str,
    unit_number: int,
    block: int,
    device: str,
    way: Way,
    *_fitted: None,
) -> Summary:
    """Solve one block, unless its results are there already, and whole."""
    run = Run.for_task(location, identity)
    unit = run.units[unit_number]
    stored = ModelStore.open(run.locate(unit.model))
    if run.request.model not in (None, stored.digest):
        raise RunError(f"the model at {stored.location} was replaced during the run")
    owner = run.owner_of(unit, stored.digest, block)
    if marker := find_marker(run.store, unit.marker(block), owner):
        summary = marker.summary_as(BlockSummary)
    else:
        summary = _solve(run, unit, block, stored, device, way)
        seal(run.store, unit.marker(block), owner, summary)
    tallies = {(unit_number, place): tally for place, tally in enumerate(summary.tallies)}
    return Summary(tallies, Counter(summary.seconds))


def _solve(
    run: Run, unit: Unit, block: int, stored: ModelStore, device: str, way: Way
) -> BlockSummary:
    began, dataset = time.perf_counter(), run.open_features(unit, "test")
    run.store.serves_blocks = stored.store.serves_blocks = dataset.store.serves_blocks = True
    row_numbers = run.row_numbers(unit.split, "test", unit.block(block))
    if isinstance(way, Routed):
        answers, solve_seconds = way.collect(stored.points), way.seconds
        read_at = solved_at = time.perf_counter()
    else:
        model = stored.load(way)
        samples, digests = read_samples(dataset, stored.form, row_numbers, model.preprocess)
        read_at = time.perf_counter()
        answers = answer(model.on(device), samples, digests, run.request)
        solved_at = time.perf_counter()
        solve_seconds = solved_at - read_at
    predictions, seen = answers.predictions, answers.seen
    if (of_texts := digests_of_texts(dataset, row_numbers)) is not None:
        model = stored.load() if isinstance(way, Routed) else stored.load(way)
        seen = seen | (model.twins(of_texts, predictions[0].nearest) >= 0)

    truth = None
    if run.has_results(unit, "truth"):
        truth = run.store.read("test_classes")[dataset.labels(row_numbers)]
    solved = SolvedBlock(
        predictions=predictions,
        to_run_class=np.append(match_classes(stored.classes, run.classes), -1),
        truth=truth,
        seen=seen,
        dataset=dataset,
        row_numbers=row_numbers,
        form=stored.form,
        digests=answers.digests,
        evidence=answers.evidence,
    )
    for array in RESULT_ARRAYS:
        if run.has_results(unit, array.name):
            run.write_results(unit, array.name, block, array.compute(solved))
    if predictions[0].codes is not None:
        run.write_codes(block, predictions[0].codes)
    tallies = [
        _tally(prediction, point.settings.tol, solved)
        for point, prediction in zip(stored.points, predictions, strict=True)
    ]
    seconds = {"read": read_at - began, "solve": solve_seconds}
    return BlockSummary(tallies, seconds | {"write": time.perf_counter() - solved_at})


def _tally(prediction: Prediction, tol: float, block: SolvedBlock) -> Tally:
    tally = Tally(
        n_rows=len(prediction.gap),
        max_gap=float(prediction.gap.max()),
        neighbors=int(prediction.n_neighbors.sum()),
        unconverged=int((prediction.gap > tol).sum()),
        by_nearest_row=int(prediction.by_nearest_row.sum()),
        seen_in_training=int(block.seen.sum()),
        n_novel=int(is_novel(prediction.novelty).sum()),
        n_accepted=int(prediction.accepted.sum()),
    )
    if (truth := block.truth) is None:
        return tally
    for rule, verdict in prediction.verdicts.items():
        ranking = verdict.ranking(TOP)
        tally.rules[rule] = RuleTally.count(
            truth,
            predicted=block.to_run_class[verdict.labels],
            leaders=block.to_run_class[ranking.classes],
            confidence=None if ranking.probabilities is None else ranking.probabilities[:, 0],
        )
    is_right = block.to_run_class[prediction.chosen.labels] == truth
    tally.n_accepted_right = int((is_right & prediction.accepted).sum())
    active = prediction.activations.tocoo()
    is_true_class = block.to_run_class[active.col] == truth[active.row]
    tally.true_active = int(active.data[is_true_class].sum())
    tally.false_active = int(active.data[~is_true_class].sum())
    return tally
