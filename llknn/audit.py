"""Finding wrong training labels, by coding each training row without its family."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from llknn.defaults import ALPHA, BETA
from llknn.devices import CUDA_BATCH_ROWS
from llknn.errors import InputError
from llknn.held_out import Families, HeldOut, hold_out
from llknn.model import Model
from llknn.neighborhoods import AVERAGING_ALPHA
from llknn.parallel import Map, batches
from llknn.rules import Scores, leading_classes
from llknn.settings import ALL
from llknn.training_rows import TrainingRows

_EVIDENCE = 3  # Rows that are named for each suggestion.
VOTERS = 128
# A voter loses weight once another class has this many times the vote for its own label.
_FIRM_RATIO = 3
# This share of the vote stands for doubt, so that a row with few trusted voters is not sure.
_DOUBT = 0.05
# Rows are flagged above this suspicion, once their classes' overlap is allowed for. The rule was
# chosen by how well it found flipped labels in CLINC150, Caltech-101 and the digits.
_FLAGGED_ABOVE = 0.5
# A row is judged if its class has this many rows outside its family. The second number holds
# where the class is also this many times smaller than the typical row's, which crowds it out.
_FEWEST_CLASSMATES, _FEWEST_IF_CROWDED, _CROWDING = 2, 5, 4
_TASK_ROWS = {"cpu": 512, "cuda": CUDA_BATCH_ROWS}
# Families are held out in batches of about this many rows. Each batch needs a model of its own.
_FAMILY_TASK_ROWS, _FEWEST_FAMILY_TASKS, _MOST_FAMILY_TASKS = 4096, 10, 50
_FEWEST_TASKS = 16


@dataclass(frozen=True)
class Audit:
    """One entry a training row in each array, most suspect first."""

    id: np.ndarray
    label: np.ndarray  # As given.
    suggested: np.ndarray  # The other class that the row's code supports most, or its own if none.
    suspicion: np.ndarray  # From -1 to 1. Above 0, another class outvotes the given one.
    evidence: list[list]  # Ids of the suggested class's rows with the largest coefficients.
    gap: np.ndarray
    conflicts: list[list]  # Ids of each set of identical rows whose labels differ.
    flagged: np.ndarray  # Likely enough to be wrong to remove it, or to take the suggestion.
    # Its class has too few other rows to speak for it. It has no suspicion and no suggestion.
    too_rare: np.ndarray


def audit(
    model: Model,
    classes: np.ndarray,
    ids: np.ndarray,
    load: Callable[[], Model],
    spread: Map,
    device: str,
) -> Audit:
    """Audit `model`. `load` gives that model wherever `spread` runs a task."""
    if model.points[0].settings.reduce == "mfa" and model.audit_space is None:
        raise InputError(
            "this model's MFA was fitted to its labels and would hide wrong ones; make it "
            "again with `fit`, which keeps the rows from before MFA too"
        )
    families = model.families()
    tasks = _plan_tasks(model, families, device)
    parts = list(spread(partial(_find_voters, load, device), tasks))
    in_order = np.argsort(np.concatenate([task.judged for task in tasks]))
    voters, shares, gap = (np.concatenate(part)[in_order] for part in zip(*parts, strict=True))
    # Wrong labels also cast wrong votes. So count twice, muting voters that the first count
    # firmly contradicts.
    own, _, rival = _vote(voters, shares, model.labels)
    trust = np.minimum(1, _FIRM_RATIO * own / np.maximum(rival, 1e-9))
    shares *= trust[voters]
    own, rival_class, rival = _vote(voters, shares, model.labels)
    suspicion = _suspicion(own, rival)
    # Between classes that overlap, losing the vote is no proof of a wrong label.
    excuse = _usual_confusion(voters, shares, model.labels, rival_class, rival)
    is_flagged = _suspicion(own + excuse, rival) > _FLAGGED_ABOVE
    # The flattened shares tell best that a label is wrong, and the code's own which is right.
    _, suggested, _ = _vote(voters, shares**2, model.labels)
    too_rare = _has_too_few_classmates(model.labels, families)
    suspicion[too_rare], suggested[too_rare] = 0, model.labels[too_rare]
    is_evidence = (model.labels[voters] == suggested[:, None]) & ~too_rare[:, None]
    evidence = np.where(is_evidence, voters, -1)
    order = np.argsort(-suspicion, kind="stable")
    return Audit(
        ids[order],
        classes[model.labels[order]],
        classes[suggested[order]],
        suspicion[order],
        [ids[found[found >= 0][:_EVIDENCE]].tolist() for found in evidence[order]],
        gap[order],
        [ids[rows].tolist() for rows in conflicting_duplicates(model.digests, model.labels)],
        flagged=(is_flagged & ~too_rare)[order],
        too_rare=too_rare[order],
    )


def _suspicion(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    return (rival - own) / (rival + own + _DOUBT)


def _usual_confusion(
    voters: np.ndarray,
    shares: np.ndarray,
    labels: np.ndarray,
    rival_class: np.ndarray,
    rival: np.ndarray,
) -> np.ndarray:
    """The share of the vote that the other rows of a row's class give to its `rival_class`, or
    that this gives to the row's class, whichever is larger."""
    labels = labels.copy()  # SciPy cannot index by a read-only array, as a loaded model has.
    votes = Scores(
        (shares.ravel(), (labels.repeat(voters.shape[1]), labels[voters].ravel())),
        (labels.max() + 1,) * 2,
    )
    totals = np.asarray(votes.sum(axis=1)).ravel()
    given, received = (
        np.asarray(votes[pair]).ravel() for pair in ((labels, rival_class), (rival_class, labels))
    )
    by_classmates = (given - rival) / np.maximum(totals[labels] - shares.sum(axis=1), _DOUBT)
    return np.maximum(by_classmates, received / np.maximum(totals[rival_class], _DOUBT))


def _has_too_few_classmates(labels: np.ndarray, families: Families) -> np.ndarray:
    """Rows of a row's own family are held out with it, and so do not count."""
    class_sizes = np.bincount(labels)[labels]
    is_crowded = _CROWDING * class_sizes < np.median(class_sizes)
    fewest = np.where(is_crowded, _FEWEST_IF_CROWDED, _FEWEST_CLASSMATES)
    return families.count_classmates(labels) < fewest


def _plan_tasks(model: Model, families: Families, device: str) -> list[HeldOut]:
    if families.count < 2:
        raise InputError("the training rows are all of one group, so no others can judge them")
    # A search through a cache leaves a forbidden row's family out by itself.
    is_lone = families.is_alone | (not isinstance(model.rows, TrainingRows))
    lone, related = np.flatnonzero(is_lone), np.flatnonzero(~is_lone)
    rows_a_task = _TASK_ROWS[device]
    if model.has_only_neighborhoods:
        rows_a_task = int(np.clip(len(lone) / _FEWEST_TASKS, _TASK_ROWS["cpu"], model.batch_rows))
    tasks = [HeldOut(part, withheld=None) for part in batches(lone, rows_a_task)]
    if len(related):
        n_rows, seed = len(model.rows), model.points[0].settings.seed
        sizes = n_rows / _MOST_FAMILY_TASKS, n_rows / _FEWEST_FAMILY_TASKS
        n_tasks = math.ceil(len(related) / np.clip(_FAMILY_TASK_ROWS, *sizes))
        tasks += hold_out(model.labels, families, n_tasks, seed, among=related)
    return tasks


def conflicting_duplicates(digests: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(digests, kind="stable")
    starts = np.flatnonzero(np.r_[True, np.diff(digests[order]) != 0])
    ends = np.r_[starts[1:], len(order)]
    differ = np.minimum.reduceat(labels[order], starts) < np.maximum.reduceat(labels[order], starts)
    found = [order[start:end] for start, end in zip(starts[differ], ends[differ], strict=True)]
    return sorted(found, key=lambda rows: rows[0])


def _vote(
    voters: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's vote for its own label, its best other class (or its own), and that one's vote."""
    rows = np.arange(len(labels))
    cells = (rows.repeat(voters.shape[1]), labels[voters].ravel())
    leaders, values = leading_classes(Scores((weights.ravel(), cells)), 2)
    place = (leaders[:, 0] == labels).astype(int)
    rival = np.where(leaders[rows, place] >= 0, leaders[rows, place], labels)
    own = np.sum(weights, axis=1, where=labels[voters] == labels[:, None])
    return own, rival, values[rows, place]


def _find_voters(load: Callable[[], Model], device: str, task: HeldOut) -> tuple[np.ndarray, ...]:
    """For some rows: the rows with the largest positive coefficients, their shares, and the gap."""
    model = load().for_audit().on(device)
    point, samples = model.points[0], model.rows.gather(task.judged)
    settings, plan = point.settings, point.plan
    if settings.alpha >= AVERAGING_ALPHA:  # Such a code would spread the vote over all classes.
        settings = replace(settings, alpha=ALPHA, beta=BETA)
    # A plan for all rows suits one `alpha` only.
    own_plan = plan if settings == point.settings or settings.neighbors != ALL else None
    solved = model.without(task).solve(settings, own_plan, samples, forbidden=task.forbidden)
    voters, weights = leading_classes(solved.encoding.codes, VOTERS)
    voters[solved.by_nearest_row, 0] = solved.encoding.nearest[solved.by_nearest_row]
    weights[solved.by_nearest_row, 0] = 1
    if task.withheld is not None:
        voters = np.where(voters >= 0, task.kept(len(model.rows))[voters], -1)
    weights = np.sqrt(weights)  # So that no single neighbour, which may be wrong too, decides.
    shares = weights / weights.sum(axis=1, keepdims=True)
    return voters.astype(np.int32), shares.astype(np.float32), solved.encoding.gap
