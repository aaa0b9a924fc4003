"""The ways in which a baseline may prepare raw rows. All begin with llknn's own columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from llknn.parallel import batches
from llknn.preprocessing.columns import ColumnEncoding
from llknn.preprocessing.pca import gather, principal_components
from llknn.preprocessing.power import shifted_power
from llknn.preprocessing.preprocessor import unit_length
from llknn.preprocessing.sparse_pca import PASSES, sparse_components
from llknn.preprocessing.sparse_scaling import SparseScaling, are_counts
from llknn.raw_rows import RawRows, dense, held_values, joined, sparse
from llknn.settings import COUNT_SCALES
from llknn.training_set import TrainingSet

Transform = Callable[[RawRows], RawRows]

# Rows this narrow cost next to nothing in float64.
_NARROW = 128
_PCA_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Scaling:
    power: float
    scale: str  # "none", "standard" for columns of numbers, "unit" for rows, or one for counts.
    by_angle: bool = False  # Whether the centred rows are given unit length.

    def __str__(self) -> str:
        return f"power={self.power}, scale={self.scale}" + ", metric=cosine" * self.by_angle

    def fit(
        self, training: TrainingSet, encoding: ColumnEncoding, n_components: int | None
    ) -> tuple[Transform, RawRows]:
        """The map from raw rows, and the training rows after it.

        They are centred and of unit mean square length, so that one grid suits all data.
        """
        if training.is_sparse or self.scale in COUNT_SCALES:
            return self._fit_sparse(training, n_components)

        def encode(raw: np.ndarray) -> np.ndarray:
            least = np.float64 if encoding.width <= _NARROW else np.float32
            rows = encoding.apply(raw.astype(np.result_type(raw, least), copy=False))
            rows = shifted_power(rows, 0, self.power)
            return unit_length(rows) if self.scale == "unit" else rows

        rows = gather(map(encode, training.dense_blocks()), len(training))
        mean = rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
        rows -= mean
        spread = self._spread(rows, n_indicators=len(encoding.indicator_codes))
        rows /= spread
        axes = None
        if n_components:
            blocks = batches(rows, _PCA_BLOCK_ROWS)
            axes = principal_components(blocks, len(rows), rows.shape[1], n_components).axes
            rows = rows @ axes
            length = float(np.sqrt(_mean_squares(rows).sum())) or 1.0
            rows, axes = rows / length, axes / length

        def transform(raw: RawRows) -> np.ndarray:
            scaled = ((encode(dense(raw)) - mean) / spread).astype(spread.dtype, copy=False)
            reduced = scaled if axes is None else scaled @ axes
            return unit_length(reduced) if self.by_angle else reduced

        return transform, unit_length(rows) if self.by_angle else rows

    def _fit_sparse(
        self, training: TrainingSet, n_components: int | None
    ) -> tuple[Transform, RawRows]:
        """Unless they are reduced, the rows stay sparse, and so are not centred."""
        steps = SparseScaling.fit(
            training.blocks, training.width, self.scale, self.power, np.float32
        )
        scaled = [sparse(steps.apply(block, self.power)) for block in training.blocks()]
        centre, axes = steps.centre, None
        if n_components:
            axes = sparse_components(scaled, centre, n_components, PASSES).axes

        def reduce(rows: RawRows) -> Any:
            return rows if axes is None else rows @ axes - centre @ axes

        rows = reduce(joined(scaled))
        length = float(np.linalg.norm(held_values(rows)) / np.sqrt(len(rows))) or 1.0
        return lambda raw: reduce(sparse(steps.apply(raw, self.power))) / length, rows / length

    def _spread(self, centred: np.ndarray, n_indicators: int) -> np.ndarray:
        """What to divide each column by."""
        variances, divisors = _mean_squares(centred), np.ones(centred.shape[1])
        if self.scale == "standard":
            # A constant column says nothing, and a rare category's must not outweigh the others.
            numbers = slice(len(divisors) - n_indicators)
            divisors[numbers] = np.where(variances > 0, np.sqrt(variances), np.inf)[numbers]
        length = np.sqrt(np.sum(variances / divisors**2)) or 1.0
        return (divisors * length).astype(centred.dtype)


def _mean_squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", rows, rows, dtype=np.float64) / len(rows)


def scalings_for(
    sample: TrainingSet, encoding: ColumnEncoding, *, with_angles: bool
) -> list[Scaling]:
    rows = sample.load()
    kinds = [(1.0, "none"), (1.0, "standard"), (1.0, "unit")]
    values = held_values(rows) if sample.is_sparse else encoding.apply(rows)
    is_nonnegative = not (values < 0).any()
    kinds += [(0.5, "unit")] * is_nonnegative
    angles = (False, True) if with_angles and not sample.is_sparse else (False,)
    scalings = [Scaling(*kind, by_angle) for by_angle in angles for kind in kinds]
    if is_nonnegative and not sample.categorical and (sample.is_sparse or are_counts(rows)):
        scalings += [Scaling(1.0, scale) for scale in COUNT_SCALES]
    return scalings
