"""Fitting a `Preprocessor` to training rows: the scaling, PCA, and the steps that follow it."""

from dataclasses import replace

import numpy as np

from llknn.errors import InputError
from llknn.precision import is_safe_in_float32, needs_float64
from llknn.preprocessing.columns import ColumnEncoding
from llknn.preprocessing.fences import common_fences, robust_fences
from llknn.preprocessing.metric import ClassScatter
from llknn.preprocessing.mfa import fisher_directions
from llknn.preprocessing.moments import Moments
from llknn.preprocessing.pca import (
    Components,
    components_of_scatter,
    gather,
    principal_components,
    rough_components,
)
from llknn.preprocessing.preprocessor import NARROW, Preprocessor, unit_length
from llknn.preprocessing.sparse_pca import PASSES, ROUGH_PASSES, sparse_components
from llknn.preprocessing.sparse_scaling import SparseScaling
from llknn.preprocessing.warp import Warp
from llknn.raw_rows import RawRows
from llknn.settings import COUNT_SCALES, Settings, has_metric, keeps_zeros
from llknn.training_set import TrainingSet

# The fences and the warp are fitted on a sample: this many values, or else this many rows.
_FENCE_VALUES, _WARP_VALUES, _FEWEST_SAMPLED_ROWS = 1 << 18, 1 << 23, 512
_FINISHED_VALUES = 1 << 18
# A sparse scaling and its PCA are fitted on a sample with about this many non-zeros.
SPARSE_SAMPLE_VALUES = 1 << 24


def fit_preprocessor(training: TrainingSet, settings: Settings) -> tuple[Preprocessor, np.ndarray]:
    """The fitted steps, and the training rows after them."""
    return complete(training, settings, *decompose(training, settings))


def pca_size(settings: Settings) -> int | None:
    return settings.mfa_pca if settings.reduce == "mfa" else settings.n_components


def stays_sparse(training: TrainingSet, settings: Settings) -> bool:
    return settings.scale in COUNT_SCALES or (keeps_zeros(settings) and training.is_sparse)


# Here and below, what overflows is refused by name.
@np.errstate(over="ignore", invalid="ignore")
def first_steps(
    training: TrainingSet, settings: Settings, encoding: ColumnEncoding | None = None
) -> Preprocessor:
    """Those that a sample of the rows is enough for. An `encoding` saves fitting one."""
    is_far_from_zero = training.width > NARROW and needs_float64(next(iter(training.blocks())))
    if stays_sparse(training, settings):
        return _sparse_steps(training, settings, in_float64=is_far_from_zero)
    encoding = encoding or ColumnEncoding.fit(training)
    steps = Preprocessor(
        settings.shift,
        settings.power,
        unit_rows=settings.scale == "unit",
        in_float64=is_far_from_zero,
        encoding=encoding,
    )
    if settings.scale not in ("common", "robust", "learnt"):
        return steps
    n_values = _WARP_VALUES if settings.scale == "learnt" else _FENCE_VALUES
    sample = training.sample(max(_FEWEST_SAMPLED_ROWS, n_values // encoding.width))
    rows = steps.reduce(sample.load())
    if settings.scale == "learnt":
        warp = Warp.fit(rows, sample.labels)
        return replace(steps, warp=warp, offset=warp.apply(rows).mean(axis=0))
    lower, upper, spread = (common_fences if settings.scale == "common" else robust_fences)(rows)
    offset = rows.clip(lower, upper).mean(axis=0, dtype=np.float64).astype(rows.dtype)
    return replace(steps, lower=lower, upper=upper, offset=offset, spread=spread)


def _sparse_steps(training: TrainingSet, settings: Settings, *, in_float64: bool) -> Preprocessor:
    if training.categorical:
        raise InputError(f"scale {settings.scale} is for counts, but some columns hold categories")
    steps = Preprocessor(0, settings.power, unit_rows=False, in_float64=in_float64)
    read, width = _sparse_sample(training).blocks, training.width
    scaling = SparseScaling.fit(read, width, settings.scale, settings.power, steps.dtype_for(width))
    offset = None if settings.reduce == "none" else scaling.centre
    return replace(steps, sparse=scaling, offset=offset)


def _sparse_sample(training: TrainingSet) -> TrainingSet:
    n_rows = int(SPARSE_SAMPLE_VALUES / max(1, training.non_zeros_a_row))
    return training.sample(max(_FEWEST_SAMPLED_ROWS, n_rows))


@np.errstate(over="ignore", invalid="ignore")
def steps_before_pca(
    training: TrainingSet, settings: Settings, encoding: ColumnEncoding | None = None
) -> Preprocessor:
    front = first_steps(training, settings, encoding)
    if front.sparse:
        return _projected(front, settings)
    is_projected_for_pca = settings.project is not None and settings.reduce != "none"
    if settings.scale == "standard" or is_projected_for_pca:
        moments = Moments.of(map(front.reduce, training.dense_blocks()), as_matrix=False)
        # Centring first equals centring after the projection, and lets both maps fold into one.
        front = _centred(front, moments, settings)
    return _projected(_in_safe_range(front, training), settings)


@np.errstate(over="ignore", invalid="ignore")
def decompose(training: TrainingSet, settings: Settings) -> tuple[Preprocessor, Components | None]:
    """The steps before PCA, and its decomposition."""
    front = steps_before_pca(training, settings)
    if settings.reduce == "none":
        return front, None
    if front.sparse and front.matrix is None:
        return front, _sparse_components(training, front, pca_size(settings), PASSES)
    blocks, width = map(front.reduce, training.dense_blocks()), _width_after(front)
    return front, principal_components(blocks, len(training), width, pca_size(settings))


@np.errstate(over="ignore", invalid="ignore")
def roughly_reduced(
    sample: TrainingSet, rows: RawRows, front: Preprocessor, settings: Settings
) -> np.ndarray:
    """`rows` after the `front` steps and a PCA of them that is good enough to rank settings by.

    For a sparse `front`, they must be the `sample` that it was fitted on.
    """
    if settings.reduce == "none":
        return front.reduce(rows)
    if front.sparse and front.matrix is None:
        components = _sparse_components(sample, front, pca_size(settings), ROUGH_PASSES)
        reduced = _then(front, components, components.matrix(None, settings.whiten)).reduce(rows)
    else:
        scaled = front.reduce(rows)
        components = rough_components(scaled, pca_size(settings))
        reduced = (scaled - components.mean) @ components.matrix(None, settings.whiten)
    return reduced.astype(np.float32, copy=False)


def _sparse_components(
    training: TrainingSet, front: Preprocessor, count: int | None, n_passes: int
) -> Components:
    """Of the rows after `front`, which has centred them."""
    assert front.sparse and front.offset is not None
    scaled = (front.sparse.apply(block, front.power) for block in _sparse_sample(training).blocks())
    components = sparse_components(scaled, front.offset, count, n_passes)
    return replace(components, mean=np.zeros_like(front.offset))


@np.errstate(over="ignore", invalid="ignore")
def decompose_by_moments(
    sample: TrainingSet, settings: Settings, first: Preprocessor, moments: Moments
) -> tuple[Preprocessor, Components | None]:
    """`decompose` without a projection, from the `moments` of all rows after the `first` steps."""
    needs_centre = settings.scale == "standard" or settings.reduce != "none"
    front = _in_safe_range(_centred(first, moments, settings) if needs_centre else first, sample)
    if settings.reduce == "none":
        return front, None
    further_spread = _spread_of(front) / _spread_of(first)
    scatter = moments.scatter / np.outer(further_spread, further_spread)
    # In the rows' own precision, which decides what is only rounding.
    scatter = scatter.astype(front.dtype_for(sample.width))
    centre, n_rows = np.zeros(len(scatter), scatter.dtype), int(moments.n_rows[0])
    return front, components_of_scatter(centre, scatter, n_rows, settings.n_components)


@np.errstate(over="ignore", invalid="ignore")
def complete(
    training: TrainingSet, settings: Settings, front: Preprocessor, components: Components | None
) -> tuple[Preprocessor, np.ndarray]:
    """The remaining steps, from `decompose`'s result."""
    steps = front
    if components is not None:
        steps = _then(front, components, components.matrix(pca_size(settings), settings.whiten))
    reduced = gather(map(steps.reduce, training.blocks()), len(training))
    directions = learnt_directions(reduced, training.labels, settings)
    if directions is not None:
        steps, reduced = replace(steps, matrix=steps.matrix @ directions), reduced @ directions
    steps = replace(steps, lift=lift_for(reduced, settings))
    parts = np.array_split(reduced, 1 + reduced.size // _FINISHED_VALUES)
    return steps, gather(map(steps.finish, filter(len, parts)), len(reduced))


def learnt_directions(
    reduced: np.ndarray, labels: np.ndarray, settings: Settings, scatter: ClassScatter | None = None
) -> np.ndarray | None:
    """What follows PCA: MFA, the learnt metric, or nothing. A `scatter` saves making one."""
    if settings.reduce == "mfa":
        graphs = settings.mfa_neighbors, settings.mfa_pairs, settings.mfa_ridge
        return fisher_directions(reduced, labels, settings.n_components, *graphs)
    if has_metric(settings):
        scatter = scatter or ClassScatter(reduced, labels)
        return scatter.metric(settings.within_ridge, settings.between_power)
    return None


def lift_for(reduced: np.ndarray, settings: Settings) -> float | None:
    """The rows' root mean square length."""
    if not settings.lift:
        return None
    return float(np.sqrt(np.einsum("ij,ij->", reduced, reduced, dtype="f8") / len(reduced))) or 1.0


def _width_after(steps: Preprocessor) -> int:
    first = steps.encoding or steps.sparse
    assert first
    return first.width if steps.matrix is None else steps.matrix.shape[1]


def _spread_of(steps: Preprocessor) -> np.ndarray:
    return np.ones(_width_after(steps)) if steps.spread is None else steps.spread.astype(np.float64)


def _shifted(steps: Preprocessor, mean: np.ndarray) -> Preprocessor:
    """These steps, and then less `mean`. They must have no matrix."""
    offset = mean if steps.spread is None else mean * np.nan_to_num(steps.spread, posinf=0)
    return replace(steps, offset=offset if steps.offset is None else steps.offset + offset)


def _centred(front: Preprocessor, moments: Moments, settings: Settings) -> Preprocessor:
    """And standardised, if that is the scaling."""
    dtype = front.dtype_for(front.n_columns or 0)
    front = _shifted(front, moments.mean.astype(dtype))
    if settings.scale != "standard":
        return front
    return replace(front, spread=moments.standard_spread.astype(dtype))


def _in_safe_range(front: Preprocessor, training: TrainingSet) -> Preprocessor:
    """Rows end at unit length, so one common factor changes nothing but keeps squares finite."""
    if front.spread is not None:
        return front
    first = front.reduce(next(iter(training.dense_blocks())))
    magnitude = np.abs(first).max()
    if not magnitude or is_safe_in_float32(magnitude):
        return front
    return replace(front, spread=np.full(first.shape[1], magnitude))


def _projected(front: Preprocessor, settings: Settings) -> Preprocessor:
    if settings.project is None:
        return front
    shape, dtype = (settings.project, _width_after(front)), front.dtype_for(front.n_columns or 0)
    faces = np.random.default_rng(settings.seed).standard_normal(shape, dtype)
    return replace(front, matrix=unit_length(faces).T)


def _then(front: Preprocessor, components: Components, matrix: np.ndarray) -> Preprocessor:
    """Fold the centring and `matrix` into `front`."""
    if front.matrix is not None:  # The rows were centred before it.
        return replace(front, matrix=front.matrix @ matrix)
    return replace(_shifted(front, components.mean), matrix=matrix)
