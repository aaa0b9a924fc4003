"""A working set's inner solve for a team of lanes: the sweeps of `sweeps`, a tile at a time.

A tile is the next few coordinates of a sweep's random order. One warp takes them in turn,
reading only their own corner of the Gram matrix. Then the whole team carries their changes to
the other coordinates at once, so it waits for memory once a tile, not once a coordinate.
"""

import numpy as np

from llknn.devices.arguments import (
    Float64Vector,
    IntMatrix,
    IntVector,
    RealMatrix,
    RealStack,
    Written,
)
from llknn.devices.compiled import vectorized
from llknn.devices.lanes import (
    WARP,
    lane,
    lanes,
    real,
    team,
    team_array,
    team_stop,
    total,
    wait,
    wait_for_warp,
)
from llknn.solvers.rounds import momentum_cap, next_momentum, sweeps_allowed

TILE = 32
# Loops of fixed length are unrolled, and then this many reads wait for memory together.
_READS = 16


def _shuffled(place: int, size: int, seed: int) -> int:
    """What a random order of `size` has at `place`. Tiles of fixed members do not converge."""
    bits = 1
    while 1 << bits < size:
        bits += 1
    # Each step permutes the numbers of that many bits; those past `size` go round again.
    while True:
        key = seed
        for _ in range(3):
            key = (key * 1103515245 + 12345) & 0x7FFFFFFF
            place = (place * (key >> 16 | 1) + (key >> 6)) & ((1 << bits) - 1)
            place ^= place >> ((bits + 1) >> 1)
        if place < size:
            break
    return place


@vectorized()
def sweep(
    blocks: RealMatrix,
    members: IntMatrix,
    counts: IntVector,
    correlations: RealMatrix,
    codes: Written[RealMatrix],
    threshold: float,
    alpha: float,
    max_sweeps: int,
    targets: Float64Vector,
    stalled: IntVector,
    spent: IntVector,
    scratch: Written[RealStack],
    sweeps_made: Written[IntVector],
) -> None:
    """Improve `codes` on each sample's first `counts` members, by their flat Gram matrices.

    A sample stops once its squared violation is below its entry of `targets`. `stalled` and
    `spent` count its earlier stalled rounds and sweeps.
    """
    corner = team_array(real, TILE * TILE)  # The tile's own part of the Gram matrix.
    unshrunk = team_array(real, TILE)  # What the soft threshold is applied to.
    old_code = team_array(real, TILE)
    step = team_array(real, TILE)
    picked = team_array(np.int32, TILE)  # The member in each slot of the tile.
    changes = team_array(real, TILE)
    movers = team_array(np.int32, TILE + 1)  # The slots that changed, and last their count.
    gram_starts = team_array(np.int32, TILE)  # Of the movers' rows in the Gram matrix.
    # `limit` is the threshold in the kernel's precision.
    ridge, limit, width = real(alpha), real(threshold), np.int32(len(members[0]))
    for s in range(team(), team_stop(blocks)):
        gram, row_numbers, size = blocks[s], members[s], counts[s]
        code, last_code = scratch[s, 0], scratch[s, 1]
        correlation, last_correlation = scratch[s, 2], scratch[s, 3]
        curvature = 0.0
        for k in range(lane(), size, lanes()):
            code[k], correlation[k] = codes[s, row_numbers[k]], correlations[s, row_numbers[k]]
            last_code[k], last_correlation[k] = code[k], correlation[k]
            curvature += gram[k * width + k] + alpha
        max_momentum = momentum_cap(alpha, total(curvature) / size, stalled[s])
        sweeps, age = 0, 0
        while True:
            sweeps += 1
            seed, violation, progress = (spent[s] + sweeps) * 40503 + size, real(0), real(0)
            for first in range(0, size, TILE):
                length = min(TILE, size - first)
                wait()
                for slot in range(lane(), TILE, lanes()):
                    k = _shuffled(first + min(slot, length - 1), size, seed)
                    diagonal = gram[k * width + k]
                    picked[slot], old_code[slot], unshrunk[slot] = (
                        k,
                        code[k],
                        correlation[k] + diagonal * code[k],
                    )
                    step[slot] = real(1) / (diagonal + ridge) if diagonal + ridge > 0 else real(0)
                    gram_starts[slot], changes[slot] = 0, real(0)
                wait()
                # Four reads at once. Only the upper half is used, so few reach beyond it.
                for at in range(lane(), TILE * TILE // 4, lanes()):
                    slot, other = at >> 5, at & (TILE - 1)
                    corner[at], corner[at + 256], corner[at + 512], corner[at + 768] = (
                        gram[picked[slot] * width + picked[other]],
                        gram[picked[slot + 8] * width + picked[max(slot + 8, other)]],
                        gram[picked[slot + 16] * width + picked[max(slot + 16, other)]],
                        gram[picked[slot + 24] * width + picked[max(slot + 24, other)]],
                    )
                wait()
                # One warp takes the coordinates in turn.
                if lane() < WARP:
                    n_movers = 0
                    for slot in range(length):
                        value = unshrunk[slot]
                        change = (value - min(max(value, -limit), limit)) * step[slot] - old_code[
                            slot
                        ]
                        if change != 0:
                            for other in range(slot + 1 + lane(), length, lanes()):
                                unshrunk[other] -= change * corner[slot * TILE + other]
                            if lane() == 0:
                                movers[n_movers], gram_starts[n_movers] = slot, picked[slot] * width
                                changes[n_movers] = change
                            n_movers += 1
                            wait_for_warp()
                    if lane() == 0:
                        movers[TILE] = n_movers
                wait()
                # The whole team applies the changes.
                for slot in range(lane(), movers[TILE], lanes()):
                    k, own_violation = picked[movers[slot]], changes[slot] / step[movers[slot]]
                    code[k] = old_code[movers[slot]] + changes[slot]
                    violation += own_violation * own_violation
                    progress += changes[slot] * (code[k] - last_code[k])
                for k in range(lane(), size, lanes()):
                    updated = correlation[k]
                    for slot in range(0, movers[TILE], _READS):
                        for other in range(_READS):
                            updated -= changes[slot + other] * gram[gram_starts[slot + other] + k]
                    correlation[k] = updated
            if not total(violation) > targets[s] or sweeps >= sweeps_allowed(spent[s], max_sweeps):
                break
            age, momentum = next_momentum(age, total(progress), max_momentum)
            for k in range(lane(), size, lanes()):
                code[k], last_code[k] = code[k] + momentum * (code[k] - last_code[k]), code[k]
                correlation[k], last_correlation[k] = (
                    correlation[k] + momentum * (correlation[k] - last_correlation[k]),
                    correlation[k],
                )
        for k in range(lane(), size, lanes()):
            codes[s, row_numbers[k]] = code[k]
        sweeps_made[s] = sweeps
