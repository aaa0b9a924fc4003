"""The named groups in which the CPU's kernels pass a problem around.

Unpack a group before a hot loop: numba may count references each time that it reads a field.
"""

from typing import Any, NamedTuple

from llknn.devices.arguments import Float64Vector, IntVector, RealMatrix, RealVector


class Penalties(NamedTuple):
    threshold: float  # lam / 2
    alpha: float


class Stopping(NamedTuple):
    """A solve ends at the first of these."""

    tol: float  # The relative gap.
    max_sweeps: int
    gap_share: float  # This share of the gap that it started from; 0 to go on to `tol`.


class Candidates(NamedTuple):
    """The K training rows that one sample may use."""

    matrix: RealMatrix  # All training rows or, `BY_GRAM`, the K x K Gram matrix of these.
    row_numbers: IntVector  # (K,): their rows of `matrix`. `BY_GRAM`, that is 0 to K - 1.
    diagonal: RealVector  # The similarity to itself of each row of `matrix`.
    gram_source: Any  # For `supply_gram_rows`; None where `matrix` is whole.


class SampleProblem(NamedTuple):
    """One sample's part of a `Problem`, on its candidates."""

    linear: RealVector  # (K,)
    constant: float
    rounding: Float64Vector  # (3,)
    forbidden: int  # The place among the candidates of a row that it may not use, or -1.


class Outcome(NamedTuple):
    gap: float  # The relative gap, over the candidates alone.
    sweeps: int
    distance: float  # How far `Bv` moved.
