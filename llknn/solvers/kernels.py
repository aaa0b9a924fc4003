"""The compiled loops: the certificate, and the working-set solver's inner solve that stops on it.

They share a file because numba's cache does not notice a change in another. Throughout, `code`
is `v`, `slope` is `linear - Kv`, and `half` is `lam / 2`.
"""

import numpy as np

from llknn.compiled import helper, kernel

# A round adds this many rows to the working set, or this share of the support if that is more.
_NEW_ROWS = 40
_NEW_SHARE = 0.6
# A round ends once its violation is this share of the violation of the rows that it added.
_ROUND_ACCURACY = 0.03
_MAX_STALLED_ROUNDS = 12
# Rows are padded to this many values, so that no vector loop ends in a scalar one.
_LANES = 32


@helper
def _certify(
    linear: np.ndarray,
    slope: np.ndarray,
    code: np.ndarray,
    constant: float,
    noise: np.ndarray,
    half: float,
    alpha: float,
) -> tuple[float, float]:
    """The duality gap over P(v), and the part of it that only allows for rounding.

    With `u = soft(slope, half) / alpha`, a row's term of the gap is written as
    `alpha (v - u)^2 + 2 (half |v| - clip(slope) v)`. Nothing cancels in that form, and an error
    `e` in the slope raises the gap's square root by at most `|e| / sqrt(alpha)`.
    """
    violation = slack = explained = aligned = l1 = l2 = support = 0.0
    for i in range(len(code)):
        v, c = np.float64(code[i]), np.float64(slope[i])
        clipped = min(max(c, -half), half)
        violation += (alpha * v - (c - clipped)) ** 2
        slack += half * abs(v) - clipped * v
        explained += linear[i] * v
        aligned += c * v
        l1 += abs(v)
        l2 += v * v
        support += v != 0
    residual = constant - explained - aligned
    value = residual + alpha * l2 + 2 * half * l1
    error = np.sqrt(support) * (noise[0] + noise[1] * np.sqrt(l2)) + noise[2]
    if alpha > 0:
        allowance = error * error / alpha
        gap = (np.sqrt(max(violation / alpha + 2 * slack, 0.0)) + np.sqrt(allowance)) ** 2
    else:
        # The lasso's own gap, at the residual shrunk until it is dual feasible.
        steepest = half
        for i in range(len(code)):
            steepest = max(steepest, abs(slope[i]))
        shrink = half / steepest
        allowance = 2 * error * l1
        gap = max((1 - shrink) ** 2 * residual + 2 * (half * l1 - shrink * aligned), 0) + allowance
    if gap == 0:
        return 0.0, 0.0
    value = max(value, 1e-300)
    return gap / value, allowance / value


@kernel("real[,] real[,] real[,] float64[] float64[,] float64 float64 float64[,]!")
def certify(
    linear: np.ndarray,
    slope: np.ndarray,
    codes: np.ndarray,
    constant: np.ndarray,
    noise: np.ndarray,
    half: float,
    alpha: float,
    out: np.ndarray,
) -> None:
    """Fill `out` (samples, 2) with each dense code's relative gap and rounding allowance."""
    for s in range(len(codes)):
        out[s, 0], out[s, 1] = _certify(
            linear[s], slope[s], codes[s], constant[s], noise[s], half, alpha
        )


@helper
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = left.dtype.type(0)
    for i in range(len(right)):
        total += left[i] * right[i]
    return total


@helper
def _combine(matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, total: np.ndarray) -> None:
    """`total = weights @ matrix[rows]`, for a multiple of four rows: four in each pass."""
    for j in range(len(total)):
        total[j] = 0
    for k in range(0, len(rows), 4):
        a, b, c, d = matrix[rows[k]], matrix[rows[k + 1]], matrix[rows[k + 2]], matrix[rows[k + 3]]
        p, q, r, s = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for j in range(len(total)):
            total[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]


@helper
def _subtract_products(
    linear: np.ndarray, matrix: np.ndarray, rows: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """`out = linear - matrix[rows] @ vector`. Four rows at once hide the wait for memory."""
    last = len(rows) - 1
    for e in range(0, len(rows), 4):
        f, g, h = min(e + 1, last), min(e + 2, last), min(e + 3, last)
        a, b, c, d = matrix[rows[e]], matrix[rows[f]], matrix[rows[g]], matrix[rows[h]]
        p = q = r = s = vector.dtype.type(0)
        for j in range(len(vector)):
            p += a[j] * vector[j]
            q += b[j] * vector[j]
            r += c[j] * vector[j]
            s += d[j] * vector[j]
        out[e], out[f], out[g], out[h] = linear[e] - p, linear[f] - q, linear[g] - r, linear[h] - s


@helper
def _padded(count: int) -> int:
    return (count + _LANES - 1) // _LANES * _LANES


@helper
def _aligned(count: int, spare: np.ndarray) -> np.ndarray:
    """An empty array that starts on a cache line, within `spare` if that is long enough."""
    if len(spare) < count + 16:
        spare = np.empty(count + 16, spare.dtype)
    start = (-np.int64(spare.ctypes.data) % 64) // spare.itemsize
    return spare[start : start + count]


@helper
def _cut(values: np.ndarray, count: int) -> float:
    """A level from 0 up that about `count` of `values` exceed; more where they tie."""
    real = values.dtype.type
    low = level = real(0)
    high = real(np.sqrt(_dot(values, values) / count))
    for _ in range(16):
        above = real(0)
        for i in range(len(values)):
            above += real(1) if values[i] > level else real(0)
        if above >= count:
            low = level
        else:
            high = level
        if high == 0 or count <= above <= count + count // 8:
            break
        level = real((low + high) / 2)
    return low


@kernel("real[] real[] int64[] real[] int64 int64")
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
    size, real, stride = len(linear), linear.dtype, max(1, count // 48) | 1
    sample = np.empty(size // stride, real)
    for i in range(len(sample)):
        at = np.uint64(i * stride)
        sample[i] = abs(linear[at] - product[at])
    bound = _cut(sample, (count + len(support)) // stride)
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


@helper
def _descend(
    gram: np.ndarray,
    members: np.ndarray,
    filled: np.ndarray,
    block: np.ndarray,
    width: int,
    curvature: np.ndarray,
    slope: np.ndarray,
    code: np.ndarray,
    half: float,
    alpha: float,
    momentum_cap: float,
    target: float,
    max_sweeps: int,
) -> int:
    """Accelerated proximal sweeps over one working set, until the violation is below `target`.

    Each sweep takes the coordinates in a new random order. Neighbours are so correlated that a
    fixed order needs about 60 times the sweeps, and a full gradient step is as short as their
    largest eigenvalue. FISTA's momentum, with restart, joins the sweeps.

    `block` holds the members' rows. Given a `gram` it holds their part of that instead, of which
    a row is `filled` in only when its coordinate first moves.
    """
    real, size, is_gram = code.dtype.type, len(code), len(gram) > 0
    # `moved` is the change since the start in Kv, or in Bv without a Gram matrix.
    moved, last_moved = _aligned(width, code[:0]), np.zeros(width, code.dtype)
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
            if is_gram:
                lost = moved[k]
            else:
                lost = real(0)
                for j in range(width):
                    lost += block[k, j] * moved[j]
            pulled = slope[k] + (curvature[k] - ridge) * code[k] - lost
            new = (pulled - min(max(pulled, -edge), edge)) * step[k]
            change = new - code[k]
            if change != 0:
                if is_gram and filled[k] < size:
                    for column in range(np.uint64(filled[k]), np.uint64(size)):
                        block[k, column] = gram[members[k], members[column]]
                    for j in range(size, width):
                        block[k, j] = 0
                    filled[k] = size
                code[k] = new
                for j in range(width):
                    moved[j] += change * block[k, j]
                violation += (change * curvature[k]) ** 2
                progress += change * (new - last_code[k])
        if not violation > target or sweeps >= max_sweeps:
            return sweeps
        age = age + 1 if progress > 0 else 0
        momentum = real(min(momentum_cap, age / (age + 2)))
        for i in range(size):
            code[i], last_code[i] = code[i] + momentum * (code[i] - last_code[i]), code[i]
        for j in range(width):
            moved[j], last_moved[j] = moved[j] + momentum * (moved[j] - last_moved[j]), moved[j]


@kernel(
    "real[,] boolean int64[] real[] real[] real[]! real[]! int64 "
    "float64 float64[] float64 float64 float64 float64 int64 real[]!"
)
def solve_restricted(
    matrix: np.ndarray,
    is_gram: bool,
    rows: np.ndarray,
    diagonal: np.ndarray,
    linear: np.ndarray,
    slope: np.ndarray,
    code: np.ndarray,
    forbidden: int,
    constant: float,
    noise: np.ndarray,
    half: float,
    alpha: float,
    tol: float,
    enough: float,
    max_sweeps: int,
    scratch: np.ndarray,
) -> tuple[float, int, float]:
    """Solve one sample's problem on `rows` of `matrix`, updating `code` and `slope` in place.

    `matrix` is the training rows, or a Gram matrix of which `rows` is all. It stops at `tol`, or
    at the share `enough` of the first gap. Returns the relative gap on these rows, the sweeps
    made, and how far `Bv` moved.
    """
    real, size, width = code.dtype, len(code), matrix.shape[1]
    first_code, first_slope = np.empty(size, real), np.empty(size, real)
    for i in range(size):
        first_code[i], first_slope[i] = code[i], slope[i]
    excess, total, weights = np.empty(size, real), np.empty(width, real), np.empty(size + 4, real)
    members, filled = np.empty(size, np.uint32), np.empty(size, np.int64)
    is_member, used = np.zeros(size, np.uint8), np.empty(size + 4, np.int64)
    block = np.empty((0, 0), real)
    n = sweeps = stalled = 0
    best = np.inf
    while True:
        if forbidden >= 0:
            slope[forbidden] = 0
        gap, allowance = _certify(linear, slope, code, constant, noise, half, alpha)
        if not sweeps:
            tol = max(tol, enough * min(gap, 1.0))
        stalled = 0 if gap < 0.9 * best else stalled + 1
        best = min(best, gap)
        is_noise = allowance > tol / 2 and gap < 16 * allowance
        if not gap > tol or is_noise or stalled > _MAX_STALLED_ROUNDS or sweeps >= max_sweeps:
            break

        support, held = 0, 0.0
        for i in range(size):
            is_used = code[i] != 0
            support += is_used
            held += is_used * (slope[i] - alpha * code[i] - np.copysign(half, code[i])) ** 2
            excess[i] = 0 if is_used else max(abs(slope[i]) - real.type(half), real.type(0))
        cut = _cut(excess, max(_NEW_ROWS, int(_NEW_SHARE * support)))
        joining, added = 0, 0.0
        for i in range(size):
            joining += excess[i] > cut
            added += (excess[i] > cut) * excess[i] ** 2
        # Gathering from a Gram matrix is dear, so its members stay while there is room.
        if not (is_gram and n) or n + joining > len(block):
            n, room = 0, _padded(min(size, 2 * (support + joining)))
            for i in range(size):
                is_member[i] = 0
            shape = (room, room) if is_gram else (support + joining, _padded(width))
            block = _aligned(shape[0] * shape[1], scratch).reshape(shape)
        for i in range(size):
            if (code[i] != 0) | (excess[i] > cut) and not is_member[i]:
                members[n], filled[n], is_member[i] = i, 0, 1
                n += 1

        curvature, set_slope, set_code = np.empty(n, real), np.empty(n, real), np.empty(n, real)
        mean_curvature = 0.0
        for k in range(n):
            i = int(np.int64(members[k]))
            curvature[k], set_slope[k], set_code[k] = diagonal[rows[i]] + alpha, slope[i], code[i]
            mean_curvature += curvature[k] / n
            if not is_gram:
                source = matrix[rows[i]]
                for j in range(width):
                    block[k, j] = source[j]
                for j in range(width, block.shape[1]):
                    block[k, j] = 0
        root = np.sqrt(alpha / mean_curvature)
        momentum_cap = (1 - root) / (1 + root) if stalled < _MAX_STALLED_ROUNDS - 2 else 0.0
        reach = tol / gap if alpha > 0 else (tol / gap) ** 2
        target = max(_ROUND_ACCURACY * added, min(0.7 * reach, 0.25) * (added + held))
        gram = matrix[: len(matrix) * is_gram]
        sweeps += _descend(
            gram, members, filled, block, _padded(n if is_gram else width),
            curvature, set_slope, set_code, half, alpha, momentum_cap, target,
            min(max_sweeps - sweeps, 100 + 2 * sweeps),
        )  # fmt: skip

        # The slope is recomputed from the code, so that rounding cannot build up.
        support = 0
        for k in range(n):
            code[members[k]] = weights[support] = set_code[k]
            used[support] = members[k] if is_gram else k
            support += set_code[k] != 0
        while support % 4:
            used[support], weights[support] = used[0], 0
            support += 1
        if is_gram:
            _combine(matrix, used[:support], weights, total)
            for i in range(size):
                slope[i] = linear[i] - total[i]
        else:
            _combine(block, used[:support], weights, total)
            _subtract_products(linear, matrix, rows, total, slope)

    moved = 0.0
    for i in range(size):
        moved += np.float64(code[i] - first_code[i]) * (first_slope[i] - slope[i])
    return gap, sweeps, np.sqrt(abs(moved))
