"""The size of the rounding errors in `linear - Kv`, for which a certificate must allow."""

from typing import Any

import numpy as np


def rounding_errors(
    epsilons: tuple[float, float],
    longest_row: float,
    sample_length: Any,
    gamma: float,
    sigma: float,
    prior_term_length: Any,
) -> tuple[Any, Any, Any]:
    """The entries of `rounding` (see `gap`), for one sample within a kernel, or for arrays.

    `epsilons` are of the solver's precision, and of that in which inner products are taken.
    `gamma` is 0 without a kernel, and `prior_term_length` is `|alpha beta d|`.
    """
    epsilon, product_epsilon = epsilons
    # In `|x - b|^2 / 2`, which both the kernel and the prior take the exponential of.
    exponent_error = product_epsilon * longest_row * (sample_length + longest_row)
    prior_error = prior_term_length * np.minimum(epsilon + exponent_error / sigma / sigma, 1.0)
    if gamma > 0:
        kernel_error = epsilon + gamma * exponent_error
        return kernel_error, kernel_error, prior_error
    return epsilon * longest_row * sample_length, epsilon * longest_row**2, prior_error
