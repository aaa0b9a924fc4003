"""Keeping a working set's members and their block up to date on the CPU, within a kernel."""

import numpy as np

from llknn.devices.allocation import aligned
from llknn.devices.lanes import real
from llknn.solvers.sweeps import padded

# Members that are no longer wanted stay, as they may return, until they are this share of all.
_IDLE_SHARE = 0.2
_FIRST_CAPACITY = 544  # The members that the first block has room for.


def admit_by_rows(
    training: np.ndarray, row_numbers: np.ndarray, members: np.ndarray, scratch: np.ndarray
) -> np.ndarray:
    """A block of the members' training rows, padded with zeros."""
    width = training.shape[1]
    block = aligned(len(members) * padded(width), scratch).reshape(len(members), padded(width))
    for k in range(len(members)):
        source = training[row_numbers[members[k]]]
        for j in range(width):
            block[k, j] = source[j]
        for j in range(width, block.shape[1]):
            block[k, j] = 0
    return block


def admit_by_gram(
    gram: np.ndarray,
    block: np.ndarray,
    members: np.ndarray,
    n_members: int,
    is_wanted: np.ndarray,
    scratch: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Add the wanted rows to the first `n_members`, and their part of `gram` to `block`.

    Gathering from `gram` is dear, so no pair is read twice. `is_wanted` is overwritten.
    Returns the block, which may have been replaced by a larger one, and the number of members.
    """
    kept, n_kept = np.empty(n_members + 1, np.uint32), 0
    for k in range(n_members):
        kept[n_kept] = k
        n_kept += is_wanted[members[k]]
    if n_members - n_kept > _IDLE_SHARE * n_members:
        for k in range(n_kept):
            source, target, members[k] = block[kept[k]], block[k], members[kept[k]]
            for j in range(n_kept):
                target[j] = source[kept[j]]
        n_members = n_kept
    for k in range(n_members):
        is_wanted[members[k]] = 0
    n_old = n_members
    for i in range(len(is_wanted)):
        if is_wanted[i]:
            members[n_members] = i
            n_members += 1
    if n_members > len(block):
        # An odd multiple of the padding keeps a column's entries in different cache sets.
        capacity = padded(min(len(gram), max(_FIRST_CAPACITY, 2 * n_members))) | 32
        smaller, spare = block, scratch[:0] if len(block) else scratch
        block = aligned(capacity * capacity, spare).reshape(capacity, capacity)
        for k in range(n_old):
            for j in range(n_old):
                block[k, j] = smaller[k, j]
    # Gather the new members' lower triangle, then mirror it and zero the padding.
    for k in range(n_old, n_members):
        source, target = gram[members[k]], block[k]
        for j in range(k + 1):
            target[j] = source[members[j]]
    for k in range(n_members):
        target = block[k]
        for j in range(np.uint64(max(n_old, k + 1)), np.uint64(n_members)):
            target[j] = block[j, k]
        for j in range(np.uint64(n_members), np.uint64(padded(n_members))):
            target[j] = real(0)
    return block, n_members
