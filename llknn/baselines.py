"""Other classifiers, tuned in earnest, for honest comparisons on the same splits.

Each chooses its scaling and its parameters on folds of at most 10,000 training rows, and is
then fitted on all of them.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from llknn.defaults import KERNEL_ROWS, Profile, resolve
from llknn.model import Model
from llknn.parallel import batches
from llknn.preprocessing.pca import gather
from llknn.preprocessing.preprocessor import Preprocessor, complete, decompose, fit_preprocessor
from llknn.rules import winners
from llknn.settings import Settings, spell
from llknn.splits import stratified_folds, stratified_sample
from llknn.training_set import TrainingSet

TUNING_ROWS = 10_000
# Folds are added until this many rows have been held out.
_VALIDATION_ROWS = 1400
# libsvm computes its own kernel beyond KERNEL_ROWS, slowly, so it gets this many components.
_LARGE_SVM_COLUMNS = 256

Predict = Callable[[np.ndarray], np.ndarray]
Parameters = dict[str, Any]
# Fits each of a list of parameters on rows and labels, in order, sharing what it can.
Family = Callable[[np.ndarray, np.ndarray, list[Parameters]], Iterator[Predict]]


@dataclass(frozen=True)
class Baseline:
    predict: Predict  # From raw features to class indices.
    description: str


def fit_baseline(name: str, training: TrainingSet, settings: Settings) -> Baseline:
    """`knn3` is the papers' plain KNN, on the rows that `settings` preprocess. Others are tuned."""
    if name == "knn3":
        steps, rows = fit_preprocessor(training, resolve([settings], training)[0])
        knn = KNeighborsClassifier(min(3, len(rows))).fit(rows, training.labels)
        return Baseline(lambda features: knn.predict(steps.transform(features)), "k=3")
    family = _FAMILIES[name][0]
    scaling, parameters = _choose(name, training, settings.seed)
    scale, rows = _fit_scaling(name, training, scaling)
    predict = next(family(rows, training.labels, [parameters]))
    words = ", ".join(f"{key}={spell(value)}" for key, value in (scaling | parameters).items())
    return Baseline(lambda features: predict(scale(features)), words)


def _choose(name: str, training: TrainingSet, seed: int) -> tuple[Parameters, Parameters]:
    family, grid = _FAMILIES[name]
    sample = training.subset(stratified_sample(training.labels, TUNING_ROWS, seed))
    scalings = [{"power": 1.0, "scale": scale} for scale in ("none", "standard", "unit")]
    if Profile(sample).is_nonnegative:
        scalings.append({"power": 0.5, "scale": "unit"})
    hits = np.zeros((len(scalings), len(grid)))
    folds = stratified_folds(sample.labels, min(5, len(sample)), seed)
    for kept, held_out in folds[: -(-_VALIDATION_ROWS // len(folds[0][1]))]:
        part, probes = sample.subset(kept), sample.subset(held_out)
        if part.labels.min() == part.labels.max():
            continue
        for number, scaling in enumerate(scalings):
            scale, rows = _fit_scaling(name, part, scaling)
            scaled = scale(probes.load())
            fitted = family(rows, part.labels, grid)
            hits[number] += [np.sum(predict(scaled) == probes.labels) for predict in fitted]
    best_scaling, best_parameters = np.unravel_index(hits.argmax(), hits.shape)
    return scalings[best_scaling], grid[best_parameters]


def _fit_scaling(
    name: str, training: TrainingSet, scaling: Parameters
) -> tuple[Predict, np.ndarray]:
    """Centred rows of unit mean square length, so that one grid suits all data."""
    is_reduced = name == "src" or (name == "svm" and len(training) > KERNEL_ROWS)
    size = _LARGE_SVM_COLUMNS if is_reduced else None
    reduction = {"reduce": "pca" if is_reduced else "none", "n_components": size, "whiten": 0}
    settings = Settings.of(
        scaling | reduction | {"lift": name == "src" and Profile(training).is_table}
    )
    steps = complete(training, settings, *decompose(training, settings, size))[0]
    if name == "src":
        return steps.transform, gather(map(steps.transform, training.blocks()), len(training))
    rows = gather(map(steps.reduce, training.blocks()), len(training))
    mean = rows.mean(axis=0)
    rows -= mean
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
            model.set_params(C=each["C"]).fit(rows, labels)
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
                    gram, gram_gamma = kernel(rows).astype(np.float64), gamma
                model = SVC(kernel="precomputed", **options).fit(gram, labels)
                predict = partial(_through, kernel, model.predict)
        yield predict


def _through(first: Predict, second: Predict, samples: np.ndarray) -> np.ndarray:
    return np.concatenate([second(first(part)) for part in batches(samples, 2048)])


def _src(rows: np.ndarray, labels: np.ndarray, grid: list[Parameters]) -> Iterator[Predict]:
    """The sparse representation classifier: the lasso's code, and the smallest class residual."""
    model = Model(Preprocessor(0, 1, False), rows, labels, labels.max() + 1)

    def predict(lam: float, samples: np.ndarray) -> np.ndarray:
        settings = Settings.of({"kernel": "linear", "alpha": 0, "lam": lam, "tol": 1e-3})
        return winners(model.solve(settings, None, samples).scores("mean", None))

    return (partial(predict, each["lam"]) for each in grid)


_FAMILIES: dict[str, tuple[Family, list[Parameters]]] = {
    "knn": (
        _knn,
        [{"k": k, "weights": w} for k in (1, 3, 5, 9, 15, 25) for w in ("distance", "uniform")],
    ),
    "logreg": (_logreg, [{"C": strength} for strength in (1, 10, 100, 1000)]),
    "svm": (
        _svm,
        [{"kernel": "linear", "C": strength} for strength in (1, 10, 100)]
        + [
            {"kernel": "rbf", "gamma": gamma, "C": strength}
            for gamma in (0.25, 1, 3)
            for strength in (1, 10, 100)
        ],
    ),
    "src": (_src, [{"lam": lam} for lam in (0.2, 0.05)]),
}
