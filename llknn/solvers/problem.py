"""The coding problem of a batch of samples.

    P(v) = |x - Bv|^2 + lam |v|_1 + alpha |v - beta d|^2
         = constant - 2 linear.v + v'Kv + alpha |v|^2 + lam |v|_1

with `linear = B'x + alpha beta d`. Solvers see only the second form, so a kernel needs no
solver of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from llknn.solvers.dictionary import Dictionary, squared_norms

_CACHED_ELEMENTS = 1 << 15


@dataclass(frozen=True)
class Objective:
    lam: float
    alpha: float
    beta: float
    sigma: float
    normalize_prior: bool
    tol: float
    max_iter: int


@dataclass(frozen=True)
class Problem:
    dictionary: Dictionary
    objective: Objective
    linear: np.ndarray  # (samples, m)
    constant: np.ndarray  # (samples,)
    noise: (
        np.ndarray
    )  # (samples, 3): rounding in a row of `linear`, of `Kv` at |v| = 1, in the prior
    forbidden: np.ndarray  # (samples,): a row that the code may not use, or -1
    nearest: np.ndarray  # (samples,): the nearest row that it may use

    def __len__(self) -> int:
        return len(self.linear)

    def take(self, samples: np.ndarray) -> "Problem":
        if len(samples) == len(self):
            return self
        names = ("linear", "constant", "noise", "forbidden", "nearest")
        return replace(self, **{name: getattr(self, name)[samples] for name in names})


@dataclass(frozen=True)
class Solution:
    codes: scipy.sparse.csr_matrix  # (samples, m)
    gap: np.ndarray  # (samples,): duality gap over the objective's value
    n_iter: np.ndarray  # (samples,)


def pose(
    dictionary: Dictionary, objective: Objective, samples: np.ndarray, forbidden: np.ndarray
) -> Problem:
    """The problem of `samples` (samples, n), in the dictionary's precision."""
    samples = samples.astype(dictionary.product_rows.dtype, copy=False)
    norms = squared_norms(samples)
    linear = samples @ dictionary.product_rows.T
    nearest = np.empty(len(samples), np.int64)
    prior_length = np.empty(len(samples))
    step = max(1, _CACHED_ELEMENTS // dictionary.size)
    half_norms = dictionary.squared_norms / 2
    for start in range(0, len(samples), step):
        part = slice(start, start + step)
        prior = linear[part] - half_norms
        nearest[part], prior_length[part] = _to_pull(prior, norms[part], forbidden[part], objective)
        dictionary.to_similarities(linear[part], norms[part], dictionary.squared_norms)
        linear[part] += prior
    target_length = objective.beta * prior_length
    constant = dictionary.self_similarity(norms) + objective.alpha * target_length**2
    noise = _noise(dictionary, objective, np.sqrt(norms, dtype=np.float64), target_length)
    linear = linear.astype(dictionary.dtype, copy=False)
    return Problem(dictionary, objective, linear, constant, noise, forbidden, nearest)


def _to_pull(
    closeness: np.ndarray, norms: np.ndarray, forbidden: np.ndarray, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    """Turn `x.b - |b|^2 / 2` into `alpha beta d`, in place; return the nearest row and `|d|`."""
    samples = np.arange(len(closeness))
    barred = forbidden >= 0
    closeness[samples[barred], forbidden[barred]] = -np.inf
    nearest = closeness.argmax(axis=1)
    peak = closeness[samples, nearest]
    # With the largest exponent at 0, a small sigma cannot underflow the whole row.
    closeness -= peak[:, None]
    sharpness = min(1 / objective.sigma / objective.sigma, float(np.finfo(peak.dtype).max))
    with np.errstate(over="ignore"):
        if sharpness != 1:
            closeness *= max(sharpness, 1e-30)
        np.exp(closeness, out=closeness)
        length = np.sqrt(np.vecdot(closeness, closeness), dtype=np.float64)
        if objective.normalize_prior:
            scale = 1 / length
        else:
            scale = np.exp(np.minimum(peak - norms / 2, 0, dtype=np.float64) * sharpness)
    closeness *= (objective.alpha * objective.beta * scale).astype(peak.dtype)[:, None]
    return nearest, scale * length


def _noise(
    dictionary: Dictionary, objective: Objective, lengths: np.ndarray, target_length: np.ndarray
) -> np.ndarray:
    """The size of the rounding errors in `linear - Kv`."""
    epsilon, longest = 2 * float(np.finfo(dictionary.dtype).eps), dictionary.longest_row
    product_epsilon = 2 * float(np.finfo(dictionary.product_rows.dtype).eps)
    exponent_error = product_epsilon * longest * (lengths + longest)
    noise = np.empty((len(lengths), 3))
    if dictionary.gamma is None:
        noise[:, 0], noise[:, 1] = epsilon * longest * lengths, epsilon * longest**2
    else:
        noise[:, 0] = noise[:, 1] = epsilon + dictionary.gamma * exponent_error
    prior_error = np.minimum(epsilon + exponent_error / objective.sigma / objective.sigma, 1)
    noise[:, 2] = objective.alpha * target_length * prior_error
    return noise
