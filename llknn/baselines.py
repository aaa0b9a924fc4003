"""Other classifiers, tuned in earnest, for honest comparisons on the same splits.

Each chooses its scaling and its parameters on folds of at most 10,000 training rows, and is
then fitted on all of them.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from llknn.defaults import KERNEL_ROWS, Profile, resolve, resolve_coding
from llknn.definitions import spell
from llknn.held_out import hold_out
from llknn.model import Model
from llknn.parallel import batches
from llknn.preprocessing.pca import gather
from llknn.preprocessing.preprocessor import (
    Preprocessor,
    complete,
    decompose,
    fit_preprocessor,
    unit_length,
)
from llknn.rules import winners
from llknn.settings import AskedCoding, AskedSettings, ask_settings
from llknn.splits import stratified_sample
from llknn.training_rows import TrainingRows
from llknn.training_set import TrainingSet

TUNING_ROWS = 10_000
# Folds are added until this many rows have been held out, unless each fit is dear: above this
# product of rows, columns and classes, one fold serves.
_VALIDATION_ROWS = 1400
_DEAR_FIT = 2e8
# libsvm computes its own kernel beyond KERNEL_ROWS, slowly, so it gets this many components.
_LARGE_SVM_COLUMNS = 256

Predict = Callable[[np.ndarray], np.ndarray]
Parameters = dict[str, Any]  # Of one baseline. They never leave this module.
# Fits each of a list of parameters on rows and labels, in order, sharing what it can.
Fitter = Callable[[np.ndarray, np.ndarray, list[Parameters]], Iterator[Predict]]


@dataclass(frozen=True)
class Baseline:
    predict: Predict  # From raw features to class indices.
    description: str


def fit_baseline(name: str, training: TrainingSet, asked: AskedSettings) -> Baseline:
    """`knn3` is the papers' plain KNN, on the rows that `asked` preprocesses. Others are tuned."""
    if name == "knn3":
        steps, rows = fit_preprocessor(training, resolve(asked, Profile(training)))
        knn = KNeighborsClassifier(min(3, len(rows))).fit(rows, training.labels)
        return Baseline(lambda features: knn.predict(steps.transform(features)), "k=3")
    fit = _BASELINES[name][0]
    scaling, parameters = _choose(name, training, asked.seed)
    scale, rows = _fit_scaling(name, training, scaling)
    predict = next(fit(rows, training.labels, [parameters]))
    words = ", ".join(f"{key}={spell(value)}" for key, value in (scaling | parameters).items())
    return Baseline(lambda features: predict(scale(features)), words)


def _choose(name: str, training: TrainingSet, seed: int) -> tuple[Parameters, Parameters]:
    """The scaling by a few middling parameters, then the parameters under that scaling."""
    fit, grid, middling = _BASELINES[name]
    sample = training.subset(stratified_sample(training.labels, TUNING_ROWS, seed))
    folds = hold_out(sample.labels, sample.families(), 5, seed)
    is_dear = len(sample) * sample.width * sample.n_classes > _DEAR_FIT
    folds = folds[: 1 if is_dear else -(-_VALIDATION_ROWS // len(folds[0].judged))]

    def hits(scaling: Parameters, candidates: list[Parameters]) -> np.ndarray:
        counts = np.zeros(len(candidates))
        for fold in folds:
            part, judged = sample.subset(fold.kept(len(sample))), sample.subset(fold.judged)
            if part.labels.min() < part.labels.max():
                scale, rows = _fit_scaling(name, part, scaling)
                scaled, fitted = scale(judged.load()), fit(rows, part.labels, candidates)
                counts += [np.sum(predict(scaled) == judged.labels) for predict in fitted]
        return counts

    scalings: list[Parameters] = [{"power": 1.0, "scale": s} for s in ("none", "standard", "unit")]
    if Profile(sample).is_nonnegative:
        scalings.append({"power": 0.5, "scale": "unit"})
    if name == "knn":  # Angles between centred rows often make better neighbours than distances.
        scalings += [each | {"metric": "cosine"} for each in scalings]
    scaling = max(scalings, key=lambda each: hits(each, middling).max())
    return scaling, grid[hits(scaling, grid).argmax()]


def _fit_scaling(
    name: str, training: TrainingSet, scaling: Parameters
) -> tuple[Predict, np.ndarray]:
    """Centred rows of unit mean square length, so that one grid suits all data."""
    scaling = dict(scaling)
    is_cosine = scaling.pop("metric", None) == "cosine"
    is_reduced = name == "src" or (name == "svm" and len(training) > KERNEL_ROWS)
    size = _LARGE_SVM_COLUMNS if is_reduced else None
    reduction = {"reduce": "pca" if is_reduced else "none", "n_components": size, "whiten": 0}
    profile = Profile(training)
    lift = name == "src" and profile.is_table
    settings = resolve(ask_settings(scaling | reduction | {"lift": lift}), profile)
    steps = complete(training, settings, *decompose(training, settings, size))[0]
    if name == "src":
        return steps.transform, gather(map(steps.transform, training.blocks()), len(training))
    rows = gather(map(steps.reduce, training.blocks()), len(training))
    mean = rows.mean(axis=0)
    rows -= mean
    if is_cosine:
        return lambda features: unit_length(steps.reduce(features) - mean), unit_length(rows)
    length = np.linalg.norm(rows) / len(rows) ** 0.5 or 1
    rows /= length
    return lambda features: (steps.reduce(features) - mean) / length, rows


def _knn(rows: np.ndarray, labels: np.ndarray, grid: list[Parameters]) -> Iterator[Predict]:
    most = min(max(each["k"] for each in grid), len(rows))
    search = KNeighborsClassifier(most, algorithm="brute").fit(rows, labels)
    found: dict[int, tuple[np.ndarray, Any]] = {}

    def predict(k: int, weights: str, samples: np.ndarray) -> np.ndarray:
        # One neighbour search serves the whole grid.
        if id(samples) not in found:
            found.clear()
            found[id(samples)] = samples, search.kneighbors(samples)
        distances, nearest = (part[:, :k] for part in found[id(samples)][1])
        votes = np.zeros((len(samples), labels.max() + 1))
        weight = 1 / np.maximum(distances, 1e-12) if weights == "distance" else 1
        np.add.at(votes, (np.arange(len(samples))[:, None], labels[nearest]), weight)
        return votes.argmax(axis=1)

    return (partial(predict, each["k"], each["weights"]) for each in grid)


def _logreg(rows: np.ndarray, labels: np.ndarray, grid: list[Parameters]) -> Iterator[Predict]:
    model = LogisticRegression(warm_start=True, max_iter=300)
    for each in grid:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # A weight of C on every row is the same objective in each version of scikit-learn.
            model.fit(rows, labels, sample_weight=np.full(len(rows), each["C"], rows.dtype))
        yield model.predict


def _svm(rows: np.ndarray, labels: np.ndarray, grid: list[Parameters]) -> Iterator[Predict]:
    gram, gram_gamma = np.empty(0), -1
    for each in grid:
        gamma = each.get("gamma", 0)
        # A linear SVM on classes that overlap would otherwise take hours to converge.
        options = {"C": each["C"], "max_iter": 200 * len(rows)}
        with warnings.catch_warnings(action="ignore"):
            if len(rows) > KERNEL_ROWS:
                model = SVC(kernel=each["kernel"], gamma=gamma or 1, cache_size=1000, **options)
                predict = model.fit(rows, labels).predict
            else:
                kernel = (
                    partial(rbf_kernel, Y=rows, gamma=gamma)
                    if gamma
                    else partial(linear_kernel, Y=rows)
                )
                if gamma != gram_gamma:
                    del gram  # The next one needs its memory.
                    gram, gram_gamma = kernel(rows).astype(np.float64, copy=False), gamma
                model = SVC(kernel="precomputed", **options).fit(gram, labels)
                predict = partial(_through, kernel, model.predict)
        yield predict


def _through(first: Predict, second: Predict, samples: np.ndarray) -> np.ndarray:
    return np.concatenate([second(first(part)) for part in batches(samples, 2048)])


def _src(rows: np.ndarray, labels: np.ndarray, grid: list[Parameters]) -> Iterator[Predict]:
    """The sparse representation classifier: the lasso's code, and the smallest class residual."""
    model = Model(Preprocessor(0, 1, False), TrainingRows(rows), labels, labels.max() + 1)

    def predict(lam: float, samples: np.ndarray) -> np.ndarray:
        settings = resolve_coding(AskedCoding(kernel="linear", alpha=0.0, lam=lam, tol=1e-3))
        return winners(model.solve(settings, None, samples).scores("mean", None))

    return (partial(predict, each["lam"]) for each in grid)


def _grid(**values: Sequence[Any]) -> list[Parameters]:
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


_KNN_GRID = _grid(k=(1, 3, 5, 9, 15, 25), weights=("distance", "uniform"))
# For each name: how to fit, all the parameters, and those by which a scaling is judged.
_BASELINES: dict[str, tuple[Fitter, list[Parameters], list[Parameters]]] = {
    "knn": (_knn, _KNN_GRID, _KNN_GRID),
    "logreg": (_logreg, _grid(C=(1, 10, 100, 1000)), _grid(C=[30])),
    "svm": (
        _svm,
        _grid(kernel=["linear"], C=(1, 10, 100))
        + _grid(kernel=["rbf"], gamma=(0.25, 1, 3), C=(1, 10, 100)),
        _grid(kernel=["linear"], C=[10]) + _grid(kernel=["rbf"], gamma=[1], C=[10]),
    ),
    "src": (_src, _grid(lam=(0.2, 0.05)), _grid(lam=[0.2])),
}
