"""The general classifiers of the second paper, as functions of any weights."""

from typing import Any

import numpy as np
import scipy.sparse

from llknn.errors import InputError
from llknn.rules import RankedCodes, mean_terms, rank_codes, winners
from llknn.settings import Allowed
from llknn.solvers.dictionary import Dictionary
from llknn.validation import as_rows


def general_knn(weights: Any, labels: Any, *, top_k: int | None = None) -> np.ndarray:
    """GKNNc: for each row of `weights` (t, m), the label whose training rows weigh most in sum.

    `top_k` keeps that many of the largest weights in each class. Ties go to the first label.
    """
    classes, ranked = _rank(weights, labels, top_k)
    return classes[winners(ranked.scores(ranked.value, top_k))]


def general_nearest_mean(
    weights: Any, labels: Any, training: Any, samples: Any, *, top_k: int | None = None
) -> np.ndarray:
    """GNMc: for each of `samples` (t, n), the label whose weighted sum of `training` is nearest."""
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
