"""Coding each sample over its nearest rows, and over more of them while its vote is close.

At each size the working set's core solves roughly, from the last size's code. Only the size that
a sample stays at is solved to `tol`, and its gap covers just those rows.
"""

from typing import NamedTuple

import numpy as np

from llknn.devices.allocation import aligned, vector
from llknn.devices.arguments import Float64Vector, IntMatrix, IntVector, RealMatrix, Written
from llknn.devices.compiled import Kernel
from llknn.devices.lanes import IS_FLOAT32, real
from llknn.solvers.groups import Candidates, Penalties, Stopping
from llknn.solvers.local_problem import (
    Neighborhood,
    ProblemSettings,
    fill_gram_rows,
    gather_rows,
    make_neighborhood,
    pose_locally,
)
from llknn.solvers.restricted import solve_restricted
from llknn.solvers.sweeps import padded

_ROUGH_GAP = 1e-2
_SCRATCH = 1 << 19  # For the working set's own block.


class Ladder(NamedTuple):
    """The sizes that a neighbourhood goes through."""

    sizes: IntVector
    # A sample stays at a size where its best class leads by this share of the positive vote. With
    # 0 it stays whatever the vote.
    clear_leads: Float64Vector


class Nearest(NamedTuple):
    """Each sample's nearest rows: for each size of the ladder, the first that many."""

    row_numbers: IntMatrix  # Padded with -1.
    labels: IntMatrix
    n_classes: int


class Outcomes(NamedTuple):
    """For each sample. One that is close even at the last size has a `size` of 0, and no code."""

    size: Written[IntVector]
    gap: Written[Float64Vector]
    sweeps: Written[IntVector]
    n_entries: Written[IntVector]
    overlap: Written[Float64Vector]  # As in `overlap`.


class Entries(NamedTuple):
    """The non-zeros of the codes, sample after sample."""

    places: Written[IntVector]  # Among the sample's nearest rows.
    values: Written[Float64Vector]
    residual_drops: Written[Float64Vector]  # As in `residuals`.


def _lead(code: np.ndarray, labels: np.ndarray, votes: np.ndarray) -> float:
    """Of the best class over the next, as a share of the positive vote. `votes` stays zero."""
    for k in range(len(code)):
        votes[labels[k]] += code[k]
    best = second = positive = 0.0
    for k in range(len(code)):
        vote = max(votes[labels[k]], 0.0)
        votes[labels[k]] = 0
        best, second = max(best, vote), max(second, min(best, vote))
        positive += vote
    return (best - second) / positive if positive > 0 else 0.0


def _append_code(
    entries: Entries,
    end: int,
    code: np.ndarray,
    labels: np.ndarray,
    gram: np.ndarray,
    source: tuple[Neighborhood, float],
) -> tuple[int, float]:
    """Write from `end` on, and return the new end and the code's overlap with its sample. That
    and the mean rule's terms are cheap only here, while the Gram matrix is at hand."""
    (places, values, drops), (near, gamma), overlap = entries, source, 0.0
    for k in range(len(code)):
        value, label, explained = code[k], labels[k], real(0)
        if value != 0:
            for j in range(len(code)):
                is_above = (code[j] > value) | ((code[j] == value) & (j < k))
                explained += code[j] * gram[k, j] if is_above & (labels[j] == label) else real(0)
            similarity = np.exp(-gamma / 2 * near.norms[k]) if gamma > 0 else near.products[k]
            places[end], values[end] = k, value
            drops[end] = value * (2 * (similarity - explained) - value * gram[k, k])
            overlap += value * similarity
            end += 1
    return end, overlap


def _carry_over(
    code: np.ndarray,
    linear: np.ndarray,
    gram: np.ndarray,
    source: tuple[Neighborhood, float],
    correlation: np.ndarray,
) -> None:
    """Write `linear - Kv` for the code of a smaller size."""
    is_used = np.empty(len(code), np.uint8)
    for k in range(len(code)):
        correlation[k], is_used[k] = linear[k], code[k] != 0
    fill_gram_rows(source, gram, is_used)
    for k in range(len(code)):
        if is_used[k]:
            for j in range(len(code)):
                correlation[j] -= code[k] * gram[k, j]


def _solve_neighborhoods(
    samples: RealMatrix,
    rows: RealMatrix,
    nearest: Nearest,
    ladder: Ladder,
    settings: ProblemSettings,
    penalties: Penalties,
    stopping: Stopping,
    outcomes: Outcomes,
    entries: Entries,
) -> None:
    most, gamma = nearest.row_numbers.shape[1], settings.gamma
    near = make_neighborhood(most, rows.shape[1])
    source, places, votes = (near, gamma), near.places, np.zeros(nearest.n_classes)
    gram_room, scratch = aligned(most * padded(most), np.empty(0, real)), vector(_SCRATCH, real)
    code, correlation, diagonal = vector(most, real), vector(most, real), vector(most, real)
    end = 0
    for s in range(len(samples)):
        sample, numbers, labels = samples[s], nearest.row_numbers[s], nearest.labels[s]
        n_found = most
        while n_found and numbers[n_found - 1] < 0:
            n_found -= 1
        outcomes.size[s] = outcomes.sweeps[s] = 0
        size, first_entry = outcomes.size[s], end
        for step in range(len(ladder.sizes)):
            n_known, size = size, min(ladder.sizes[step], n_found)
            gather_rows(near, rows, numbers[:size], n_known, sample, gamma)
            problem = pose_locally(near, size, sample, settings)
            gram = gram_room[: size * padded(size)].reshape(size, padded(size))
            for k in range(n_known, size):
                code[k], diagonal[k] = 0, real(1) if gamma > 0 else near.norms[k]
            _carry_over(code[:size], problem.linear, gram, source, correlation)

            # Roughly first, and to `tol` if the sample stays. One call, since it is inlined.
            stays, last_gap = ladder.clear_leads[step] <= 0, np.inf
            while True:
                tol = stopping.tol if stays else max(stopping.tol, _ROUGH_GAP)
                outcome = solve_restricted(
                    Candidates(gram, places[:size], diagonal, source),
                    problem,
                    penalties,
                    Stopping(tol, stopping.max_sweeps - outcomes.sweeps[s], 0.0),
                    code[:size],
                    correlation[:size],
                    scratch,
                )
                outcomes.sweeps[s] += outcome.sweeps
                if stays:
                    # In float64 there is no better precision to turn to, so a stall is retried.
                    if IS_FLOAT32 or not tol < outcome.gap < last_gap / 2:
                        break
                    last_gap = outcome.gap
                elif _lead(code[:size], labels, votes) >= ladder.clear_leads[step]:
                    stays = True
                else:
                    break
            if stays:
                end, overlap = _append_code(entries, end, code[:size], labels, gram, source)
                outcomes.size[s], outcomes.gap[s], outcomes.overlap[s] = size, outcome.gap, overlap
                break
        outcomes.n_entries[s] = end - first_entry


# Each row that a round tries costs a row of the Gram matrix, so rounds try few.
solve_neighborhoods = Kernel(
    _solve_neighborhoods, BY_GRAM=True, supply_gram_rows=fill_gram_rows, NEW_ROWS=11, NEW_SHARE=0.2
)
