"""The better of a linear and an RBF support vector machine."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from sklearn.svm import SVC

from llknn.baselines.baseline import Baseline, Labelled, Labeller
from llknn.baselines.choosing import Method, fit_tuned
from llknn.parallel import batches
from llknn.raw_rows import dense, squared_lengths
from llknn.training_set import TrainingSet

# Beyond this many rows libsvm computes its own kernel, slowly, so it gets fewer columns.
GRAM_ROWS, _LARGE_COLUMNS = 16_384, 256
_LABELLED_ROWS, _CACHED_ROWS = 2048, 64


class _Machine(NamedTuple):
    kernel: str
    gamma: float | None
    C: float


def fit(training: TrainingSet, seed: int) -> Baseline:
    kernels = [("linear", None), ("rbf", 0.25), ("rbf", 1), ("rbf", 3)]
    method = Method(
        _fit_each,
        grid=[_Machine(kernel, gamma, C) for kernel, gamma in kernels for C in (1, 10, 100)],
        middling=[_Machine("linear", None, 10), _Machine("rbf", 1, 10)],
        n_components=lambda n_rows: _LARGE_COLUMNS if n_rows > GRAM_ROWS else None,
    )
    return fit_tuned(method, training, seed)


def _fit_each(rows: np.ndarray, labels: np.ndarray, grid: Sequence[_Machine]) -> Iterator[Labeller]:
    """Within each kernel, `C` must rise."""
    if len(rows) > GRAM_ROWS:
        for each in grid:
            model = SVC(kernel=each.kernel, gamma=each.gamma or 1, C=each.C, cache_size=1000)
            yield partial(Labelled.by_estimator, _fitted(model, rows, labels))
        return
    by_class = np.argsort(labels, kind="stable")  # libsvm then reads each pair's kernel in runs.
    kernels, labels = _Kernels(rows[by_class]), labels[by_class]
    for gamma, machines in groupby(grid, lambda each: each.gamma):
        gram, last = kernels.among_rows(gamma), None
        for each in machines:
            # Where no coefficient has met its bound, a higher bound gives the same machine.
            if last is None or np.abs(last.dual_coef_).max() >= last.C:
                last = _fitted(SVC(kernel="precomputed", C=each.C), gram, labels)
            yield partial(_label, last, kernels, gamma)


def _fitted(model: SVC, rows: np.ndarray, labels: np.ndarray) -> SVC:
    # A linear SVM on classes that overlap would otherwise take hours to converge.
    model.max_iter = 200 * len(rows)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(rows, labels)


def _label(model: SVC, kernels: "_Kernels", gamma: float | None, samples: np.ndarray) -> Labelled:
    parts = (kernels.to_rows(part, gamma) for part in batches(samples, _LABELLED_ROWS))
    return Labelled.stack([Labelled.by_estimator(model, part) for part in parts])


class _Kernels:
    """Linear, where `gamma` is None, and RBF, in libsvm's float64. The rows are multiplied once."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows.astype(np.float32, copy=False)
        self._squares = squared_lengths(self._rows)
        self._products = dense(self._rows @ self._rows.T)
        self._gram = np.empty(self._products.shape)

    def among_rows(self, gamma: float | None) -> np.ndarray:
        """It overwrites the matrix that it gave last."""
        return self._fill(self._gram, self._products, self._squares, gamma)

    def to_rows(self, samples: np.ndarray, gamma: float | None) -> np.ndarray:
        samples = samples.astype(np.float32, copy=False)
        products, squares = dense(samples @ self._rows.T), squared_lengths(samples)
        return self._fill(np.empty(products.shape), products, squares, gamma)

    def _fill(
        self, out: np.ndarray, products: np.ndarray, squares: np.ndarray, gamma: float | None
    ) -> np.ndarray:
        if gamma is None:
            out[:] = products
            return out
        for start in range(0, len(out), _CACHED_ROWS):
            part = slice(start, start + _CACHED_ROWS)
            squared_distances = squares[part, None] + self._squares - 2 * products[part]
            out[part] = np.exp(-gamma * np.abs(squared_distances))  # Rounding may go below 0.
        return out
