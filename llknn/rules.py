"""The cut-off and the two decision rules, at a cost in proportion to the codes' non-zeros.

Both rules give each class a score, and the largest wins. `vote` sums the kept values. `mean`
scores how much of `|x|^2` the class's kept terms explain, so the largest score is the smallest
residual. A class with nothing kept scores 0 under both.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import scipy.sparse

from llknn.solvers.dictionary import Dictionary
from llknn.solvers.residuals import residual_drops

Scores: TypeAlias = scipy.sparse.csr_matrix  # (samples, classes)
# Codes are ranked a few samples at a time, about this many entries, which stay in the cache.
_CACHED_ENTRIES = 1 << 13
# The size of a score that nothing supports: enough to pick a class, and to be sure of none.
NO_EVIDENCE = 1e-9


@dataclass(frozen=True)
class RankedCodes:
    """The non-zeros of some codes, by sample, then class, then falling value."""

    shape: tuple[int, int]  # (samples, classes)
    sample: np.ndarray
    entry: np.ndarray  # Its position in the codes' `data`.
    label: np.ndarray
    row: np.ndarray  # The training row's number.
    value: np.ndarray
    rank: np.ndarray  # How many values of its class lie above it, zeros included.
    starts: np.ndarray  # Where each run of one sample and one class begins.

    def kept(self, top_k: int | None) -> np.ndarray:
        """Whether each entry is among the `top_k` of its class."""
        return np.ones(len(self.rank), bool) if top_k is None else self.rank < top_k

    def scores(self, terms: np.ndarray, top_k: int | None) -> Scores:
        """Sum the kept entries' `terms` by class: `value` for vote, `mean_terms` for mean."""
        sums = np.add.reduceat(terms if top_k is None else terms * self.kept(top_k), self.starts)
        bounds = np.searchsorted(self.sample[self.starts], np.arange(self.shape[0] + 1))
        return Scores((sums, self.label[self.starts], bounds), shape=self.shape)

    def balanced(self, terms: np.ndarray, top_k: int | None, class_sizes: np.ndarray) -> np.ndarray:
        """The `terms`, had every class as many rows. Each sample's positive scores keep their sum.

        A negative score speaks against its class however rare that is, so it stays as it is.
        """
        sums, sample = self.scores(terms, top_k).data, self.sample[self.starts]
        support, sizes = np.maximum(sums, 0), class_sizes[self.label[self.starts]]
        total, weighted = np.bincount(sample, support), np.bincount(sample, support / sizes)
        factors = np.divide(
            total[sample], weighted[sample] * sizes, out=np.ones(len(sums)), where=sums > 0
        )
        return terms * np.repeat(factors, np.diff(self.starts, append=len(terms)))

    def best_votes(self) -> np.ndarray:
        """Each sample's largest sum of one class's values, or 0 if none is positive."""
        best = np.zeros(self.shape[0])
        np.maximum.at(best, self.sample[self.starts], np.add.reduceat(self.value, self.starts))
        return best

    def has_positive(self) -> np.ndarray:
        """Whether each sample's code has a positive value."""
        leaders = self.starts[self.value[self.starts] > 0]
        return np.bincount(self.sample[leaders], minlength=self.shape[0]) > 0


def rank_codes(
    codes: scipy.sparse.csr_matrix, labels: np.ndarray, class_sizes: np.ndarray
) -> RankedCodes:
    """Rank `codes` (samples, m), given the training rows' `labels` and each class's size."""
    n_entries, n_classes = codes.nnz, len(class_sizes)
    sample = np.repeat(np.arange(codes.shape[0]), np.diff(codes.indptr))
    row, value = np.empty(n_entries, np.int64), np.empty(n_entries)
    label, rank = np.empty(n_entries, np.int64), np.empty(n_entries, np.int32)
    entry = np.empty(n_entries, np.int64)
    part_starts = codes.indptr[
        np.searchsorted(codes.indptr, np.arange(0, n_entries, _CACHED_ENTRIES))
    ]
    starts = [np.empty(0, np.int64)]
    for first, last in pairwise(np.unique(np.r_[part_starts, n_entries])):
        part, places = slice(first, last), np.arange(last - first)
        values, row_numbers = codes.data[part], codes.indices[part].astype(np.int64)
        groups = (sample[part] - sample[first]) * n_classes + labels[row_numbers]
        # One sort of integers does the work of a stable sort by group, five times as fast.
        by_value, bits = np.argsort(-values), len(places).bit_length()
        keys = np.sort(groups[by_value] << bits | places)
        order = by_value[keys & ((1 << bits) - 1)]
        row[part], value[part] = row_numbers[order], values[order]
        entry[part], label[part] = first + order, labels[row[part]]
        run_starts = np.flatnonzero(np.diff(keys >> bits, prepend=-1) != 0)
        run_lengths = np.diff(run_starts, append=len(places))
        # A class's zeros are not stored, but they rank above its negative values.
        n_zeros = np.repeat(class_sizes[label[first + run_starts]] - run_lengths, run_lengths)
        rank[part] = places - np.repeat(run_starts, run_lengths) + n_zeros * (value[part] < 0)
        starts.append(first + run_starts)
    shape = (codes.shape[0], n_classes)
    return RankedCodes(shape, sample, entry, label, row, value, rank, np.concatenate(starts))


def mean_terms(
    ranked: RankedCodes, dictionary: Dictionary, samples: np.ndarray, top_k: int | None
) -> np.ndarray:
    """How much each entry lowers its class's squared residual, after the entries above it.

    The terms are right for any cut-off up to `top_k`, and 0 beyond it.
    """
    device, xp, dtype = dictionary.device, dictionary.device.xp, dictionary.dtype
    kept = slice(None) if top_k is None else np.flatnonzero(ranked.kept(top_k))
    bounds = np.searchsorted(ranked.sample[kept], np.arange(len(samples) + 1))
    terms = np.zeros(len(ranked.value))
    with device.turn():
        drops = xp.empty(int(bounds[-1]))
        residual_drops(
            samples=device.put(np.ascontiguousarray(samples, dtype)),
            rows=dictionary.rows,
            gamma=dictionary.gamma or 0.0,
            gram=dictionary.gram if dictionary.has_kernel_gram else xp.empty((0, 0), dtype),
            bounds=device.put(bounds),
            label_of=device.put(ranked.label[kept]),
            row_number_of=device.put(ranked.row[kept]),
            values=device.put(ranked.value[kept]),
            residuals=xp.empty(samples.shape, dtype),
            drops=drops,
        )
        terms[kept] = device.fetch(drops)
    return terms


def with_fallback(scores: Scores, by_nearest_row: np.ndarray, nearest_label: np.ndarray) -> Scores:
    """A sample that goes `by_nearest_row` gets `NO_EVIDENCE` for that row's class, and no more."""
    if not by_nearest_row.any():
        return scores
    void = np.flatnonzero(by_nearest_row)
    nearest = Scores(
        (np.full(len(void), NO_EVIDENCE), (void, nearest_label[void])), shape=scores.shape
    )
    return Scores(scores.multiply(~by_nearest_row[:, None])) + nearest


def winners(scores: Scores) -> np.ndarray:
    """The class with the largest score. Ties go to the first class."""
    best = leading_classes(scores, 1)[0][:, 0]
    for sample in np.flatnonzero(best < 0):
        best[sample] = scores[sample].toarray().argmax()
    return best


def leading_classes(scores: Scores, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` best classes with a positive score, and the scores; padded with -1 and 0."""
    positive = np.flatnonzero(scores.data > 0)
    sample = np.searchsorted(scores.indptr, positive, side="right") - 1
    value, label = scores.data[positive], scores.indices[positive]
    classes, values = np.full((scores.shape[0], count), -1), np.zeros((scores.shape[0], count))
    starts = np.flatnonzero(np.diff(sample, prepend=-1))
    lengths = np.diff(starts, append=len(sample))
    for place in range(count if len(positive) else 0):
        peak = np.repeat(np.maximum.reduceat(value, starts), lengths)
        top = np.flatnonzero((value == peak) & (peak > 0))
        top = top[np.diff(sample[top], prepend=-1) > 0]
        classes[sample[top], place], values[sample[top], place] = label[top], value[top]
        value[top] = 0
    return classes, values
