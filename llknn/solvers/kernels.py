"""The compiled loops: the certificate, and the working-set solver's inner solve that stops on it.

They share a file because numba's cache does not notice a change in another. Throughout, `code`
is `v`, `slope` is `linear - Kv`, and `half` is `lam / 2`.
"""

import numpy as np

from llknn.compiled import helper, kernel

# A round adds this many rows to the working set, or this share of the support if that is more.
_NEW_ROWS = 32
_NEW_SHARE = 0.5
# A round ends once its violation is this share of the violation of the rows that it added.
_ROUND_ACCURACY = 0.02
_MAX_STALLED_ROUNDS = 12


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
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@helper
def _add_scaled(total: np.ndarray, weight: float, row: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += weight * row[i]


@helper
def _cut(values: np.ndarray, count: int, low: float) -> float:
    """A level of at least `low` that about `count` of `values` exceed; more where they tie."""
    high = low
    for i in range(len(values)):
        high = max(high, values[i])
    level = low
    for _ in range(16):
        bound, above = values.dtype.type(level), 0
        for i in range(len(values)):
            above += values[i] > bound
        if above < count:
            if level == low:
                break
            high = level
        else:
            low = level
            if above <= count + count // 8:
                break
        level = (low + high) / 2
    return low


@kernel("real[] real[] int64[] real[] int64 int64 float64")
def shortlist(
    linear: np.ndarray,
    product: np.ndarray,
    support: np.ndarray,
    values: np.ndarray,
    forbidden: int,
    count: int,
    half: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The support and about `count` steepest other rows, given `product = Kv`.

    Returns those rows, the code and slope on them, and a bound on every other row's slope.
    """
    size = len(linear)
    steepness = np.empty(size, linear.dtype)
    for i in range(size):
        steepness[i] = abs(linear[i] - product[i])
    for i in support:
        steepness[i] = -1
    if forbidden >= 0:
        steepness[forbidden] = -1
    stride = max(1, count // 48) | 1
    sample = np.empty(size // stride, linear.dtype)
    for i in range(len(sample)):
        sample[i] = steepness[i * stride]
    bound = linear.dtype.type(_cut(sample, count // stride, 0.0))
    found = np.empty(size + 1, np.int64)
    n = len(support)
    for i in range(n):
        found[i] = support[i]
    for i in range(size):
        found[n] = i
        n += steepness[i] > bound
    rows, code, slope = np.empty(n, np.int64), np.zeros(n, linear.dtype), np.empty(n, linear.dtype)
    for i in range(n):
        rows[i] = found[i]
        slope[i] = linear[found[i]] - product[found[i]]
    for i in range(len(support)):
        code[i] = values[i]
    return rows, code, slope, bound


@helper
def _descend(
    matrix: np.ndarray,
    is_gram: bool,
    rows: np.ndarray,
    curvature: np.ndarray,
    slope: np.ndarray,
    code: np.ndarray,
    half: float,
    alpha: float,
    momentum_cap: float,
    target: float,
    max_sweeps: int,
    seed: int,
) -> int:
    """Accelerated proximal sweeps over one working set, until the violation is below `target`.

    Each sweep takes the coordinates in a new random order. Neighbours are so correlated that a
    fixed order needs about 60 times the sweeps, and a full gradient step is as short as their
    largest eigenvalue. FISTA's momentum, with restart, joins the sweeps.
    """
    real = code.dtype.type
    size, width = len(code), matrix.shape[1]
    # `moved` is the change since the start in Kv, or in Bv without a Gram matrix.
    moved, last_moved = np.zeros(width, code.dtype), np.zeros(width, code.dtype)
    last_code, order = np.empty(size, code.dtype), np.empty(size, np.int64)
    for i in range(size):
        last_code[i], order[i] = code[i], i
    state, ridge = np.uint64(seed), real(alpha)
    sweeps = age = 0
    while sweeps < max_sweeps:
        sweeps += 1
        for i in range(size - 1):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            ahead = ((state >> np.uint64(32)) * np.uint64(size - i)) >> np.uint64(32)
            other = np.uint64(i) + ahead
            order[i], order[other] = order[other], order[i]
        violation = progress = real(0)
        for i in order:
            row = matrix[rows[i]]
            now = slope[i] - (moved[i] if is_gram else _dot(row, moved))
            pulled = now + (curvature[i] - ridge) * code[i]
            new = (pulled - min(max(pulled, real(-half)), real(half))) / curvature[i]
            change = new - code[i]
            if change != 0:
                code[i] = new
                _add_scaled(moved, change, row)
                violation += (change * curvature[i]) ** 2
                progress += change * (new - last_code[i])
        if violation <= target or sweeps == max_sweeps:
            break
        age = age + 1 if progress > 0 else 0
        momentum = real(min(momentum_cap, age / (age + 2)))
        for i in range(size):
            code[i], last_code[i] = code[i] + momentum * (code[i] - last_code[i]), code[i]
        for i in range(width):
            moved[i], last_moved[i] = moved[i] + momentum * (moved[i] - last_moved[i]), moved[i]
    return sweeps


@kernel(
    "real[,] boolean int64[] real[] real[] real[]! real[]! int64 "
    "float64 float64[] float64 float64 float64 int64"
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
    max_sweeps: int,
) -> tuple[float, int, float]:
    """Solve one sample's problem on `rows` of `matrix`, updating `code` and `slope` in place.

    `matrix` is the training rows, or a Gram matrix of which `rows` is all. Returns the relative
    gap on these rows, the sweeps made, and how far `Bv` moved.
    """
    real, size, width = code.dtype, len(code), matrix.shape[1]
    first_code, first_slope = np.empty(size, real), np.empty(size, real)
    for i in range(size):
        first_code[i], first_slope[i] = code[i], slope[i]
    excess, total = np.empty(size, real), np.empty(width, real)
    members, positions = np.empty(size, np.int64), np.empty(size, np.int64)
    sweeps = stalled = 0
    best = np.inf
    while True:
        if forbidden >= 0:
            slope[forbidden] = 0
        gap, allowance = _certify(linear, slope, code, constant, noise, half, alpha)
        stalled = 0 if gap < 0.9 * best else stalled + 1
        best = min(best, gap)
        is_noise = allowance > tol / 2 and gap < 16 * allowance
        if not gap > tol or is_noise or stalled > _MAX_STALLED_ROUNDS or sweeps >= max_sweeps:
            break

        support = 0
        for i in range(size):
            support += code[i] != 0
            excess[i] = abs(slope[i]) - real.type(half) if code[i] == 0 else real.type(0)
        cut = real.type(_cut(excess, max(_NEW_ROWS, int(_NEW_SHARE * support)), 0.0))
        n, added, held = 0, 0.0, 0.0
        for i in range(size):
            if code[i] != 0:
                held += (slope[i] - alpha * code[i] - np.copysign(half, code[i])) ** 2
            elif excess[i] > cut:
                added += excess[i] ** 2
            else:
                continue
            members[n] = i
            n += 1
        reach = tol / gap if alpha > 0 else (tol / gap) ** 2
        target = max(_ROUND_ACCURACY * added, min(0.3 * reach, 0.1) * (added + held))

        curvature, set_slope, set_code = np.empty(n, real), np.empty(n, real), np.empty(n, real)
        set_matrix = np.empty((n if is_gram else 0, n), real)
        mean_curvature = 0.0
        for k in range(n):
            i = members[k]
            curvature[k] = diagonal[rows[i]] + alpha
            mean_curvature += curvature[k] / n
            set_slope[k], set_code[k] = slope[i], code[i]
            positions[k] = k if is_gram else rows[i]
            if is_gram:
                source, gathered = matrix[i], set_matrix[k]
                for j in range(n):
                    gathered[j] = source[np.uint64(members[j])]
        root = np.sqrt(alpha / mean_curvature)
        momentum_cap = (1 - root) / (1 + root) if stalled < _MAX_STALLED_ROUNDS - 2 else 0.0
        budget = min(max_sweeps - sweeps, 100 + 2 * sweeps)
        if is_gram:
            made = _descend(
                set_matrix, is_gram, positions, curvature, set_slope, set_code,
                half, alpha, momentum_cap, target, budget, sweeps + 1,
            )  # fmt: skip
        else:
            made = _descend(
                matrix, is_gram, positions, curvature, set_slope, set_code,
                half, alpha, momentum_cap, target, budget, sweeps + 1,
            )  # fmt: skip
        sweeps += made

        # The slope is recomputed from the code, so that rounding cannot build up.
        for j in range(width):
            total[j] = 0
        for k in range(n):
            code[members[k]] = set_code[k]
            if set_code[k] != 0:
                _add_scaled(total, set_code[k], matrix[rows[members[k]]])
        for i in range(size):
            slope[i] = linear[i] - (total[i] if is_gram else _dot(matrix[rows[i]], total))

    moved = 0.0
    for i in range(size):
        moved += np.float64(code[i] - first_code[i]) * (first_slope[i] - slope[i])
    return gap, sweeps, np.sqrt(abs(moved))
