"""Choosing a baseline's scaling and parameters on held-out training rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import sklearn

from llknn.baselines.baseline import Baseline, Labeller
from llknn.baselines.scaling import Scaling, scalings_for
from llknn.definitions import spell
from llknn.held_out import HeldOut, hold_out
from llknn.preprocessing.columns import ColumnEncoding
from llknn.splits import stratified_sample
from llknn.training_set import TrainingSet

TUNING_ROWS = 10_000
_FOLDS = 5
# Folds are added until this many rows have been held out, unless each fit is dear: above this
# product of rows, columns and classes, one fold serves.
_VALIDATION_ROWS = 1400
_DEAR_FIT = 2e8

Parameters = TypeVar("Parameters", bound=NamedTuple)


@dataclass(frozen=True)
class Method(Generic[Parameters]):
    """A classifier of scaled rows."""

    # Fits each of some parameters on rows and labels, in order, sharing what it can. A labeller
    # serves only until the next is asked for.
    fit_each: Callable[[np.ndarray, np.ndarray, Sequence[Parameters]], Iterator[Labeller]]
    grid: Sequence[Parameters]
    middling: Sequence[Parameters]  # Those by which a scaling is judged.
    tries_angles: bool = False
    # The principal components that it gets, if not all columns, by its number of training rows.
    n_components: Callable[[int], int | None] = lambda n_rows: None


def tuning_sample(training: TrainingSet, seed: int) -> tuple[TrainingSet, list[HeldOut]]:
    """Read once into memory, with those of its folds that leave at least two classes to fit."""
    drawn = training.subset(stratified_sample(training.labels, TUNING_ROWS, seed))
    sample = TrainingSet.of_array(
        drawn.load(), drawn.labels, drawn.n_classes, drawn.groups, drawn.categorical
    )
    folds = hold_out(sample.labels, sample.families(), _FOLDS, seed)
    return sample, [fold for fold in folds if np.ptp(sample.labels[fold.kept(len(sample))])]


def fit_tuned(method: Method[Parameters], training: TrainingSet, seed: int) -> Baseline:
    encoding = ColumnEncoding.fit(training)
    # Hundreds of small fits would each check the same rows and parameters.
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        scaling, parameters = _choose(method, training, encoding, seed)
        scale, rows = scaling.fit(training, encoding, method.n_components(len(training)))
        label = next(method.fit_each(rows, training.labels, [parameters]))
    return Baseline(lambda raw: label(scale(raw)), f"{scaling}, {in_words(parameters)}")


def in_words(parameters: NamedTuple) -> str:
    named = parameters._asdict().items()
    return ", ".join(f"{name}={spell(value)}" for name, value in named if value is not None)


def _choose(
    method: Method[Parameters], training: TrainingSet, encoding: ColumnEncoding, seed: int
) -> tuple[Scaling, Parameters]:
    """The scaling by a few middling parameters, then the parameters under that scaling."""
    sample, folds = tuning_sample(training, seed)
    is_dear = len(sample) * encoding.width * sample.n_classes > _DEAR_FIT
    folds = folds[: 1 if is_dear else -(-_VALIDATION_ROWS * _FOLDS // len(sample))]

    errors: dict[tuple[Scaling, Parameters], int] = {}  # Of those that were still in the running.

    def try_out(scaling: Scaling, candidates: Sequence[Parameters]) -> None:
        # A scaling sees no label, so one fit of it serves all the folds.
        _, rows = scaling.fit(sample, encoding, method.n_components(len(sample)))
        counts, fewest = dict.fromkeys(candidates, 0), min(errors.values(), default=len(rows))
        for fold in folds:
            kept, judged = fold.kept(len(rows)), rows[fold.judged]
            fitted = method.fit_each(rows[kept], sample.labels[kept], list(counts))
            for candidate, label in zip(counts, fitted, strict=True):
                counts[candidate] += int(np.sum(label(judged).labels != sample.labels[fold.judged]))
            # One that has made more errors than another made on all folds can no longer win.
            if not (counts := {each: count for each, count in counts.items() if count <= fewest}):
                break
        errors.update({(scaling, candidate): count for candidate, count in counts.items()})

    for scaling in scalings_for(sample, encoding, with_angles=method.tries_angles):
        try_out(scaling, method.middling)
    scaling = min(errors, key=errors.__getitem__)[0]
    if not set(method.middling) <= set(method.grid):  # Then its errors set no bar for the grid.
        errors.clear()
    if untried := [each for each in method.grid if each not in method.middling]:
        try_out(scaling, untried)
    finalists = [(scaling, each) for each in method.grid if (scaling, each) in errors]
    return min(finalists, key=errors.__getitem__)
