"""The scaling `learnt`: each column is stretched where the classes change along it.

The distance between two values becomes the length of the path that the classes' shares travel
between them, on a logarithmic scale. A column that says nothing shrinks, so this weighs the columns
too. It follows their ranks, and so is blind to units, skew and outliers.
"""

from dataclasses import dataclass

import numpy as np

# The shares at a knot are drawn towards those of all rows, as if by this many more rows.
_PRIOR_ROWS = 20
_FEWEST_VALUES_TO_TRIM = 10
# This share of what chance would give is taken off a squared step, down to a share of the step.
_DISCOUNTED_NOISE, _LEAST_STEP = 0.5, 0.1
_RUN_BEYOND, _RISE_BEYOND = 3, 3  # Times the range of the column, and the largest height.


@dataclass(frozen=True)
class Warp:
    """Rising, piecewise linear maps. Both arrays are (columns, knots), and may repeat their end."""

    knots: np.ndarray
    heights: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, labels: np.ndarray) -> "Warp":
        n_steps = max(2, int(len(rows) ** (1 / 3)))
        labels = np.unique(labels, return_inverse=True)[1]
        overall = np.bincount(labels) / len(labels)
        columns = np.array(rows.T, np.float64, order="C")
        knots = [_knots(column, n_steps) for column in columns]
        heights = [_heights(*own, labels, overall) for own in zip(columns, knots, strict=True)]
        # A row beyond all training rows must still look far away, so each map goes on, steeply.
        rise = _RISE_BEYOND * max(own[-1] for own in heights)
        tables = np.empty((2, len(columns), n_steps + 3))
        for table, x, y in zip(tables.swapaxes(0, 1), knots, heights, strict=True):
            run, is_yes_no = _RUN_BEYOND * (x[-1] - x[0]), len(x) <= 2
            if not is_yes_no:
                x, y = np.r_[x[0] - run, x, x[-1] + run], np.r_[-rise, y, y[-1] + rise]
            table[0], table[1] = x[-1], y[-1]
            table[:, : len(x)] = x, y
        return cls(*tables)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        warped = np.array(rows.T, order="C")
        for column, knots, heights in zip(warped, self.knots, self.heights, strict=True):
            column[:] = np.interp(column, knots, heights)
        return np.ascontiguousarray(warped.T)


def _knots(column: np.ndarray, n_steps: int) -> np.ndarray:
    """Spaced half by rows and half by distinct values, so that a common value takes few."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= 2:
        return values
    # A lone extreme may be wild, and would flatten all that lies between it and the others.
    if len(values) > _FEWEST_VALUES_TO_TRIM:
        usual = slice(int(counts[0] == 1), len(values) - int(counts[-1] == 1))
        values, counts = values[usual], counts[usual]
    ranks = (np.cumsum(counts) - counts / 2) / len(column) + np.arange(len(values)) / len(values)
    wanted = np.linspace(ranks[0], ranks[-1], n_steps + 1)
    return values[np.unique(np.searchsorted(ranks, wanted))]


def _heights(
    column: np.ndarray, knots: np.ndarray, labels: np.ndarray, overall: np.ndarray
) -> np.ndarray:
    n_knots, n_classes = len(knots), len(overall)
    if n_knots == 1:
        return np.zeros(1)
    # A row counts for the knots on both sides of it, the nearer the more.
    position = np.interp(column, knots, np.arange(n_knots))
    left = np.minimum(position.astype(np.int64), n_knots - 2)
    cells, to_right = left * n_classes + labels, position - left
    counts = np.bincount(cells, 1 - to_right, n_knots * n_classes)
    counts += np.bincount(cells + n_classes, to_right, n_knots * n_classes)
    counts = counts.reshape(n_knots, n_classes)

    sizes = counts.sum(axis=1)
    shares = (counts + _PRIOR_ROWS * overall) / (sizes[:, None] + _PRIOR_ROWS)
    steps = np.sum(np.log(shares[1:] / shares[:-1]) ** 2, axis=1)
    noise = np.sum(1 / shares - 1, axis=1) * sizes / (sizes + _PRIOR_ROWS) ** 2
    steps = np.maximum(steps - _DISCOUNTED_NOISE * (noise[1:] + noise[:-1]), _LEAST_STEP * steps)
    return np.concatenate([[0], np.cumsum(np.sqrt(steps))])
