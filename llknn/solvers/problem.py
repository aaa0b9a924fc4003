"""The coding problem of a batch of samples.

    P(v) = |x - Bv|^2 + lam |v|_1 + alpha |v - beta d|^2
         = constant - 2 linear.v + v'Kv + alpha |v|^2 + lam |v|_1

with `linear = B'x + alpha beta d`. Solvers see only the second form, so a kernel needs no
solver of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from llknn.solvers.dictionary import Dictionary
from llknn.solvers.prior import add_prior


@dataclass(frozen=True)
class Objective:
    lam: float
    alpha: float
    beta: float
    sigma: float
    normalize_prior: bool
    tol: float
    max_iter: int

    def after(self, n_iter: np.ndarray) -> "Objective":
        """With the iterations that samples have left, once they have made these."""
        return replace(self, max_iter=self.max_iter - int(n_iter.min()))


@dataclass(frozen=True)
class Problem:
    """The arrays but `nearest` are on the dictionary's device."""

    dictionary: Dictionary
    objective: Objective
    linear: np.ndarray  # (samples, m)
    constant: np.ndarray  # (samples,)
    noise: np.ndarray  # (samples, 3): rounding in a row of `linear`, of `Kv` at |v| = 1, in `d`
    forbidden: np.ndarray  # (samples,): a row that the code may not use, or -1
    nearest: np.ndarray  # (samples,): the nearest row that it may use

    def __len__(self) -> int:
        return len(self.linear)

    def take(self, samples: np.ndarray) -> "Problem":
        if len(samples) == len(self):
            return self
        names, there = ("linear", "constant", "noise", "forbidden"), self.dictionary.device.put
        taken = {name: getattr(self, name)[there(samples)] for name in names}
        return replace(self, nearest=self.nearest[samples], **taken)

    def slope(self, codes: np.ndarray | None) -> np.ndarray:
        """`linear - Kv` for dense codes (None: zeros), and 0 at a forbidden row."""
        xp = self.dictionary.device.xp
        if codes is None:
            slope = self.linear.copy()
        else:
            slope = self.dictionary.gram_times(codes)
            xp.subtract(self.linear, slope, out=slope)
        if len(barred := xp.flatnonzero(self.forbidden >= 0)):
            slope[barred, self.forbidden[barred]] = 0
        return slope


@dataclass(frozen=True)
class Solution:
    codes: scipy.sparse.csr_matrix  # (samples, m), float64
    gap: np.ndarray  # (samples,): duality gap over the objective's value
    n_iter: np.ndarray  # (samples,)

    def continued(self, samples: np.ndarray, further: "Solution") -> "Solution":
        """With these samples taken `further` by another solver."""
        order, n_iter = np.arange(len(self.gap)), self.n_iter.copy()
        order[samples] = len(order) + np.arange(len(samples))
        n_iter[samples] += further.n_iter
        codes = scipy.sparse.vstack([self.codes, further.codes], format="csr")
        return Solution(codes[order], np.r_[self.gap, further.gap][order], n_iter)


def pose(
    dictionary: Dictionary, objective: Objective, samples: np.ndarray, forbidden: np.ndarray
) -> Problem:
    """The problem of `samples` (samples, n), in the dictionary's precision."""
    device, xp = dictionary.device, dictionary.device.xp
    samples = np.ascontiguousarray(samples, dictionary.product_rows.dtype)
    norms, forbidden = np.vecdot(samples, samples), device.put(forbidden)
    linear = device.put(samples) @ dictionary.product_rows.T
    nearest, prior_length = xp.empty(len(samples), np.int64), xp.empty(len(samples))
    sharpness = min(
        max(1 / objective.sigma / objective.sigma, 1e-30), float(np.finfo(norms.dtype).max)
    )
    add_prior(
        linear, device.put(norms), dictionary.squared_norms, forbidden, dictionary.gamma or 0.0,
        sharpness, objective.alpha * objective.beta, objective.normalize_prior, nearest,
        prior_length,
    )  # fmt: skip
    target_length = objective.beta * device.fetch(prior_length)
    constant = dictionary.self_similarity(norms) + objective.alpha * target_length**2
    noise = _noise(dictionary, objective, np.sqrt(norms, dtype=np.float64), target_length)
    linear = linear.astype(dictionary.dtype, copy=False)
    constant, noise, nearest = device.put(constant), device.put(noise), device.fetch(nearest)
    return Problem(dictionary, objective, linear, constant, noise, forbidden, nearest)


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
