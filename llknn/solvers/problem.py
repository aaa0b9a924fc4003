"""The coding problem of a batch of samples.

    P(v) = |x - Bv|^2 + lam |v|_1 + alpha |v - beta d|^2
         = constant - 2 linear.v + v'Kv + alpha |v|^2 + lam |v|_1

with `linear = B'x + alpha beta d`. Solvers see only the second form, so a kernel needs no
solver of its own. They share these names:

    code          v
    correlation   linear - Kv, the residual's correlation with each row, plus the prior's term.
                  But for the ridge, it is minus half the gradient of P's smooth part
    threshold     lam / 2. At the optimum a row is used only if its |correlation| exceeds this
    support       the rows that a code uses
    violation     how far a row is from that optimality condition
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from llknn.solvers.dictionary import Dictionary
from llknn.solvers.prior import add_prior
from llknn.solvers.rounding import rounding_errors


@dataclass(frozen=True)
class Objective:
    """The parameters of P, and when a solver stops."""

    lam: float
    alpha: float
    beta: float
    sigma: float
    normalize_prior: bool
    tol: float
    max_iter: int

    @property
    def threshold(self) -> float:
        """The soft threshold of the L1 term."""
        return self.lam / 2

    def after(self, n_iter: np.ndarray) -> "Objective":
        """With the iterations that samples have left, once they have made these."""
        return replace(self, max_iter=self.max_iter - int(n_iter.min()))


@dataclass(frozen=True)
class Problem:
    """P for each sample. All arrays except `nearest` are on the dictionary's device."""

    dictionary: Dictionary
    objective: Objective
    linear: np.ndarray  # (samples, m)
    constant: np.ndarray  # (samples,)
    rounding: np.ndarray  # (samples, 3): the sizes of the rounding errors that `gap.py` names
    forbidden: np.ndarray  # (samples,): a row that the code may not use, or -1
    nearest: np.ndarray  # (samples,): the nearest row that it may use

    def __len__(self) -> int:
        return len(self.linear)

    def take(self, sample_numbers: np.ndarray) -> "Problem":
        """The problem of these samples, whose numbers must ascend."""
        if len(sample_numbers) == len(self):
            return self
        on_device = self.dictionary.device.put(sample_numbers)
        return replace(
            self,
            linear=self.linear[on_device],
            constant=self.constant[on_device],
            rounding=self.rounding[on_device],
            forbidden=self.forbidden[on_device],
            nearest=self.nearest[sample_numbers],
        )

    def correlation(self, codes: np.ndarray | None) -> np.ndarray:
        """`linear - Kv` for dense codes (None: zeros), and 0 at a forbidden row."""
        xp = self.dictionary.device.xp
        if codes is None:
            correlation = self.linear.copy()
        else:
            correlation = self.dictionary.gram_times(codes)
            xp.subtract(self.linear, correlation, out=correlation)
        if len(with_forbidden := xp.flatnonzero(self.forbidden >= 0)):
            correlation[with_forbidden, self.forbidden[with_forbidden]] = 0
        return correlation


@dataclass(frozen=True)
class Solution:
    codes: scipy.sparse.csr_matrix  # (samples, m), float64
    gap: np.ndarray  # (samples,): duality gap over the objective's value
    n_iter: np.ndarray  # (samples,)

    def continued(self, sample_numbers: np.ndarray, further: "Solution") -> "Solution":
        """With the samples of these numbers taken `further` by another solver."""
        order, n_iter = np.arange(len(self.gap)), self.n_iter.copy()
        order[sample_numbers] = len(order) + np.arange(len(sample_numbers))
        n_iter[sample_numbers] += further.n_iter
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
        products=linear,
        sample_norms=device.put(norms),
        row_norms=dictionary.squared_norms,
        forbidden=forbidden,
        gamma=dictionary.gamma or 0.0,
        sharpness=sharpness,
        prior_weight=objective.alpha * objective.beta,
        normalize=objective.normalize_prior,
        nearest=nearest,
        prior_lengths=prior_length,
    )
    target_length = objective.beta * device.fetch(prior_length)
    constant = dictionary.self_similarity(norms) + objective.alpha * target_length**2
    rounding = _rounding_errors(
        dictionary, objective, np.sqrt(norms, dtype=np.float64), target_length
    )
    linear = linear.astype(dictionary.dtype, copy=False)
    constant, rounding, nearest = device.put(constant), device.put(rounding), device.fetch(nearest)
    return Problem(dictionary, objective, linear, constant, rounding, forbidden, nearest)


def _rounding_errors(
    dictionary: Dictionary, objective: Objective, lengths: np.ndarray, target_length: np.ndarray
) -> np.ndarray:
    """The size of the errors in `linear - Kv`, given each sample's `|x|` and `|beta d|`."""
    epsilon = 2 * float(np.finfo(dictionary.dtype).eps)
    product_epsilon = 2 * float(np.finfo(dictionary.product_rows.dtype).eps)
    errors = rounding_errors(
        (epsilon, product_epsilon),
        dictionary.longest_row,
        lengths,
        dictionary.gamma or 0.0,
        objective.sigma,
        objective.alpha * target_length,
    )
    return np.column_stack(np.broadcast_arrays(*errors))
