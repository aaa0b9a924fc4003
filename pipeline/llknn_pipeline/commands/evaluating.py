"""`evaluate`: fit and test on every split and every point of a sweep, in one run."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn.settings import Settings, fixed_for_tuning
from llknn.splits import Split
from llknn_cluster import ClusterOptions
from llknn_pipeline.commands.inspecting import REPORT, write_report
from llknn_pipeline.commands.workspace import Workspace, identify, workspace
from llknn_pipeline.protocol import Protocol
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.request import (
    Location,
    Point,
    Progress,
    checked_baselines,
    checked_block_rows,
    repeating_command,
    sort_options,
)
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.execute import choose_block_rows
from llknn_pipeline.stages.finishing import finish, is_whole
from llknn_pipeline.stages.splitting import make_splits
from llknn_pipeline.stages.tuning import tuned_settings
from llknn_pipeline.stores.dataset import Dataset, match_classes
from llknn_pipeline.stores.form import column_order
from llknn_pipeline.stores.location import absolute, exists
from llknn_pipeline.stores.run import KIND, Run, Unit
from llknn_pipeline.stores.store import read_manifest


@dataclass(frozen=True)
class Evaluation:
    """An evaluation as the function, the command and a job file all describe it."""

    data: Location
    points: Sequence[Point]
    read: ReadOptions
    cluster: ClusterOptions
    test: Location | None = None
    test_features: str | None = None
    test_labels: Location | None = None
    out: Location | None = None
    export: Location | None = None
    tune: bool = False
    compare: str | Iterable[str] = ()
    block_rows: int | None = None
    title: str | None = None
    command: str | None = None


def evaluate(
    data: Location,
    *,
    test: Location | None = None,
    test_features: str | None = None,
    test_labels: Location | None = None,
    out: Location | None = None,
    export: Location | None = None,
    tune: bool = False,
    compare: str | Iterable[str] = (),
    block_rows: int | None = None,
    on_progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Evaluate on `data`, and return the metrics.

    `options` are settings, the protocol, and how to read and where to run, by their Python
    names. `cluster` may be a `distributed.Client`.
    """
    read, cluster, values = sort_options(options, Settings, Protocol)
    command = repeating_command(
        "evaluate", [data], test=test, test_features=test_features, test_labels=test_labels,
        tune=tune, compare=compare, block_rows=block_rows, **options,
    )  # fmt: skip
    job = Evaluation(
        data, [Point.of(values)], read, cluster, test, test_features, test_labels,
        out, export, tune, compare, block_rows, command=command,
    )  # fmt: skip
    return run_evaluation(job, on_progress)


def run_evaluation(job: Evaluation, on_progress: Progress | None) -> dict[str, Any]:
    began = time.perf_counter()
    request = _request(job)
    export = None
    if job.export is not None:
        from llknn_pipeline.stages.export import FORMATS, checked_file

        inputs = [
            job.data,
            job.test,
            job.test_labels,
            job.read.labels,
            job.read.ids,
            job.read.groups,
        ]
        export = checked_file(job.export, FORMATS, inputs)
    with workspace(job.out, KIND, job.cluster, on_progress) as space:
        space.require_same(request)
        data = space.read(job.data, "data", job.read, labelled=True)
        test = None
        if job.test is not None:
            test = space.read(job.test, "test", _test_options(job), labelled=True, like=data.form)
            column_order(test.form, data.form, os.fspath(job.test))
            if match_classes(test.classes, data.classes).max() < 0:
                raise InputError(
                    f"{job.test} shares no label with the training data: it has such as "
                    f"{test.classes[0]!r}, and the training data such as {data.classes[0]!r}"
                )
        request |= {"train": identify(data), "test": identify(test or data)}
        space.require_same(request)
        run = Run(space.store)
        was_whole = is_whole(run)
        if not was_whole:
            seconds = {"import": time.perf_counter() - began}
            job, left_out = _without_impossible_sizes(job, data)
            tuned = _plan(job, request, space, run, data, test)
            seconds |= {"tune": sum(each["seconds"] for each in tuned)} if tuned else {}
            notes = [*data.notes, *(f"test data: {note}" for note in (test.notes if test else []))]
            facts = {
                "title": job.title,
                "notes": notes + left_out,
                "tuned": tuned,
                "seconds": seconds,
            }
            finish(run, space.runner, space.on_progress, began, **facts)
        result = run.metrics()
        if export:
            from llknn_pipeline.stages.export import result_tables, write_table

            write_table(export, result_tables(run))
            result["export"] = export
        if job.out is not None:
            result |= {"run": run.location, "report": f"{run.location}/{REPORT}"}
            if not (was_whole and exists(result["report"])):
                write_report(run.location)
        return result


def _request(job: Evaluation) -> dict[str, Any]:
    if job.test is None and (job.test_features or job.test_labels):
        raise InputError("test_features and test_labels need test data")
    if job.test is not None and (chosen := [n for p in job.points for n in p.protocol.chosen]):
        raise InputError(f"choose one protocol, not test data and {chosen[0]}")
    return {
        "task": "evaluate",
        "points": [
            point.settings.as_dict()
            | point.protocol.as_dict()
            | {"fixed": sorted(fixed_for_tuning(point.given)) if job.tune else None}
            for point in job.points
        ],
        "tune": bool(job.tune),
        "compare": checked_baselines(job.compare),
        "block_rows": checked_block_rows(job.block_rows),
        "keep_codes": False,
    }


def _test_options(job: Evaluation) -> ReadOptions:
    """The training data's options, less those that describe its rows alone."""
    cleared: dict[str, Any] = dict.fromkeys([*second_files.find(job.read), "groups", "split"])
    is_store = job.test is not None and read_manifest(absolute(job.test)) is not None
    options = ReadOptions() if is_store else replace(job.read, **cleared)
    labels = os.fspath(job.test_labels) if job.test_labels else options.labels
    return replace(options, features=job.test_features or options.features, labels=labels)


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


def _plan(
    job: Evaluation,
    request: dict[str, Any],
    space: Workspace,
    run: Run,
    data: Dataset,
    test: Dataset | None,
) -> list[dict[str, Any]]:
    """Split, check the cluster, tune, and write the plan. Returns what tuning chose."""
    splits: list[Split] = []
    divisions: dict[tuple, tuple[range, str]] = {}
    of_point = []
    for point in job.points:
        key = (*point.protocol.as_dict().values(), point.settings.seed)
        if key not in divisions:
            made, words = make_splits(point.protocol, point.settings.seed, data, test)
            divisions[key] = range(len(splits), len(splits) + len(made)), words
            splits += made
        of_point.append(divisions[key])
    inputs = {"train": data.location, "test": (test or data).location}
    _check_cluster(job, space, list(inputs.values()), data, [len(train) for train, _ in splits])
    space.begin(
        request,
        inputs={role: space.refer_to(location) for role, location in inputs.items()},
        sources={"train": absolute(job.data), "test": job.test and absolute(job.test)},
        command=job.command,
        points=[
            {"varies": point.varies, "paper": point.paper, "protocol": words}
            for point, (_, words) in zip(job.points, of_point, strict=True)
        ],
    )

    tuned: list[dict[str, Any]] = []
    fits: dict[tuple[int, tuple], dict[int, dict[str, Any]]] = {}
    pairs = [(number, split) for number, (made, _) in enumerate(of_point) for split in made]
    for number, split in pairs:
        variant = job.points[number].given
        if job.tune:
            space.on_progress("tune", len(tuned), len(pairs))
            marker = f"tune-{number}-{split}"
            tuned.append(
                tuned_settings(space.store, marker, data, splits[split][0], variant, space.runner)
            )
            variant = variant | tuned[-1]["chosen"]
            space.on_progress("tune", len(tuned), len(pairs))
        fits.setdefault((split, Settings.of(variant).key("preprocessing")), {})[number] = variant

    units, rows_in_run = [], sum(len(splits[split][1]) for split, _ in fits)
    for number, ((split, _), variants) in enumerate(fits.items()):
        n_train, n_test = map(len, splits[split])
        shape = memory.Shape.before_fit(
            n_train, data.form.width, Settings.of(next(iter(variants.values())))
        )
        block_rows = job.block_rows or choose_block_rows(n_train, shape.dimensions, rows_in_run)
        units.append(
            Unit(number, split, list(variants), list(variants.values()), f"models/{number}",
                 n_train, n_test, min(block_rows, n_test))
        )  # fmt: skip
    trained = np.unique(data.labels()[np.unique(np.concatenate([train for train, _ in splits]))])
    rows = [{"train": train, "test": tested} for train, tested in splits]
    run.write_plan([data.classes[index] for index in trained], test or data, rows, units)
    return tuned


def _check_cluster(
    job: Evaluation, space: Workspace, inputs: list[str], data: Dataset, sizes: list[int]
) -> None:
    models, tasks = [], []
    for point in job.points:
        shape = memory.Shape.before_fit(max(sizes), data.form.width, point.settings)
        models.append(memory.model_bytes(shape, point.settings))
        solving = memory.solve_bytes(shape, point.settings, job.block_rows or 4096)
        tasks.append(max(solving, memory.fit_bytes(shape, point.settings)))
    # With several fits, each thread may be on a model of its own, beside two that are kept.
    is_shared = len(sizes) == len(job.points) == 1
    shared, own = (max(models), 0) if is_shared else (2 * max(models), max(models))
    raw = 12 * max(sizes) * data.form.width if job.compare else 0
    tuning = memory.tuning_bytes(max(sizes), data.form.width) if job.tune else 0
    space.check_cluster(inputs, shared, max(max(tasks) + own, raw, tuning))
