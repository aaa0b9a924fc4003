"""Picking the rows that a sample solves on between two full passes, within a kernel."""

import numpy as np

from llknn.devices.lanes import exp, real
from llknn.solvers.rounds import cut


def shortlist(
    linear: np.ndarray,
    product: np.ndarray,
    support: np.ndarray,
    values: np.ndarray,
    forbidden: int,
    count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The support and about `count` steepest other rows, given `product = Kv`.

    Returns those rows, the code and slope on them, and a bound on every other row's slope.
    """
    size, stride = len(linear), max(1, count // 48) | 1
    sample = np.empty(size // stride, real)
    for i in range(len(sample)):
        at = np.uint64(i * stride)
        sample[i] = abs(linear[at] - product[at])
    bound = cut(sample, (count + len(support)) // stride)
    # One byte a row is quick to fill, and eight rows at a time are quick to pass over.
    words = np.zeros(size // 8 + 1, np.uint64)
    is_listed = words.view(np.uint8)
    n = 0
    for i in range(size):
        is_listed[i] = abs(linear[i] - product[i]) > bound
    for i in support:
        is_listed[i] = 0
    if forbidden >= 0:
        is_listed[forbidden] = 0
    for word in words:
        n += int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))
    rows, code = np.empty(len(support) + n + 1, np.int64), np.zeros(len(support) + n, real)
    for n in range(len(support)):
        rows[n], code[n] = support[n], values[n]
    n = len(support)
    for w in range(len(words)):
        if words[w]:
            for i in range(8 * w, 8 * w + 8):
                rows[n] = i
                n += is_listed[i]
    slope = np.empty(n, real)
    for i in range(n):
        slope[i] = linear[rows[i]] - product[rows[i]]
    return rows[:n], code, slope, bound


def kernel_block(training: np.ndarray, rows: np.ndarray, gamma: float) -> np.ndarray:
    """These rows' similarities. Measured from the first, nearby rows round far less."""
    shifted, halves = np.empty((len(rows), training.shape[1]), real), np.empty(len(rows), real)
    for k in range(len(rows)):
        for j in range(training.shape[1]):
            shifted[k, j] = training[rows[k], j] - training[rows[0], j]
    block = np.dot(shifted, shifted.T)
    for k in range(len(rows)):
        halves[k] = block[k, k] / 2
    for k in range(len(rows)):
        own = block[k]
        for j in range(len(rows)):
            own[j] = exp(real(gamma) * min(own[j] - halves[k] - halves[j], real(0)))
    return block
