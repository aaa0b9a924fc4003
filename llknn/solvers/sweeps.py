"""A working set's inner solve on the CPU, within a kernel."""

from typing import NamedTuple

import numpy as np

from llknn.devices.allocation import aligned, vector
from llknn.devices.lanes import real
from llknn.solvers.groups import Penalties
from llknn.solvers.rounds import next_momentum

# Rows are padded to this many values, so that no vector loop ends in a scalar one.
_VECTOR = 32
_LCG_MULTIPLIER, _LCG_INCREMENT = 6364136223846793005, 1442695040888963407
# Whether the kernel works on a Gram matrix or on the training rows. Each kernel sets its own.
BY_GRAM = False


class Members(NamedTuple):
    """The problem on one working set. The vectors have an entry for each member."""

    block: np.ndarray  # Their training rows or, `BY_GRAM`, their Gram matrix.
    width: int  # The columns of `block` to read, with the padding.
    curvature: np.ndarray  # K's diagonal plus alpha.
    correlation: np.ndarray  # At the code that the round starts from.
    code: np.ndarray  # Updated in place.


class RoundLimits(NamedTuple):
    max_momentum: float
    target: float  # The squared violation at which the round ends.
    max_sweeps: int


def padded(count: int) -> int:
    return (count + _VECTOR - 1) // _VECTOR * _VECTOR


def descend(members: Members, penalties: Penalties, limits: RoundLimits) -> int:
    """Accelerated proximal sweeps over one working set, until the violation meets the target.

    Each sweep takes the coordinates in a new random order. Neighbours are so correlated that a
    fixed order needs about 60 times the sweeps, and a full gradient step is as short as their
    largest eigenvalue. FISTA's momentum, with restart, joins the sweeps.

    Returns the number of sweeps.
    """
    block, width, curvature, correlation, code = members
    max_momentum, target, max_sweeps = limits
    size = len(code)
    # `shift` is the change since the start in Kv, or in Bv without a Gram matrix.
    shift, last_shift = aligned(width, code[:0]), vector(width, code.dtype)
    last_code, step = vector(size, code.dtype), vector(size, code.dtype)
    order = np.empty(size, np.uint32)
    for j in range(width):
        shift[j] = last_shift[j] = 0
    for i in range(size):
        last_code[i], step[i], order[i] = code[i], 1 / curvature[i], i
    ridge, threshold = real(penalties.alpha), real(penalties.threshold)
    random_state = np.uint64(max_sweeps + size)
    sweeps = age = 0
    while True:
        sweeps += 1
        # A Fisher-Yates shuffle, with a generator of its own so that results repeat.
        for i in range(size - 1):
            random_state = random_state * np.uint64(_LCG_MULTIPLIER) + np.uint64(_LCG_INCREMENT)
            offset = ((random_state >> np.uint64(32)) * np.uint64(size - i)) >> np.uint64(32)
            other = np.uint64(i) + offset
            order[i], order[other] = order[other], order[i]
        violation = progress = real(0)
        for k in order:
            if BY_GRAM:
                correlation_drop = shift[k]
            else:
                correlation_drop = real(0)
                for j in range(width):
                    correlation_drop += block[k, j] * shift[j]
            unshrunk = correlation[k] + (curvature[k] - ridge) * code[k] - correlation_drop
            value = (unshrunk - min(max(unshrunk, -threshold), threshold)) * step[k]
            change = value - code[k]
            if change != 0:
                code[k] = value
                for j in range(width):
                    shift[j] += change * block[k, j]
                violation += (change * curvature[k]) ** 2
                progress += change * (value - last_code[k])
        if not violation > target or sweeps >= max_sweeps:
            return sweeps
        age, momentum = next_momentum(age, progress, max_momentum)
        for i in range(size):
            code[i], last_code[i] = code[i] + momentum * (code[i] - last_code[i]), code[i]
        for j in range(width):
            shift[j], last_shift[j] = shift[j] + momentum * (shift[j] - last_shift[j]), shift[j]
