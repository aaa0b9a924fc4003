"""The second pass: the preprocessing.

The settings, the fences, the warp, the metric and the lift come from a sample, and the centre,
the standard deviations and PCA from every row's moments. Rows that stay sparse have no room for a
scatter matrix, so all of their preprocessing comes from the sample.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from llknn.preprocessing.fit import complete, decompose, decompose_by_moments, first_steps
from llknn.preprocessing.moments import Moments
from llknn.preprocessing.preprocessor import Preprocessor
from llknn.raw_rows import dense_blocks
from llknn.settings import Settings
from llknn.training_set import TrainingSet
from llknn.tuning.choosing import choose_settings
from llknn_pipeline.results import Tuning
from llknn_pipeline.stages.partitioned.source import TrainingSource
from llknn_pipeline.stages.tuning import AskedPoints
from llknn_pipeline.stores.manifests import Manifest
from llknn_pipeline.stores.markers import find_marker, seal
from llknn_pipeline.stores.shuffle import SHUFFLE, Piece, Shuffle
from llknn_pipeline.stores.store import Store


@dataclass(frozen=True)
class Resolved:
    points: list[Settings]
    tunings: list[Tuning]
    first_steps: Preprocessor


class _Steps(NamedTuple):
    offset: np.ndarray | None = None
    spread: np.ndarray | None = None
    matrix: np.ndarray | None = None
    lift: np.ndarray | None = None


def resolve_on_sample(shuffle: Shuffle, sample: TrainingSet, asked: AskedPoints) -> Resolved:
    """A marker keeps the choice, on which the other passes' stored work depends."""
    store, name = Store(shuffle.location, Manifest()), f"{SHUFFLE}-choice"
    if marker := find_marker(store, name, shuffle.owner):
        points, tunings = marker.summary_as(tuple[list[Settings], list[Tuning]])
    else:
        settings, tunings = asked.tuned(sample, "cpu")
        points = choose_settings(sample, settings, "cpu")
        seal(store, name, shuffle.owner, (points, tunings))
    return Resolved(points, tunings, first_steps(sample, points[0]))


def slice_moments(
    shuffle: Shuffle, source: TrainingSource, resolved: Resolved, number: int
) -> Moments:
    if resolved.first_steps.sparse:
        return Moments(np.ones(1), np.empty(0), np.empty(0))  # Of no columns.

    def work(_: Store) -> Iterator[Moments]:
        dataset, row_numbers = source.open(number)
        raw = dense_blocks(dataset.blocks_like(source.form, row_numbers))
        blocks = map(resolved.first_steps.reduce, raw)
        yield Moments.of(blocks, as_matrix=resolved.points[0].reduce != "none")

    return next(shuffle.read(shuffle.once(f"moments-{number}", work).pieces, Moments))


def fit_steps(shuffle: Shuffle, sample: TrainingSet, resolved: Resolved, moments: Moments) -> Piece:
    def work(_: Store) -> Iterator[_Steps]:
        settings = resolved.points[0]
        if resolved.first_steps.sparse:
            decomposed = decompose(sample, settings)
        else:
            decomposed = decompose_by_moments(sample, settings, resolved.first_steps, moments)
        steps = complete(sample, settings, *decomposed)[0]
        lift = None if steps.lift is None else np.array([steps.lift])
        yield _Steps(steps.offset, steps.spread, steps.matrix, lift)

    return shuffle.once("steps", work).pieces[0]


def read_steps(shuffle: Shuffle, resolved: Resolved, piece: Piece) -> Preprocessor:
    ((offset, spread, matrix, lift),) = shuffle.read([piece], _Steps)
    fitted = replace(resolved.first_steps, offset=offset, spread=spread, matrix=matrix)
    return fitted if lift is None else replace(fitted, lift=float(lift[0]))
