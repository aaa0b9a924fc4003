"""The second pass: the preprocessing from every row's moments."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from llknn.defaults import Profile, resolve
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


class _Steps(NamedTuple):
    offset: np.ndarray | None = None
    spread: np.ndarray | None = None
    matrix: np.ndarray | None = None
    lift: np.ndarray | None = None


def resolve_on_sample(sample: TrainingSet, asked: list[AskedSettings]) -> Resolved:
    profile = Profile(sample)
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


def fit_steps(shuffle: Shuffle, resolved: Resolved, moments: Moments) -> Piece:
    def work(_: Store) -> Iterator[_Steps]:
        steps = fit_to_moments(resolved.first_steps, moments, resolved.points[0])
        lift = None if steps.lift is None else np.array([steps.lift])
        yield _Steps(steps.offset, steps.spread, steps.matrix, lift)

    return shuffle.once("steps", work).pieces[0]


def read_steps(shuffle: Shuffle, resolved: Resolved, piece: Piece) -> Preprocessor:
    ((offset, spread, matrix, lift),) = shuffle.read([piece], _Steps)
    fitted = replace(resolved.first_steps, offset=offset, spread=spread, matrix=matrix)
    return fitted if lift is None else replace(fitted, lift=float(lift[0]))
