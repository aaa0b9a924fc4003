"""The centres of a new model's cells, from the survey's samples."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from llknn.parallel import Map
from llknn.partitioned import dividing
from llknn.preprocessing.pca import gather
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.search.probing import CellFinder
from llknn.training_set import TrainingSet
from llknn_pipeline.stages.partitioned.source import TrainingSource
from llknn_pipeline.stages.partitioned.survey import Sampled, Survey
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.shuffle import Piece, Shuffle, Written, in_groups, plan_buckets
from llknn_pipeline.stores.store import Store

ReadSteps = Callable[[], Preprocessor]


class Destinations(NamedTuple):
    """Where rows are sent: into a space, and there to the nearest cell."""

    preprocessor: Preprocessor
    centres: np.ndarray
    cell_sizes: np.ndarray  # So far.


class _Rows(NamedTuple):
    rows: np.ndarray


def find_cells(
    shuffle: Shuffle, source: TrainingSource, found: Survey, steps: ReadSteps, spread: Map
) -> Callable[[], Destinations]:
    (regions,) = spread(partial(_find_regions, shuffle, steps, source.n_rows), [found.sample])
    send = partial(_send_sample, shuffle, steps, regions, source.form.width)
    sent = list(spread(send, enumerate(found.for_cells)))
    # A bucket is about one region, as k-means takes time in the square of its size.
    mean_rows = sum(piece.n_rows for piece in found.for_cells) / len(sent[0].pieces)
    buckets = plan_buckets(sent, math.ceil(2 * mean_rows))
    cells = spread(partial(_find_cells, shuffle), enumerate(buckets))
    (joined,) = spread(partial(_join, shuffle), [list(cells)])
    return partial(_new_cells, shuffle, steps, joined)


def cells_of_model(location: str, digest: str) -> Destinations:
    stored = ModelStore.open_unchanged(location, digest)
    layout = stored.parts.layout
    return Destinations(stored.preprocessor, layout.centres, layout.cell_sizes)


def _find_regions(shuffle: Shuffle, steps: ReadSteps, n_rows: int, sample: TrainingSet) -> Piece:
    def work(_: Store) -> Iterator[_Rows]:
        rows = gather(map(steps().transform_alike, sample.blocks()), len(sample))
        yield _Rows(dividing.centres_in_order(rows, dividing.region_count(n_rows, rows.shape[1])))

    return shuffle.once("regions", work).pieces[0]


def _send_sample(
    shuffle: Shuffle, steps: ReadSteps, regions: Piece, width: int, sampled: tuple[int, Piece]
) -> Written:
    def work(_: Store) -> Iterator[_Rows]:
        raw = shuffle.read_joined([sampled[1]], Sampled).rows(width)
        rows = steps().transform_alike(raw)
        (centres,) = shuffle.read_joined([regions], _Rows)
        nearest = CellFinder(centres).nearest(rows, 1)[:, 0]
        return (_Rows(rows[own]) for own in in_groups(nearest, len(centres), len(centres)))

    return shuffle.once(f"sample-{sampled[0]}", work)


def _find_cells(shuffle: Shuffle, bucket: tuple[int, list[Piece]]) -> Piece:
    def work(_: Store) -> Iterator[_Rows]:
        (rows,) = shuffle.read_joined(bucket[1], _Rows)
        yield _Rows(
            dividing.centres_in_order(rows, math.ceil(len(rows) / dividing.SAMPLED_ROWS_A_CELL))
        )

    return shuffle.once(f"cells-{bucket[0]}", work).pieces[0]


def _join(shuffle: Shuffle, pieces: list[Piece]) -> Piece:
    return shuffle.once("centres", lambda _: [shuffle.read_joined(pieces, _Rows)]).pieces[0]


def _new_cells(shuffle: Shuffle, steps: ReadSteps, piece: Piece) -> Destinations:
    (centres,) = shuffle.read_joined([piece], _Rows)
    return Destinations(steps(), centres, np.zeros(len(centres), np.int64))
