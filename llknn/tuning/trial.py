"""One tuning task: judge some points on some held-out rows, sharing all the work it can.

One decomposition serves every size and whitening, one reduction every kernel, each `lam` starts
from the last one's codes, and one solve serves every `top_k` and rule.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from llknn.held_out import HeldOut
from llknn.model import Model
from llknn.preprocessing.preprocessor import complete, decompose, pca_size
from llknn.settings import ALL, Settings, preprocessing_key
from llknn.solved import Solved
from llknn.solvers.plan import Plan
from llknn.training_rows import TrainingRows
from llknn.training_set import TrainingSet
from llknn.tuning.judge import Judge

# Ranking points needs labels, not certified codes.
_TOL = 1e-2
# A path of falling `lam` ends at codes this dense: the next would be slow, here and in use.
_MOST_NON_ZEROS = 400
DEFAULT_POINT = 0  # A race's first point, which is never dropped.


class Readout(NamedTuple):
    """A way to read labels off codes, which needs no solve of its own."""

    rule: str
    top_k: int | None


@dataclass(frozen=True)
class Trial:
    training: TrainingSet
    held_out: HeldOut
    points: dict[int, Settings]  # By their number in the race. They share the steps before PCA.
    readouts: list[Readout]
    judge: Judge


def grouped(numbers: Iterable[int], key: Callable[[int], object]) -> list[list[int]]:
    groups: dict[object, list[int]] = {}
    for number in numbers:
        groups.setdefault(key(number), []).append(number)
    return list(groups.values())


def run_trial(trial: Trial, device: str) -> dict[int, np.ndarray]:
    """For each point, its `Judgement` under each readout, (readouts, 2)."""
    whole = TrainingSet.of_array(
        trial.training.load(), trial.training.labels, trial.training.n_classes
    )
    training, judged = (
        whole.subset(trial.held_out.kept(len(whole))),
        whole.subset(trial.held_out.judged),
    )
    features, points = judged.load(), trial.points

    def judge(solved: Solved) -> np.ndarray:
        scores = (solved.scores(*readout) for readout in trial.readouts)
        return np.array([trial.judge.judge(each, features, judged.labels) for each in scores])

    sizes = [pca_size(settings) for settings in points.values()]
    largest = None if None in sizes else max(filter(None, sizes))
    decomposed = decompose(training, next(iter(points.values())), largest)
    # A point that is given up keeps an infinite loss.
    judgements = {number: np.full((len(trial.readouts), 2), np.inf) for number in points}
    for reduction in grouped(points, lambda n: preprocessing_key(points[n])):
        preprocessor, rows = complete(training, points[reduction[0]], *decomposed)
        samples = preprocessor.transform(features)
        for kernel in grouped(reduction, lambda n: (points[n].kernel, points[n].gamma)):
            model = Model(preprocessor, TrainingRows(rows), training.labels, training.n_classes)
            for path in grouped(kernel, lambda n: points[n].beta):
                for number, solved in _solve_path(model.on(device), trial, path, samples):
                    judgements[number] = judge(solved)
    return judgements


def _solve_path(
    model: Model, trial: Trial, path: list[int], samples: np.ndarray
) -> Iterator[tuple[int, Solved]]:
    """The points of `path`, which differ only in `lam`, from the sparsest codes on."""
    # A trial is too short to pay for ADMM's set-up, or for a pilot.
    first = trial.points[path[0]]
    use_gram = first.neighbors == ALL and model.dictionary(first).can_store_gram
    plan = Plan("working-set", use_gram=use_gram, rho=1.0)
    codes = None
    for number in sorted(path, key=lambda n: -trial.points[n].lam):
        is_dense = codes is not None and codes.nnz > _MOST_NON_ZEROS * len(samples)
        if is_dense and number != DEFAULT_POINT:
            continue
        rough = replace(trial.points[number], tol=_TOL)
        solved = model.solve(rough, plan, samples, forbidden=trial.held_out.forbidden, start=codes)
        codes = solved.encoding.codes
        yield number, solved
