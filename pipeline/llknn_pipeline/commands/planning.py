"""Planning an evaluation: its splits, and which points share a fit."""

from dataclasses import dataclass, replace

import numpy as np

from llknn.defaults import planned
from llknn.neighborhoods import cpu_only_note
from llknn.settings import AskedSettings, preprocessing_key
from llknn.splits import Split
from llknn_pipeline.commands.workspace import Workspace
from llknn_pipeline.evaluation import Evaluation
from llknn_pipeline.protocol import DEFAULT_FOLDS, Protocol
from llknn_pipeline.results import RunFacts
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.execute import choose_block_rows
from llknn_pipeline.stages.split_features import needs_own_codebook
from llknn_pipeline.stages.splitting import make_splits, shared_groups_note
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import Locations, PointDescription, RunManifest, Unit
from llknn_pipeline.stores.request import Request
from llknn_pipeline.stores.run import Run


@dataclass(frozen=True)
class _Division:
    """The splits of one protocol and seed, which the points that have those share."""

    numbers: range  # Among the run's splits.
    words: str


@dataclass(frozen=True)
class _PointOnSplit:
    point: int
    split: int
    settings: AskedSettings


def plan_evaluation(
    job: Evaluation,
    request: Request,
    space: Workspace[RunManifest],
    run: Run,
    data: Dataset,
    test: Dataset | None,
) -> RunFacts:
    """Split, check the cluster, and write the plan."""
    job, left_out_notes = _without_impossible_sizes(job, data)
    splits, divisions = _divide(job, data, test)
    tested, labels = test or data, data.labels()
    sizes = [[len(splits[number][0]) for number in division.numbers] for division in divisions]
    _check_cluster(job, space, [data.location, tested.location], data, sizes)

    manifest, test_source = space.manifest, job.options.test
    manifest.sources = Locations(
        train=absolute(job.data), test=test_source and absolute(test_source)
    )
    manifest.inputs = Locations(
        train=space.refer_to(data.location), test=space.refer_to(tested.location)
    )
    manifest.command, manifest.export_pending = job.command, job.options.export is not None
    manifest.points = [
        PointDescription(varies=point.varies, paper=point.paper, protocol=division.words)
        for point, division in zip(job.points, divisions, strict=True)
    ]
    space.begin(request)

    pairs = [
        _PointOnSplit(number, split, point.settings)
        for number, (point, division) in enumerate(zip(job.points, divisions, strict=True))
        for split in division.numbers
    ]
    # Here and not in each fit, since a run may go on on another device.
    for at, pair in enumerate(pairs):
        train = splits[pair.split][0]
        n_classes = len(np.unique(labels[train]))
        settings = planned(pair.settings, len(train), n_classes, space.first_device)
        pairs[at] = replace(pair, settings=settings)

    trained_rows = np.unique(np.concatenate([train for train, _ in splits]))
    units = _units(job, pairs, splits, memory.columns_of(data.form), space.first_device)
    own_codebooks = [test is None and needs_own_codebook(data, split) for split in splits]
    run.write_plan(
        [data.classes[index] for index in np.unique(labels[trained_rows])],
        tested,
        [{"train": train, "test": test_rows} for train, test_rows in splits],
        [unit.with_own_data() if own_codebooks[unit.split] else unit for unit in units],
    )
    test_notes = [f"test data: {note}" for note in test.notes] if test else []
    notes = data.notes + test_notes + left_out_notes + shared_groups_note(data, test, splits)
    if any(own_codebooks):
        notes.append("codebooks: learnt for each split, from its training images alone")
    numbers = [
        pair.settings.neighbors for pair in pairs if isinstance(pair.settings.neighbors, int)
    ]
    if numbers and (note := cpu_only_note(space.device, numbers[0])):
        notes.append(note)
    return {"title": job.title, "notes": notes}


def _without_impossible_sizes(job: Evaluation, data: Dataset) -> tuple[Evaluation, list[str]]:
    """A sweep over training sizes runs on smaller data too, as far as its classes allow."""
    counts = np.bincount(data.labels())
    most = min(counts.min(), counts.max() - 1)
    sizes = [point.protocol.train_per_class or 0 for point in job.points]
    if min(sizes) > most or max(sizes) <= most:
        return job, []
    points = [point for point, size in zip(job.points, sizes, strict=True) if size <= most]
    left_out = ", ".join(str(size) for size in sorted(set(sizes)) if size > most)
    note = f"LEFT OUT: train_per_class {left_out}, as the smallest class has {counts.min()} rows"
    return replace(job, points=points), [note]


def _divide(
    job: Evaluation, data: Dataset, test: Dataset | None
) -> tuple[list[Split], list[_Division]]:
    """The run's splits, and each point's division."""
    splits: list[Split] = []
    divisions: dict[tuple[Protocol, int], _Division] = {}
    keys = [(point.protocol, point.settings.seed) for point in job.points]
    for protocol, seed in dict.fromkeys(keys):
        made, words = make_splits(protocol, seed, data, test)
        divisions[protocol, seed] = _Division(range(len(splits), len(splits) + len(made)), words)
        splits += made
    return splits, [divisions[key] for key in keys]


def _units(
    job: Evaluation,
    pairs: list[_PointOnSplit],
    splits: list[Split],
    columns: memory.Columns,
    device: str,
) -> list[Unit]:
    """One for each split and preprocessing."""
    sharing: dict[tuple[int, tuple], list[_PointOnSplit]] = {}
    for pair in pairs:
        sharing.setdefault((pair.split, preprocessing_key(pair.settings)), []).append(pair)
    units, rows_in_run = [], sum(len(splits[split][1]) for split, _ in sharing)
    for number, ((split, _), own) in enumerate(sharing.items()):
        n_train, n_test = map(len, splits[split])
        dimensions = memory.Shape.before_fit(n_train, columns, own[0].settings).dimensions
        settings = [pair.settings for pair in own]
        usual_block_rows = choose_block_rows(n_train, dimensions, settings, rows_in_run, device)
        units.append(
            Unit(
                number=number,
                split=split,
                points=[pair.point for pair in own],
                settings=settings,
                model=f"models/{number}",
                n_train=n_train,
                n_test=n_test,
                block_rows=min(job.options.block_rows or usual_block_rows, n_test),
                is_partitioned=memory.is_partitioned(n_train, columns, settings),
            )
        )
    return units


def least_evaluation_bytes(job: Evaluation, n_rows: int, columns: int) -> tuple[int, str]:
    """What the evaluation needs at the least, if its data has this many rows."""

    def fewest_training_rows(protocol: Protocol) -> int:
        if job.options.test is not None:
            return n_rows
        if protocol.train_per_class:
            return min(n_rows, 2 * protocol.train_per_class)
        if protocol.test_last:
            return max(1, n_rows - protocol.test_last)
        n_folds = protocol.folds or protocol.group_folds or DEFAULT_FOLDS
        return n_rows - n_rows // n_folds

    fits = {
        (fewest_training_rows(p.protocol), preprocessing_key(p.settings)): p for p in job.points
    }
    return max(
        memory.least_fit_bytes(size, columns, point.settings, job.options.device)
        for (size, _), point in fits.items()
    )


def _check_cluster(
    job: Evaluation, space: Workspace, inputs: list[str], data: Dataset, sizes: list[list[int]]
) -> None:
    """`sizes` holds, for each point, the training rows of each of its splits."""
    fits: dict[tuple, list[AskedSettings]] = {}
    for point, own in zip(job.points, sizes, strict=True):
        settings = planned(point.settings, max(own), len(data.classes), space.first_device)
        fits.setdefault((max(own), preprocessing_key(settings)), []).append(settings)
    columns, models, tasks, advice = memory.columns_of(data.form), [0], [], ""
    for (n_rows, _), points in fits.items():
        shape = memory.Shape.before_fit(n_rows, columns, points[0])
        advice = advice or memory.advice(points, n_rows, columns)
        if memory.is_partitioned(n_rows, columns, points):
            # Only its fit counts. Its blocks get a cache that is sized for the workers.
            tasks.append(memory.partitioned_fit_bytes(shape, points[0]))
            continue
        shape = memory.raced_shape(shape, points[0], tune=job.options.tune)
        models.append(memory.model_bytes(shape, points))
        tasks.append(memory.solve_bytes(shape, points, job.options.block_rows))
        tasks.append(memory.fit_bytes(shape, points))
    # With several fits, each thread may be on a model of its own, beside two that are kept.
    is_shared = len(fits) == 1 and max(map(len, sizes)) == 1
    shared, own_model = (max(models), 0) if is_shared else (2 * max(models), max(models))
    baselines = [
        memory.baseline_bytes(name, max(map(max, sizes)), columns, len(data.classes))
        for name in job.options.compare
    ]
    space.check_cluster(inputs, shared, max([max(tasks) + own_model, *baselines]), advice)
