"""Keeping a working set's members and their block up to date on the CPU, within a kernel."""

import numpy as np

from llknn.devices.lanes import real
from llknn.solvers.sweeps import aligned, padded

# Members that are no longer wanted stay, as they may return, until they are this share of all.
_IDLE_SHARE = 0.2
_FIRST_ROOM = 544


def admit_by_rows(
    training: np.ndarray, rows: np.ndarray, members: np.ndarray, scratch: np.ndarray
) -> np.ndarray:
    """A block of the members' training rows, padded with zeros."""
    width = training.shape[1]
    block = aligned(len(members) * padded(width), scratch).reshape(len(members), padded(width))
    for k in range(len(members)):
        source = training[rows[members[k]]]
        for j in range(width):
            block[k, j] = source[j]
        for j in range(width, block.shape[1]):
            block[k, j] = 0
    return block


def admit_by_gram(
    gram: np.ndarray,
    block: np.ndarray,
    members: np.ndarray,
    n: int,
    is_wanted: np.ndarray,
    scratch: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Add the wanted rows to the first `n` members, and their part of `gram` to `block`.

    Gathering from `gram` is dear, so no pair is read twice. `is_wanted` is overwritten.
    """
    kept, n_kept = np.empty(n + 1, np.uint32), 0
    for k in range(n):
        kept[n_kept] = k
        n_kept += is_wanted[members[k]]
    if n - n_kept > _IDLE_SHARE * n:
        for k in range(n_kept):
            source, target, members[k] = block[kept[k]], block[k], members[kept[k]]
            for j in range(n_kept):
                target[j] = source[kept[j]]
        n = n_kept
    for k in range(n):
        is_wanted[members[k]] = 0
    old = n
    for i in range(len(is_wanted)):
        if is_wanted[i]:
            members[n] = i
            n += 1
    if n > len(block):
        # An odd multiple of the padding keeps a column's entries in different cache sets.
        room = padded(min(len(gram), max(_FIRST_ROOM, 2 * n))) | 32
        smaller, spare = block, scratch[:0] if len(block) else scratch
        block = aligned(room * room, spare).reshape(room, room)
        for k in range(old):
            for j in range(old):
                block[k, j] = smaller[k, j]
    for k in range(old, n):
        source, target = gram[members[k]], block[k]
        for j in range(k + 1):
            target[j] = source[members[j]]
    for k in range(n):
        target = block[k]
        for j in range(np.uint64(max(old, k + 1)), np.uint64(n)):
            target[j] = block[j, k]
        for j in range(np.uint64(n), np.uint64(padded(n))):
            target[j] = real(0)
    return block, n
