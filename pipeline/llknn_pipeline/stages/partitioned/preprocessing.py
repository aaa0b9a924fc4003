"""The second pass: the preprocessing from every row's moments, and the regions from the sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from llknn.defaults import Profile, resolve
from llknn.partitioned.dividing import region_centres
from llknn.partitioned.moments import Moments, fit_to_moments
from llknn.preprocessing.preprocessor import Preprocessor, first_steps
from llknn.settings import AskedSettings, Settings
from llknn.training_set import TrainingSet
from llknn_pipeline.stages.partitioned.source import TrainingSource
from llknn_pipeline.stores.shuffle import Piece, Shuffle
from llknn_pipeline.stores.store import Store


@dataclass(frozen=True)
class Resolved:
    points: list[Settings]
    first_steps: Preprocessor


class Destinations(NamedTuple):
    """Where rows are sent: into a space, and there to the nearest centre."""

    preprocessor: Preprocessor
    centres: np.ndarray
    cell_sizes: np.ndarray | None  # Where the centres are of cells, and not of regions.


class _Fitted(NamedTuple):
    centres: np.ndarray
    offset: np.ndarray | None = None
    spread: np.ndarray | None = None
    matrix: np.ndarray | None = None
    lift: np.ndarray | None = None


def resolve_on_sample(sample: TrainingSet, n_rows: int, asked: list[AskedSettings]) -> Resolved:
    profile = Profile(sample, n_all_rows=n_rows)
    points = [resolve(each, profile) for each in asked]
    return Resolved(points, first_steps(sample, points[0]))


def slice_moments(
    shuffle: Shuffle, source: TrainingSource, resolved: Resolved, number: int
) -> Moments:
    def work(_: Store) -> Iterator[Moments]:
        dataset, row_numbers = source.open(number)
        blocks = map(resolved.first_steps.reduce, dataset.blocks_like(source.form, row_numbers))
        yield Moments.of(blocks, resolved.points[0])

    return next(shuffle.read(shuffle.once(f"moments-{number}", work).pieces, Moments))


def fit_regions(
    shuffle: Shuffle, sample: TrainingSet, resolved: Resolved, moments: Moments
) -> Piece:
    def work(_: Store) -> Iterator[_Fitted]:
        steps = fit_to_moments(resolved.first_steps, moments, resolved.points[0])
        centres = region_centres(steps.transform_alike(sample.load()), int(moments.n_rows[0]))
        lift = None if steps.lift is None else np.array([steps.lift])
        yield _Fitted(centres, steps.offset, steps.spread, steps.matrix, lift)

    return shuffle.once("regions", work).pieces[0]


def read_regions(shuffle: Shuffle, resolved: Resolved, piece: Piece) -> Destinations:
    (fitted,) = shuffle.read([piece], _Fitted)
    preprocessor = replace(
        resolved.first_steps,
        offset=fitted.offset,
        spread=fitted.spread,
        matrix=fitted.matrix,
        lift=None if fitted.lift is None else float(fitted.lift[0]),
    )
    return Destinations(preprocessor, fitted.centres, cell_sizes=None)
