"""`evaluate`: fit and test on every split and every point of a sweep, in one run."""

import os
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from llknn.errors import InputError
from llknn.settings import Settings, fixed_for_tuning
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.commands.destinations import checked_file
from llknn_pipeline.commands.inspecting import REPORT, write_report
from llknn_pipeline.commands.planning import (
    Evaluation,
    least_evaluation_bytes,
    plan_evaluation,
    without_impossible_sizes,
)
from llknn_pipeline.commands.workspace import workspace
from llknn_pipeline.form import column_order
from llknn_pipeline.protocol import Protocol
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import Source
from llknn_pipeline.request import (
    Location,
    Point,
    Progress,
    checked_baselines,
    checked_block_rows,
    repeating_command,
    sort_options,
)
from llknn_pipeline.stages.finishing import finish, is_whole
from llknn_pipeline.stages.ignored_options import ignored_options
from llknn_pipeline.storage import files
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.run import KIND, Run
from llknn_pipeline.stores.store import read_manifest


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
    device: str = "cpu",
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
        out, export, tune, compare, block_rows, device, command=command,
    )  # fmt: skip
    return run_evaluation(job, on_progress)


def run_evaluation(job: Evaluation, on_progress: Progress | None) -> dict[str, Any]:
    began = time.perf_counter()
    request = _request(job)
    export = None
    if job.export is not None:
        from llknn_pipeline.stages.export import FORMATS

        inputs = [job.data, job.test, *second_files.find(job.read).values()]
        inputs.append(job.test_labels and second_files.file_named_by(os.fspath(job.test_labels)))
        export = checked_file(job.export, FORMATS, inputs)
    with workspace(job.out, KIND, job.cluster, on_progress, job.device) as space:
        space.require_same(request)
        for_training, for_test = _options_for_each(job)
        least_bytes = partial(least_evaluation_bytes, job)
        data = space.read(job.data, "data", for_training, labelled=True, least_bytes=least_bytes)
        test = None
        if job.test is not None:
            test = space.read(job.test, "test", for_test, labelled=True, like=data.form)
            column_order(test.form, data.form, os.fspath(job.test))
            if match_classes(test.classes, data.classes).max() < 0:
                raise InputError(
                    f"{job.test} shares no label with the training data: it has such as "
                    f"{test.classes[0]!r}, and the training data such as {data.classes[0]!r}"
                )
        request |= {"train": data.identity(), "test": (test or data).identity()}
        space.require_same(request)
        run = Run(space.store)
        was_whole = is_whole(run)
        if not was_whole:
            seconds = {"import": time.perf_counter() - began}
            job, left_out = without_impossible_sizes(job, data)
            tuned, of_splits = plan_evaluation(job, request, space, run, data, test)
            seconds |= {"tune": sum(each["seconds"] for each in tuned)} if tuned else {}
            notes = [*data.notes, *(f"test data: {note}" for note in (test.notes if test else []))]
            facts = {
                "title": job.title,
                "notes": notes + left_out + of_splits,
                "tuned": tuned,
                "seconds": seconds,
            }
            finish(run, space.runner, space.device, space.on_progress, began, **facts)
        result = run.metrics()
        if export:
            from llknn_pipeline.stages.export import export_run

            export_run(run, export)
            result["export"] = export
        if job.out is not None:
            result |= {"run": run.location, "report": f"{run.location}/{REPORT}"}
            if not (was_whole and files.kind_of(result["report"])):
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


def _options_for_each(job: Evaluation) -> tuple[ReadOptions, ReadOptions]:
    """For the training and the test data. An option need be of use to only one of them."""
    if job.test is None:
        return job.read, job.read
    # Some options describe the training rows alone.
    cleared: dict[str, Any] = dict.fromkeys([*second_files.find(job.read), "groups", "split"])
    is_store = read_manifest(absolute(job.test)) is not None
    shared = ReadOptions() if is_store else replace(job.read, **cleared)
    useless_to_test = ignored_options(shared, Source.at(os.fspath(job.test)))
    useless_to_training = ignored_options(job.read, Source.at(os.fspath(job.data)))
    for_test = shared.without(useless_to_test)
    only_for_test = useless_to_training.keys() & for_test.given().keys()
    labels = os.fspath(job.test_labels) if job.test_labels else for_test.labels
    features = job.test_features or for_test.features
    return job.read.without(only_for_test), replace(for_test, features=features, labels=labels)
