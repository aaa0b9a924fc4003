"""The scalings that keep zeros, so that rows stay sparse until PCA has reduced them.

tfidf     log(1 + count), times the column's inverse document frequency, at unit length
cells     counts at a common total, log(1 + that), and the variable genes by their deviations
unit, standard and none are as for dense rows, but leave the centring to PCA.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from llknn.errors import InputError
from llknn.preprocessing.pca import TOO_LARGE
from llknn.preprocessing.power import shifted_power
from llknn.raw_rows import RawRows, held_values, sparse
from llknn.settings import COUNT_SCALES
from llknn.sparse_rows import SparseRows

# PCA's matrix has a row for each slot. Where more columns occur, the commonest keep half of the
# slots, and the others share the rest with random signs, which keeps products right on average.
MOST_SLOTS = 1 << 16
_NO_SLOT = -1
# As Seurat and Scanpy are commonly run.
_TOTAL, _VARIABLE_GENES, _EXPRESSION_BINS, _MOST_DEVIATIONS = 1e4, 2000, 20, 10
_LEAST_PRESENT_SHARE = 0.01
# Pixels are whole numbers with many zeros too, but the others are seldom this small.
_LARGEST_MEDIAN_COUNT, _FEWEST_COUNT_COLUMNS = 8, 32

ReadBlocks = Callable[[], Iterable[RawRows]]


@dataclass(frozen=True)
class SparseScaling:
    """Each array has an entry for each raw column."""

    scale: str
    slots: np.ndarray  # Its column in a scaled row, if it has one.
    weights: np.ndarray
    # Its usual share of a row's total or squared length. A row with gaps lacks their shares.
    shares: np.ndarray
    means: np.ndarray  # Scaled. One stands in for a gap, which so becomes 0 once it is centred.

    @classmethod
    def fit(
        cls, read: ReadBlocks, width: int, scale: str, power: float, dtype: type
    ) -> "SparseScaling":
        def blocks() -> Iterator[SparseRows]:
            return (_without_gaps(_powered(block, power, dtype))[0] for block in read())

        found = _ColumnSums.of(blocks(), width)
        if not np.isfinite(found.squares).all():
            raise InputError(TOO_LARGE)
        if scale in COUNT_SCALES and found.least < 0:
            raise InputError(f"scale {scale} is for counts, but the rows hold {found.least:g}")
        weights, frequencies = np.ones(width), found.frequencies
        if scale == "tfidf":
            weights += np.log((1 + found.n_rows) / (1 + frequencies))
        elif scale == "standard":
            weights = found.inverse_deviations
        elif scale == "none":  # One common factor changes nothing, but keeps squares finite.
            weights /= np.sqrt(found.squares.max() / found.n_rows) or 1
        elif scale == "cells":
            weights = _weights_of_genes(blocks(), width)
        slots, signs = _slots_and_signs(np.where(weights > 0, frequencies, 0))
        zeros: np.ndarray = np.zeros(width, dtype)
        scaling = cls(scale, slots, (weights * signs).astype(dtype), zeros, zeros)

        scaled = _ColumnSums.of(map(scaling._weighted, blocks()), width)
        sizes = found.sums if scale == "cells" else scaled.squares
        shares, means = sizes / (sizes.sum() or 1), scaled.sums / found.n_rows
        return replace(scaling, shares=shares.astype(dtype), means=means.astype(dtype))

    @cached_property
    def width(self) -> int:
        return max(1, int(self.slots.max()) + 1)

    @property
    def centre(self) -> np.ndarray:
        """The mean of the scaled rows that it was fitted on."""
        has_slot = self.slots != _NO_SLOT
        sums = np.bincount(self.slots[has_slot], self.means[has_slot], self.width)
        return sums.astype(self.means.dtype)

    def apply(self, raw: RawRows, power: float) -> SparseRows:
        """A row may hold a shared slot more than once, which products add up."""
        rows, is_gap = _without_gaps(_powered(raw, power, self.weights.dtype.type))
        if is_gap is None:
            values = self._weighted(rows).data
        else:
            present = 1 - rows.row_sums(is_gap * self.shares[rows.indices])
            values = self._weighted(rows, np.maximum(present, _LEAST_PRESENT_SHARE)).data
            values = np.where(is_gap, self.means[rows.indices], values)
        slots = self.slots[rows.indices]
        kept = np.flatnonzero(slots != _NO_SLOT)
        starts = np.searchsorted(kept, rows.indptr).astype(np.int32)
        return SparseRows((values[kept], slots[kept], starts), shape=(len(rows), self.width))

    def _weighted(self, rows: SparseRows, present: np.ndarray | float = 1) -> SparseRows:
        """`present` is the share of each row that its gaps leave."""
        values = _per_total(rows, present) if self.scale == "cells" else rows.data
        if self.scale in COUNT_SCALES:
            values = np.copysign(np.log1p(np.abs(values)), values)
        values = values * self.weights[rows.indices]
        if self.scale == "cells":
            values = values.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        elif self.scale in ("tfidf", "unit"):
            squares = rows.row_sums(np.square(values, dtype=np.float64))
            values = _divided(rows.with_values(values), np.sqrt(squares / present))
        return rows.with_values(values)


def are_counts(rows: RawRows) -> bool:
    """Whether they look like counts of words or molecules: mostly zeros, else small and whole."""
    values = held_values(rows)
    values = values[np.abs(values) > 0]
    if rows.shape[1] < _FEWEST_COUNT_COLUMNS or not 0 < 2 * len(values) < np.prod(rows.shape):
        return False
    are_whole = values.min() > 0 and (values == np.round(values)).all()
    return bool(are_whole and np.median(values) <= _LARGEST_MEDIAN_COUNT)


class _ColumnSums:
    def __init__(self, width: int) -> None:
        self.n_rows, self.least = 0, 0.0
        self.frequencies, self.sums, self.squares = np.zeros((3, width))

    @classmethod
    def of(cls, blocks: Iterable[SparseRows], width: int) -> "_ColumnSums":
        sums = cls(width)
        for block in blocks:
            sums.add(block)
        return sums

    def add(self, rows: SparseRows) -> None:
        values = rows.data.astype(np.float64)
        self.n_rows += len(rows)
        self.least = values.min(initial=self.least)
        self.frequencies += rows.column_sums(values != 0)
        self.sums += rows.column_sums(values)
        self.squares += rows.column_sums(values * values)

    @property
    def variances(self) -> np.ndarray:
        """A constant column's is 0, and not what rounding leaves."""
        variances = self.squares / self.n_rows - (self.sums / self.n_rows) ** 2
        return np.where(variances > 1e-12 * self.squares / self.n_rows, variances, 0)

    @property
    def inverse_deviations(self) -> np.ndarray:
        return 1 / np.sqrt(np.where(self.variances > 0, self.variances, np.inf))


def _powered(raw: RawRows, power: float, dtype: type) -> SparseRows:
    rows = sparse(raw)
    return rows.with_values(shifted_power(rows.data.astype(dtype, copy=False), 0, power))


def _without_gaps(rows: SparseRows) -> tuple[SparseRows, np.ndarray | None]:
    """The rows with zeros for their gaps, and which values those were, if any."""
    if not (is_gap := np.isnan(rows.data)).any():
        return rows, None
    return rows.with_values(np.where(is_gap, 0, rows.data)), is_gap


def _divided(rows: SparseRows, sizes: np.ndarray) -> np.ndarray:
    """The values, each over its row's size."""
    return rows.data / rows.for_each_value(np.where(sizes > 0, sizes, 1).astype(rows.dtype))


def _per_total(rows: SparseRows, present: np.ndarray | float = 1) -> np.ndarray:
    return _divided(rows, rows.row_sums(np.abs(rows.data)) / present / _TOTAL)


def _weights_of_genes(blocks: Iterable[SparseRows], width: int) -> np.ndarray:
    """0 for all but those that vary most, for genes of their level of expression."""
    counts, logs = _ColumnSums(width), _ColumnSums(width)
    for block in blocks:
        normalised = _per_total(block)
        counts.add(block.with_values(normalised))
        logs.add(block.with_values(np.log1p(normalised)))
    weights, genes = logs.inverse_deviations, np.flatnonzero(counts.variances > 0)
    if len(genes) > _VARIABLE_GENES:
        excess = np.full(width, -np.inf)
        for alike in np.array_split(genes[np.argsort(counts.sums[genes])], _EXPRESSION_BINS):
            dispersions = np.log(counts.variances[alike] / counts.sums[alike])
            deviations = dispersions - np.median(dispersions)
            excess[alike] = deviations / (np.median(np.abs(deviations)) or 1)
        weights[np.argsort(-excess, kind="stable")[_VARIABLE_GENES:]] = 0
    return weights


def _slots_and_signs(frequencies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column that never occurs gets no slot."""
    slots, signs = np.full(len(frequencies), _NO_SLOT, np.int32), np.ones(len(frequencies))
    own = np.flatnonzero(frequencies)
    if len(own) > MOST_SLOTS:
        random, half = np.random.default_rng(0), MOST_SLOTS // 2
        own, rare = np.split(own[np.argsort(-frequencies[own], kind="stable")], [half])
        slots[random.permutation(rare)] = half + np.arange(len(rare)) % half
        signs[rare] = random.choice([-1, 1], len(rare))
    slots[own] = np.arange(len(own))
    return slots, signs
