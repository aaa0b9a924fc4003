"""A working set's inner solve on the CPU, within a kernel."""

import numpy as np

from llknn.devices.lanes import real
from llknn.solvers.rounds import next_momentum

# Rows are padded to this many values, so that no vector loop ends in a scalar one.
_VECTOR = 32
# Whether the kernel works on a Gram matrix or on the training rows. Each kernel sets its own.
BY_GRAM = False


def padded(count: int) -> int:
    return (count + _VECTOR - 1) // _VECTOR * _VECTOR


def aligned(count: int, spare: np.ndarray) -> np.ndarray:
    """An empty array that starts on a cache line, within `spare` if that is long enough."""
    if len(spare) < count + 16:
        spare = np.empty(count + 16, spare.dtype)
    start = (-np.int64(spare.ctypes.data) % 64) // spare.itemsize
    return spare[start : start + count]


def descend(
    block: np.ndarray,
    width: int,
    curvature: np.ndarray,
    slope: np.ndarray,
    code: np.ndarray,
    half: float,
    alpha: float,
    cap: float,
    target: float,
    max_sweeps: int,
) -> int:
    """Accelerated proximal sweeps over one working set, until the violation is below `target`.

    Each sweep takes the coordinates in a new random order. Neighbours are so correlated that a
    fixed order needs about 60 times the sweeps, and a full gradient step is as short as their
    largest eigenvalue. FISTA's momentum, with restart, joins the sweeps.

    `block` holds the members' rows or, `BY_GRAM`, their Gram matrix.
    """
    size = len(code)
    # `moved` is the change since the start in Kv, or in Bv without a Gram matrix.
    moved, last_moved = aligned(width, code[:0]), np.zeros(width, code.dtype)
    last_code, step = np.empty(size, code.dtype), np.empty(size, code.dtype)
    order = np.empty(size, np.uint32)
    for j in range(width):
        moved[j] = 0
    for i in range(size):
        last_code[i], step[i], order[i] = code[i], 1 / curvature[i], i
    state, ridge, edge = np.uint64(max_sweeps + size), real(alpha), real(half)
    sweeps = age = 0
    while True:
        sweeps += 1
        for i in range(size - 1):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            ahead = ((state >> np.uint64(32)) * np.uint64(size - i)) >> np.uint64(32)
            other = np.uint64(i) + ahead
            order[i], order[other] = order[other], order[i]
        violation = progress = real(0)
        for k in order:
            if BY_GRAM:
                lost = moved[k]
            else:
                lost = real(0)
                for j in range(width):
                    lost += block[k, j] * moved[j]
            pulled = slope[k] + (curvature[k] - ridge) * code[k] - lost
            new = (pulled - min(max(pulled, -edge), edge)) * step[k]
            change = new - code[k]
            if change != 0:
                code[k] = new
                for j in range(width):
                    moved[j] += change * block[k, j]
                violation += (change * curvature[k]) ** 2
                progress += change * (new - last_code[k])
        if not violation > target or sweeps >= max_sweeps:
            return sweeps
        age, momentum = next_momentum(age, progress, cap)
        for i in range(size):
            code[i], last_code[i] = code[i] + momentum * (code[i] - last_code[i]), code[i]
        for j in range(width):
            moved[j], last_moved[j] = moved[j] + momentum * (moved[j] - last_moved[j]), moved[j]
