"""A working set's inner solve for a team of lanes: the sweeps of `sweeps`, a tile at a time.

A tile is the next few coordinates of a sweep's random order. One warp takes them in turn,
reading only their own corner of the Gram matrix. Then the whole team carries their changes to
the other coordinates at once, so it waits for memory once a tile, not once a coordinate.
"""

import numpy as np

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


@vectorized(
    "real[,] int64[,] int64[] real[,] real[,]! float64 float64 int64 float64[] int64[] int64[] "
    "real[,,]! int64[]!",
)
def sweep(
    blocks: np.ndarray,
    members: np.ndarray,
    counts: np.ndarray,
    slopes: np.ndarray,
    codes: np.ndarray,
    half: float,
    alpha: float,
    max_sweeps: int,
    targets: np.ndarray,
    stalled: np.ndarray,
    spent: np.ndarray,
    work: np.ndarray,
    made: np.ndarray,
) -> None:
    """Improve `codes` on each sample's first `counts` members, by their flat Gram matrices."""
    corner = team_array(real, TILE * TILE)
    pulled = team_array(real, TILE)
    old = team_array(real, TILE)
    step = team_array(real, TILE)
    picked = team_array(np.int32, TILE)
    changes = team_array(real, TILE)
    movers = team_array(np.int32, TILE + 1)  # Their places in the tile, and last their count.
    starts = team_array(np.int32, TILE)  # Of the movers' rows in the Gram matrix.
    ridge, edge, width = real(alpha), real(half), np.int32(len(members[0]))
    for s in range(team(), team_stop(blocks)):
        gram, rows, size = blocks[s], members[s], counts[s]
        code, last_code, slope, last_slope = work[s, 0], work[s, 1], work[s, 2], work[s, 3]
        curvature = 0.0
        for k in range(lane(), size, lanes()):
            code[k], slope[k] = codes[s, rows[k]], slopes[s, rows[k]]
            last_code[k], last_slope[k] = code[k], slope[k]
            curvature += gram[k * width + k] + alpha
        cap = momentum_cap(alpha, total(curvature) / size, stalled[s])
        sweeps, age = 0, 0
        while True:
            sweeps += 1
            seed, violation, progress = (spent[s] + sweeps) * 40503 + size, real(0), real(0)
            for first in range(0, size, TILE):
                length = min(TILE, size - first)
                wait()
                for a in range(lane(), TILE, lanes()):
                    k = _shuffled(first + min(a, length - 1), size, seed)
                    own = gram[k * width + k]
                    picked[a], old[a], pulled[a] = k, code[k], slope[k] + own * code[k]
                    step[a] = real(1) / (own + ridge) if own + ridge > 0 else real(0)
                    starts[a], changes[a] = 0, real(0)
                wait()
                # Four reads at once. Only the upper half is used, so few reach beyond it.
                for at in range(lane(), TILE * TILE // 4, lanes()):
                    a, b = at >> 5, at & (TILE - 1)
                    corner[at], corner[at + 256], corner[at + 512], corner[at + 768] = (
                        gram[picked[a] * width + picked[b]],
                        gram[picked[a + 8] * width + picked[max(a + 8, b)]],
                        gram[picked[a + 16] * width + picked[max(a + 16, b)]],
                        gram[picked[a + 24] * width + picked[max(a + 24, b)]],
                    )
                wait()
                if lane() < WARP:
                    n_movers = 0
                    for a in range(length):
                        pull = pulled[a]
                        change = (pull - min(max(pull, -edge), edge)) * step[a] - old[a]
                        if change != 0:
                            for b in range(a + 1 + lane(), length, lanes()):
                                pulled[b] -= change * corner[a * TILE + b]
                            if lane() == 0:
                                movers[n_movers], starts[n_movers] = a, picked[a] * width
                                changes[n_movers] = change
                            n_movers += 1
                            wait_for_warp()
                    if lane() == 0:
                        movers[TILE] = n_movers
                wait()
                for a in range(lane(), movers[TILE], lanes()):
                    k, moved = picked[movers[a]], changes[a] / step[movers[a]]
                    code[k] = old[movers[a]] + changes[a]
                    violation += moved * moved
                    progress += changes[a] * (code[k] - last_code[k])
                for k in range(lane(), size, lanes()):
                    left = slope[k]
                    for a in range(0, movers[TILE], _READS):
                        for b in range(_READS):
                            left -= changes[a + b] * gram[starts[a + b] + k]
                    slope[k] = left
            if not total(violation) > targets[s] or sweeps >= sweeps_allowed(spent[s], max_sweeps):
                break
            age, momentum = next_momentum(age, total(progress), cap)
            for k in range(lane(), size, lanes()):
                code[k], last_code[k] = code[k] + momentum * (code[k] - last_code[k]), code[k]
                slope[k], last_slope[k] = slope[k] + momentum * (slope[k] - last_slope[k]), slope[k]
        for k in range(lane(), size, lanes()):
            codes[s, rows[k]] = code[k]
        made[s] = sweeps
