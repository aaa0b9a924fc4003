"""The general classifiers of the second paper, as functions of any weights."""

from typing import Any

import numpy as np
import scipy.sparse

from llknn.definitions import Allowed
from llknn.errors import InputError
from llknn.rules import RankedCodes, mean_terms, rank_codes, winners
from llknn.solvers.dictionary import Dictionary
from llknn.validation import as_rows


def general_knn(weights: Any, labels: Any, *, top_k: int | None = None) -> np.ndarray:
    """The general KNN classifier (GKNNc): the label whose training rows weigh most in sum.

    Parameters
    ----------
    weights : array-like or sparse matrix of shape (n_samples, n_training_rows)
        Each sample's weight on each training row, such as the codes of `encode`.

    labels : array-like of shape (n_training_rows,)
        The training rows' labels.

    top_k : int or None, default=None
        The largest weights that count in each class; None keeps all.

    Returns
    -------
    y : ndarray of shape (n_samples,)
        Ties go to the first label in sorted order.

    Examples
    --------
    >>> from llknn import general_knn
    >>> general_knn([[0.5, 0.3, 0.3]], ["cat", "dog", "dog"]).tolist()
    ['dog']
    """
    classes, ranked = _rank(weights, labels, top_k)
    return classes[winners(ranked.scores(ranked.value, top_k))]


def general_nearest_mean(
    weights: Any, labels: Any, training: Any, samples: Any, *, top_k: int | None = None
) -> np.ndarray:
    """The general nearest mean classifier (GNMc): the label whose weighted rows sum nearest.

    Parameters
    ----------
    weights : array-like or sparse matrix of shape (n_samples, n_training_rows)
        Each sample's weight on each training row, such as the codes of `encode`.

    labels : array-like of shape (n_training_rows,)
        The training rows' labels.

    training : array-like of shape (n_training_rows, n_features)
        The training rows.

    samples : array-like of shape (n_samples, n_features)
        The rows to label.

    top_k : int or None, default=None
        The largest weights that count in each class; None keeps all.

    Returns
    -------
    y : ndarray of shape (n_samples,)
        Ties go to the first label in sorted order.

    Examples
    --------
    >>> from llknn import general_nearest_mean
    >>> general_nearest_mean([[1, 1]], ["cat", "dog"], [[1, 0], [0, 1]], [[0.2, 0.9]]).tolist()
    ['dog']
    """
    classes, ranked = _rank(weights, labels, top_k)
    rows = as_rows(training, "training")
    samples = as_rows(samples, "samples", rows.shape[1])
    if (len(samples), len(rows)) != (expected := (ranked.shape[0], len(labels))):
        raise InputError(
            f"weights of shape {expected} do not fit {len(samples)} samples and {len(rows)} "
            "training rows"
        )
    terms = mean_terms(ranked, Dictionary(rows, dtype=np.float64), samples, top_k)
    return classes[winners(ranked.scores(terms, top_k))]


def _rank(weights: Any, labels: Any, top_k: int | None) -> tuple[np.ndarray, RankedCodes]:
    Allowed(int, 1, words=(None,)).check("top_k", top_k)
    codes = scipy.sparse.csr_matrix(weights, dtype=np.float64, copy=True)
    codes.sum_duplicates()
    codes.eliminate_zeros()
    classes, indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if codes.shape[1] != len(indices):
        raise InputError(
            f"weights have {codes.shape[1]} columns, but there are {len(indices)} labels"
        )
    if not np.isfinite(codes.data).all():
        raise InputError("weights hold NaN or infinity")
    return classes, rank_codes(codes, indices, sizes)
