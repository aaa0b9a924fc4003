"""Finding wrong training labels, by coding each training row with the others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from llknn.model import Model
from llknn.parallel import Map, batches
from llknn.rules import leading_classes
from llknn.solvers.engine import batch_rows

_EVIDENCE = 3
_BATCHES_A_TASK = 2


@dataclass(frozen=True)
class Audit:
    """One entry a training row in each array, most suspect first."""

    id: np.ndarray
    label: np.ndarray  # As given.
    suggested: np.ndarray  # The other class that the row's code supports most, or its own if none.
    suspicion: (
        np.ndarray
    )  # The suggested class's vote less the given one's. Above 0, they disagree.
    evidence: list[list]  # Ids of the suggested class's rows with the largest coefficients.
    gap: np.ndarray
    conflicts: list[list]  # Ids of each set of identical rows whose labels differ.


def audit(
    model: Model, classes: np.ndarray, ids: np.ndarray, load: Callable[[], Model], spread: Map
) -> Audit:
    """Audit `model`. `load` gives that model wherever `spread` runs a task."""
    rows = np.arange(len(model.rows))
    blocks = batches(rows, _BATCHES_A_TASK * batch_rows(len(rows)))
    parts = list(spread(partial(_audit_block, load), [(b[0], b[-1] + 1) for b in blocks]))
    suggested, suspicion, evidence, gap = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-suspicion, kind="stable")
    return Audit(
        ids[order],
        classes[model.labels[order]],
        classes[suggested[order]],
        suspicion[order],
        [ids[found[found >= 0]].tolist() for found in evidence[order]],
        gap[order],
        [ids[rows].tolist() for rows in conflicting_duplicates(model.digests, model.labels)],
    )


def conflicting_duplicates(digests: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(digests, kind="stable")
    starts = np.flatnonzero(np.r_[True, np.diff(digests[order]) != 0])
    ends = np.r_[starts[1:], len(order)]
    differ = np.minimum.reduceat(labels[order], starts) < np.maximum.reduceat(labels[order], starts)
    found = [order[start:end] for start, end in zip(starts[differ], ends[differ], strict=True)]
    return sorted(found, key=lambda rows: rows[0])


def _audit_block(load: Callable[[], Model], bounds: tuple[int, int]) -> tuple[np.ndarray, ...]:
    model, rows = load(), np.arange(*bounds)
    head, own = model.heads[0], model.labels[rows]
    solved = model.solve(head.settings, head.plan, model.rows[rows], forbidden=rows)
    votes, local = solved.scores("vote", head.settings.top_k), np.arange(len(rows))
    leaders, values = leading_classes(votes, 2)
    place = (leaders[:, 0] == own).astype(int)
    suggested = np.where(leaders[local, place] >= 0, leaders[local, place], own)
    suspicion = values[local, place] - np.asarray(votes[local, own]).ravel()

    ranked, evidence = solved.ranked, np.full((len(rows), _EVIDENCE), -1)
    backs = (ranked.label == suggested[ranked.sample]) & (ranked.value > 0) & ranked.kept(_EVIDENCE)
    evidence[ranked.sample[backs], ranked.rank[backs]] = ranked.row[backs]
    return suggested, suspicion, evidence, solved.encoding.gap
