"""The search: two races, each of which drops poor points after a few held-out rows.

The first picks the preprocessing and the kernel on folds, where all points meet on equal terms.
The second refines the winner, by leave-one-out if that is honest for it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np

from llknn.defaults import KERNEL_ROWS, Profile, most_dimensions
from llknn.definitions import SettingValue
from llknn.errors import InputError
from llknn.fitting import require_classes
from llknn.held_out import HeldOut, hold_out, leaving_out_is_honest
from llknn.parallel import Map
from llknn.settings import ALL, RULES, AskedSettings, Settings
from llknn.splits import Split, stratified_sample
from llknn.training_set import TrainingSet
from llknn.tuning.judge import Judge, SoftErrors
from llknn.tuning.points import TOP_KS, TUNED, refinements, structures
from llknn.tuning.trial import DEFAULT_POINT, Readout, Trial, grouped, run_trial

_STRUCTURE_ROWS = 8000
_MOST_JUDGED_A_FOLD = 1000
_FEWEST_JUDGED_A_ROUND = 280
_FIRST_ROUND_DIVISOR = 12  # The first round judges one row in this many.
_SURVIVAL_DIVISOR = 5  # One point in this many survives a round.
_FEWEST_SURVIVORS = 3


@dataclass(frozen=True)
class Search:
    """How points are compared, and where."""

    spread: Map = map  # Runs the trials.
    device: str = "cpu"
    judge: Judge = field(default_factory=SoftErrors)
    # A number of folds, or given splits. With None the search chooses how to hold rows out.
    folds: int | Sequence[Split] | None = None


@dataclass(frozen=True)
class Tuned:
    chosen: dict[str, SettingValue]
    merit: float  # The judge's, such as accuracy. Being the best of many, it is a little high.
    n_tried: int  # Points, times the ways to read labels off each.


def tune(
    training: TrainingSet, asked: AskedSettings, fixed: frozenset[str], search: Search
) -> Tuned:
    """Choose every setting in `TUNED` that is not `fixed`."""
    require_classes(training.labels)
    training = training.with_digests()
    rules = [asked.rule] if "rule" in fixed else RULES
    top_ks = [asked.top_k] if "top_k" in fixed else TOP_KS
    readouts = [Readout(*pair) for pair in product(rules, top_ks)]

    def race(
        points: list[Settings], n_rows: int, seed: int, *, may_leave_one_out: bool
    ) -> tuple[Settings, float]:
        positions = stratified_sample(training.labels, n_rows, seed)
        sample = training.subset(positions)
        if isinstance(search.folds, Sequence):
            folds = _given_folds(search.folds, positions)
        else:
            folds = _own_folds(sample, search.folds, seed, may_leave_one_out)
        return _race(points, readouts, sample, folds, seed, search)

    first = structures(Profile(training), asked, fixed, search.device)
    best, _ = race(first, _STRUCTURE_ROWS, asked.seed, may_leave_one_out=False)
    n_rows = min(len(training), KERNEL_ROWS)
    second = refinements(best, fixed, n_rows)
    is_honest = leaving_out_is_honest(best, n_rows, most_dimensions(best, n_rows, training.width))
    best, merit = race(second, n_rows, asked.seed + 1, may_leave_one_out=is_honest)

    chosen = {name: getattr(best, name) for name in TUNED if name not in fixed}
    if best.reduce != "mfa":
        chosen.pop("mfa_pca", None)
    if best.kernel != "rbf":
        chosen.pop("gamma", None)
        if best.neighbors != ALL and "neighbors" not in fixed:  # Else it would mean all rows.
            chosen["neighbors"] = best.neighbors
    n_points = len(first) + len(second) - 1  # The first race's winner ran in both.
    return Tuned(chosen, merit, n_points * len(readouts))


def _own_folds(
    sample: TrainingSet, n_folds: int | None, seed: int, may_leave_one_out: bool
) -> list[HeldOut]:
    class_sizes, families = np.bincount(sample.labels), sample.families()
    usual = int(np.clip(np.median(class_sizes[class_sizes > 0]), 2, 5))
    folds = hold_out(sample.labels, families, n_folds or usual, seed)
    if n_folds or not (may_leave_one_out and families.are_mostly_alone):
        return folds
    lone_rows = (fold.judged[families.is_alone[fold.judged]] for fold in folds)
    return [HeldOut(lone, withheld=None) for lone in lone_rows if len(lone)]


def _given_folds(splits: Sequence[Split], positions: np.ndarray) -> list[HeldOut]:
    """Splits of all training rows, as folds of the sample at these `positions`."""
    folds = [
        HeldOut(
            np.flatnonzero(np.isin(positions, test)), np.flatnonzero(~np.isin(positions, train))
        )
        for train, test in splits
    ]
    usable = [fold for fold in folds if len(fold.judged) and len(fold.kept(len(positions)))]
    if not usable:
        raise InputError("cv gives no split with both training and test rows")
    return usable


def _race(
    points: list[Settings],
    readouts: list[Readout],
    training: TrainingSet,
    folds: list[HeldOut],
    seed: int,
    search: Search,
) -> tuple[Settings, float]:
    """The winner with its best readout, and its mean merit."""
    losses, merits = np.zeros((2, len(points), len(readouts)))
    alive, n_judged = list(range(len(points))), 0
    while folds:
        is_first_round = n_judged == 0
        groups = grouped(alive, lambda n: _steps_before_pca(points[n]))
        # A round takes enough rows to rank by, and gives at least two workers a task.
        fewest_folds = 1 if is_first_round and len(groups) >= 2 else 2
        n_folds = max(math.ceil(_FEWEST_JUDGED_A_ROUND / len(folds[0].judged)), fewest_folds)
        most_judged = _MOST_JUDGED_A_FOLD
        if is_first_round:
            wanted = max(_FEWEST_JUDGED_A_ROUND, len(training) // _FIRST_ROUND_DIVISOR)
            most_judged = min(wanted, most_judged)

        trials = []
        for fold in folds[:n_folds]:
            picked = stratified_sample(training.labels[fold.judged], most_judged, seed)
            held_out = replace(fold, judged=fold.judged[picked])
            n_judged += len(picked)
            trials += [
                Trial(training, held_out, {n: points[n] for n in group}, readouts, search.judge)
                for group in groups
            ]
        for judgements in search.spread(partial(run_trial, device=search.device), trials):
            for number, by_readout in judgements.items():
                losses[number] += by_readout[:, 0]
                merits[number] += by_readout[:, 1]

        folds = folds[n_folds:]
        ranked = sorted(alive, key=lambda n: losses[n].min())
        n_survivors = max(_FEWEST_SURVIVORS, len(ranked) // _SURVIVAL_DIVISOR)
        alive = sorted({DEFAULT_POINT, *ranked[:n_survivors]})

    # The default has reasons of its own, so a lead within the noise does not unseat it.
    default_loss = losses[DEFAULT_POINT].min()
    has_clear_lead = losses[ranked[0]].min() < default_loss - search.judge.noise(default_loss)
    best = ranked[0] if has_clear_lead else DEFAULT_POINT
    readout = losses[best].argmin()
    rule, top_k = readouts[readout]
    return replace(points[best], rule=rule, top_k=top_k), float(merits[best, readout] / n_judged)


def _steps_before_pca(settings: Settings) -> tuple[object, ...]:
    return settings.power, settings.scale, settings.reduce == "none"
