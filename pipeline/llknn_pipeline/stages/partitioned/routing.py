"""Labelling test rows with a model that no worker holds whole.

Each block's rows are preprocessed and cut up by their nearest cell. A bucket's task codes the rows
of some neighbouring cells, and cuts its answers up by block again. The block tasks then go on as
if they had predicted those themselves.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from llknn.search.probing import CellFinder
from llknn_cluster import Runner
from llknn_pipeline.arguments import Progress
from llknn_pipeline.stages.answers import Routed, answer, read_samples
from llknn_pipeline.stages.memory import BUCKET_BYTES
from llknn_pipeline.stores.manifests import Unit
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.parts import Cache
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.shuffle import Piece, Shuffle, Written, in_groups, plan_buckets
from llknn_pipeline.stores.store import Store

_CELL_GROUPS = 128
# Each bucket starts with an empty cache, so they are few.
_FEWEST_BUCKETS, _FEWEST_BUCKET_ROWS = 8, 4096


class _Sent(NamedTuple):
    samples: np.ndarray
    digests: np.ndarray
    positions: np.ndarray  # Among the unit's test rows.
    nearest: np.ndarray  # Cell.


@dataclass(frozen=True)
class _Routing:
    shuffle: Shuffle
    identity: str
    unit: Unit
    model: tuple[str, str]  # Its location and digest.
    cache: Cache

    def open(self) -> tuple[Run, ModelStore]:
        run = Run.for_task(self.shuffle.location, self.identity)
        return run, ModelStore.open_unchanged(*self.model)


def route(
    run: Run, unit: Unit, stored: ModelStore, cache: Cache, runner: Runner, on_progress: Progress
) -> list[Routed]:
    """For each of the unit's blocks, where its answers are."""
    shuffle = Shuffle(run.location, run.owner_of(unit, stored.digest))
    job = _Routing(shuffle, run.identity, unit, (stored.location, stored.digest), cache)
    began, blocks = time.perf_counter(), range(unit.n_blocks)
    sent = runner.map(partial(_send_block, job), blocks, on_progress=partial(on_progress, "assign"))
    wanted = max(unit.n_test // _FEWEST_BUCKETS, _FEWEST_BUCKET_ROWS)
    buckets = enumerate(plan_buckets(sent, min(wanted, BUCKET_BYTES // (4 * stored.width))))
    answered = runner.map(partial(_answer, job), buckets, on_progress=partial(on_progress, "solve"))
    by_block = zip(*(each.pieces for each in answered), strict=True)
    seconds = (time.perf_counter() - began) / unit.n_blocks
    return [Routed(shuffle, [piece for piece in own if piece.n_rows], seconds) for own in by_block]


def _send_block(job: _Routing, block: int) -> Written:
    def work(_: Store) -> Iterator[_Sent]:
        run, stored = job.open()
        preprocess, positions = stored.preprocessor.transform_alike, job.unit.block(block)
        row_numbers = run.row_numbers(job.unit.split, "test", positions)
        dataset = run.open_features(job.unit, "test")
        samples, digests = read_samples(dataset, stored.form, row_numbers, preprocess)
        centres = stored.parts.layout.centres
        nearest = CellFinder(centres).nearest(samples, 1)[:, 0]
        for own in in_groups(nearest, len(centres), _CELL_GROUPS):
            yield _Sent(samples[own], digests[own], positions.start + own, nearest[own])

    return job.shuffle.once(f"block-{job.unit.number}-{block}", work)


def _answer(job: _Routing, bucket: tuple[int, list[Piece]]) -> Written:
    (number, pieces), unit = bucket, job.unit

    def work(_: Store) -> Iterator[dict[str, np.ndarray]]:
        run, stored = job.open()
        model, sent = stored.load(job.cache), job.shuffle.read_joined(pieces, _Sent)
        by_cell = np.argsort(sent.nearest, kind="stable")
        sent = _Sent(*(values[by_cell] for values in sent))
        answers = answer(model, sent.samples, sent.digests, run.request)
        for own in in_groups(sent.positions // unit.block_rows, unit.n_blocks, unit.n_blocks):
            yield answers.take(own).as_arrays(sent.positions[own])

    return job.shuffle.once(f"bucket-{unit.number}-{number}", work)
