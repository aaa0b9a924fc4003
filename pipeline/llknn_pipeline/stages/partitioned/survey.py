"""The first pass over the training rows: two random samples of them, and their classes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from llknn.parallel import Map, batches
from llknn.preprocessing.fit import SPARSE_SAMPLE_VALUES
from llknn.raw_rows import RawRows, joined, rows_a_block
from llknn.sparse_rows import SparseRows
from llknn.training_set import TrainingSet
from llknn_pipeline.stages.partitioned.source import TrainingSource
from llknn_pipeline.stores.shuffle import Piece, Shuffle, Written
from llknn_pipeline.stores.store import Store

_RARE_CLASSES = 4  # Of each slice, which are sure of a row in the sample.
# The sample of wide sparse rows also gives their PCA, so it is larger, up to this size.
SPARSE_SAMPLE_ROWS = 100_000


class Sampled(NamedTuple):
    """Dense `features`; or sparse rows, as arrays that can be joined end to end."""

    features: np.ndarray | None = None
    lengths: np.ndarray | None = None
    values: np.ndarray | None = None
    columns: np.ndarray | None = None

    @classmethod
    def of(cls, rows: RawRows) -> "Sampled":
        if isinstance(rows, np.ndarray):
            return cls(rows)
        return cls(None, np.diff(rows.indptr), rows.data, rows.indices)

    def rows(self, width: int) -> RawRows:
        if self.lengths is None:
            return np.asarray(self.features)
        starts = np.r_[0, np.cumsum(self.lengths)].astype(np.int32)
        return SparseRows((self.values, self.columns, starts), shape=(len(self.lengths), width))


class _Facts(NamedTuple):
    """Of one slice. Labels are the dataset's."""

    sampled_labels: np.ndarray
    classes: np.ndarray
    class_sizes: np.ndarray
    sampled_groups: np.ndarray | None = None


@dataclass(frozen=True)
class Survey:
    sample: TrainingSet  # Its labels number the classes that have rows.
    for_cells: tuple[Piece, ...]  # A larger sample, as `Sampled` pieces.
    class_sizes: np.ndarray  # For each of the dataset's classes.


def survey(
    shuffle: Shuffle,
    source: TrainingSource,
    n_classes: int,
    shares: tuple[float, float],
    spread: Map,
) -> Survey:
    """`shares` are those of the rows that the two samples take."""
    if shares[0] and source.form.non_zeros and source.form.stays_sparse:
        n_sampled = min(SPARSE_SAMPLE_ROWS, SPARSE_SAMPLE_VALUES / source.form.non_zeros)
        shares = max(shares[0], n_sampled / source.n_rows), shares[1]
    task = partial(_survey_slice, shuffle, source, shares)
    sampled, for_cells, facts = zip(
        *(each.pieces for each in spread(task, source.slices)), strict=True
    )
    whole = shuffle.read_joined(facts, _Facts)
    sizes = np.bincount(whole.classes, whole.class_sizes, n_classes).astype(np.int64)
    labels = (np.cumsum(sizes > 0) - 1)[whole.sampled_labels]
    sample = TrainingSet(
        read=partial(_read_sample, shuffle, sampled, source.form.width),
        row_numbers=np.arange(len(labels)),
        labels=labels,
        width=source.form.width,
        n_classes=int(np.count_nonzero(sizes)),
        groups=whole.sampled_groups,
        n_all_rows=source.n_rows,
        categorical=source.form.categorical,
    )
    return Survey(sample, for_cells, sizes)


def _survey_slice(
    shuffle: Shuffle, source: TrainingSource, shares: tuple[float, float], number: int
) -> Written:
    def work(_: Store) -> Iterator[tuple]:
        dataset, row_numbers = source.open(number)
        order = np.random.default_rng(number).permutation(len(row_numbers))
        is_in = [order < math.ceil(share * len(order)) for share in shares]
        labels = dataset.labels(row_numbers)
        classes, first_rows, sizes = np.unique(labels, return_index=True, return_counts=True)
        is_in[0][first_rows[np.argsort(sizes, kind="stable")[:_RARE_CLASSES]]] = True
        is_sampled, is_in_any = is_in[0], is_in[0] | is_in[1]
        sampled, first = [], 0
        for block in dataset.blocks_like(source.form, row_numbers):
            sampled.append(block[is_in_any[first : first + len(block)]])
            first += len(block)
        yield from (Sampled.of(joined(sampled)[own[is_in_any]]) for own in is_in)
        groups = dataset.group_digests(row_numbers[is_sampled])
        yield _Facts(labels[is_sampled], classes, sizes, groups)

    return shuffle.once(f"survey-{number}", work)


def _read_sample(
    shuffle: Shuffle, pieces: tuple[Piece, ...], width: int, numbers: np.ndarray
) -> Iterator[RawRows]:
    rows = shuffle.read_joined(pieces, Sampled).rows(width)
    step = len(rows) if isinstance(rows, np.ndarray) else rows_a_block(rows)
    return (rows[part] for part in batches(numbers, step))
