"""Picking the rows that a sample solves on between two full passes, within a kernel."""

import numpy as np

from llknn.devices.allocation import vector
from llknn.devices.lanes import exp, real
from llknn.solvers.rounds import approximate_kth_largest

# The bound is estimated from evenly spaced rows, of which about this many will lie above it.
_PROBES_ABOVE = 48
# Multiplying a word by this sums its eight bytes into the highest.
_EVERY_BYTE = 0x0101010101010101


def shortlist(
    linear: np.ndarray,
    product: np.ndarray,
    support: np.ndarray,
    values: np.ndarray,
    forbidden: int,
    count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The support and about `count` other rows of largest |correlation|, given `product = Kv`.

    Returns their numbers, the code and correlation on them, and a bound on the |correlation| of
    every row that is left out.
    """
    size, stride = len(linear), max(1, count // _PROBES_ABOVE) | 1
    probes = vector(size // stride, real)
    for i in range(len(probes)):
        at = np.uint64(i * stride)
        probes[i] = abs(linear[at] - product[at])
    bound = approximate_kth_largest(probes, (count + len(support)) // stride)
    # One byte a row is quick to fill, and eight rows at a time are quick to pass over.
    words = np.zeros(size // 8 + 1, np.uint64)
    is_listed = words.view(np.uint8)
    n_listed = 0
    for i in range(size):
        is_listed[i] = abs(linear[i] - product[i]) > bound
    for i in support:
        is_listed[i] = 0
    if forbidden >= 0:
        is_listed[forbidden] = 0
    for word in words:
        n_listed += int(np.int64((word * np.uint64(_EVERY_BYTE)) >> np.uint64(56)))
    row_numbers = np.empty(len(support) + n_listed + 1, np.int64)
    code = np.zeros(len(support) + n_listed, real)
    for k in range(len(support)):
        row_numbers[k], code[k] = support[k], values[k]
    n_listed = len(support)
    for word_number in range(len(words)):
        if words[word_number]:
            for i in range(8 * word_number, 8 * word_number + 8):
                row_numbers[n_listed] = i
                n_listed += is_listed[i]
    correlation = vector(n_listed, real)
    for i in range(n_listed):
        correlation[i] = linear[row_numbers[i]] - product[row_numbers[i]]
    return row_numbers[:n_listed], code, correlation, bound


def kernel_block(training: np.ndarray, row_numbers: np.ndarray, gamma: float) -> np.ndarray:
    """These rows' similarities. Measured from the first, nearby rows round far less."""
    shifted = np.empty((len(row_numbers), training.shape[1]), real)
    half_norms = vector(len(row_numbers), real)
    for k in range(len(row_numbers)):
        for j in range(training.shape[1]):
            shifted[k, j] = training[row_numbers[k], j] - training[row_numbers[0], j]
    block = np.dot(shifted, shifted.T)
    for k in range(len(row_numbers)):
        half_norms[k] = block[k, k] / 2
    for k in range(len(row_numbers)):
        block_row = block[k]
        for j in range(len(row_numbers)):
            closeness = min(block_row[j] - half_norms[k] - half_norms[j], real(0))
            block_row[j] = exp(real(gamma) * closeness)
    return block
