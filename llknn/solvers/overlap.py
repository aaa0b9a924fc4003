"""How much of a sample its code accounts for: `x.Bv`, under the kernel if there is one.

Without the prior, `P(v)` at the optimum is `|x|^2 - x.Bv + lam |v|_1 / 2`. So this is the part of
the objective that tells of the sample, and not of `alpha` or of the size of its neighbourhood.
"""

import numpy as np
import scipy.sparse

from llknn.devices.arguments import Float64Vector, IntVector, RealMatrix, Written
from llknn.devices.compiled import Kernel
from llknn.devices.lanes import real
from llknn.solvers.dictionary import Dictionary


def overlaps(
    dictionary: Dictionary, samples: np.ndarray, codes: scipy.sparse.csr_matrix
) -> np.ndarray:
    """One for each sample. It is found on the host, whichever device solved."""
    rows, found = np.ascontiguousarray(dictionary.given_rows), np.empty(len(samples))
    _overlaps(
        samples=np.ascontiguousarray(samples, rows.dtype),
        rows=rows,
        gamma=dictionary.gamma or 0.0,
        bounds=codes.indptr.astype(np.int64),
        row_numbers=codes.indices.astype(np.int64),
        values=codes.data,
        found=found,
    )
    return found


@Kernel
def _overlaps(
    samples: RealMatrix,
    rows: RealMatrix,
    gamma: float,
    bounds: IntVector,
    row_numbers: IntVector,
    values: Float64Vector,
    found: Written[Float64Vector],
) -> None:
    for s in range(len(samples)):
        overlap = 0.0
        for entry in range(bounds[s], bounds[s + 1]):
            row, total = row_numbers[entry], real(0)
            if gamma > 0:
                for j in range(rows.shape[1]):
                    total += (rows[row, j] - samples[s, j]) * (rows[row, j] - samples[s, j])
                overlap += values[entry] * np.exp(real(-gamma / 2) * total)
            else:
                for j in range(rows.shape[1]):
                    total += rows[row, j] * samples[s, j]
                overlap += values[entry] * total
        found[s] = overlap
