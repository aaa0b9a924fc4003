"""The kernel of the `mean` rule: what each entry of a code takes off its class's residual."""

import numpy as np

from llknn.devices.arguments import Float64Vector, IntVector, RealMatrix, Written
from llknn.devices.compiled import vectorized
from llknn.devices.lanes import exp, lane, lanes, real, team, team_stop, total


def _rbf(left: np.ndarray, right: np.ndarray, gamma: float) -> float:
    distance = real(0)
    for i in range(lane(), len(left), lanes()):
        distance += (left[i] - right[i]) * (left[i] - right[i])
    return exp(real(-gamma / 2 * total(distance)))


@vectorized(team_lanes=64)
def residual_drops(
    samples: RealMatrix,
    rows: RealMatrix,
    gamma: float,
    gram: RealMatrix,
    bounds: IntVector,
    label_of: IntVector,
    row_number_of: IntVector,
    values: Float64Vector,
    residuals: Written[RealMatrix],
    drops: Written[Float64Vector],
) -> None:
    """Write to `drops` how much each entry lowers the squared residual of those above it.

    A sample's entries lie between its `bounds`, by class and then by rank. `gamma` is 0 without
    a kernel, `gram` is empty unless a kernel's is stored, and `residuals` is scratch.
    """
    for s in range(team(), team_stop(samples)):
        sample, residual, class_start = samples[s], residuals[s], bounds[s]
        for entry in range(bounds[s], bounds[s + 1]):
            if label_of[entry] != label_of[class_start]:
                class_start = entry
            value, row = values[entry], rows[row_number_of[entry]]
            if gamma > 0:
                overlap, explained = np.float64(_rbf(sample, row, gamma)), 0.0
                if len(gram) > 0:
                    for above in range(class_start + lane(), entry, lanes()):
                        explained += (
                            values[above] * gram[row_number_of[entry], row_number_of[above]]
                        )
                    overlap -= total(explained)
                else:
                    for above in range(class_start, entry):
                        overlap -= values[above] * _rbf(rows[row_number_of[above]], row, gamma)
                drops[entry] = value * (2 * overlap - value)
            else:
                weight, drop = real(value), real(0)
                if entry == class_start:
                    for i in range(lane(), len(row), lanes()):
                        residual[i] = sample[i]
                for i in range(lane(), len(row), lanes()):
                    drop += row[i] * (residual[i] + residual[i] - weight * row[i])
                    residual[i] -= weight * row[i]
                drops[entry] = value * total(drop)
