"""`evaluate`: fit and test on every split and every point of a sweep, in one run."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from llknn.errors import InputError
from llknn.settings import AskedSettings
from llknn_cluster import ClusterOptions
from llknn_pipeline.arguments import Data, Progress
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.commands.destinations import checked_export
from llknn_pipeline.commands.held_data import with_locations
from llknn_pipeline.commands.holding import prepare_partitioned
from llknn_pipeline.commands.inputs import read_input
from llknn_pipeline.commands.inspecting import REPORT, write_report
from llknn_pipeline.commands.keywords import reading_and_cluster, repeating_command
from llknn_pipeline.commands.planning import least_evaluation_bytes, plan_evaluation
from llknn_pipeline.commands.workspace import Workspace, workspace
from llknn_pipeline.evaluation import Evaluation, EvaluationOptions
from llknn_pipeline.form import column_order
from llknn_pipeline.point import Point
from llknn_pipeline.protocol import Protocol
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import Source
from llknn_pipeline.results import RunResult
from llknn_pipeline.stages import finishing
from llknn_pipeline.stages.execute import execute
from llknn_pipeline.stages.ignored_options import ignored_options
from llknn_pipeline.stages.split_features import make_split_features
from llknn_pipeline.storage import files
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import RunManifest
from llknn_pipeline.stores.request import Request, RequestedPoint
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.store import read_manifest

OPTION_GROUPS = (EvaluationOptions, AskedSettings, Protocol, ReadOptions, ClusterOptions)


def evaluate(data: Data, *, on_progress: Progress | None = None, **options: Any) -> RunResult:
    """Fit and test on labelled data.

    Parameters
    ----------
    data : str, path, array, DataFrame or tuple (X, y)
        A dataset store, or anything that `import_data` reads. So is the option `test`.

    on_progress : callable, default=None
        Called with a stage's name, and how many of how many parts of it are done.

    **options
        Those of `llknn evaluate --help` by their Python names, such as `test`, `folds`, `tune`,
        `compare`, `out` and any setting. `cluster` may be a `distributed.Client`.

    Returns
    -------
    result : dict
        What `--json` prints, such as `accuracy`, `splits` and `baselines`.
    """
    data, options = with_locations(data, options)
    read, cluster = reading_and_cluster(options, *OPTION_GROUPS)
    own = EvaluationOptions.of(options)
    evaluation = Evaluation(
        data=data,
        points=[Point.of(options)],
        options=own,
        read=read,
        cluster=cluster,
        command=repeating_command("evaluate", [data], options | vars(own)),
    )
    return run_evaluation(evaluation, on_progress)


def run_evaluation(job: Evaluation, on_progress: Progress | None) -> RunResult:
    began, options = time.perf_counter(), job.options
    request, export = _request(job), _checked_export(job)
    with workspace(options.out, RunManifest, job.cluster, on_progress, options.device) as space:
        space.require_same(request)
        data, test = _read_data(job, space)
        request.train, request.test = data.identity(), (test or data).identity()
        space.require_same(request)

        run = Run(space.store)
        was_whole = finishing.is_whole(run)
        if not was_whole:
            facts = plan_evaluation(job, request, space, run, data, test)
            make_split_features(run, space.runner, space.on_progress)
            seconds = {"import": time.perf_counter() - began}
            ways = {
                unit.number: prepare_partitioned(space, run, unit)
                for unit in run.units
                if unit.is_partitioned
            }
            summary = execute(run, space.runner, space.device, space.on_progress, ways)
            finishing.finish(run, summary, facts, seconds, began)

        finishing.tidy(run)
        result = run.metrics()
        if export:
            with space.stage("export"):
                finishing.export(run, export, space.runner)
            result["export"] = export
        if options.out is not None:
            result["run"], result["report"] = run.location, f"{run.location}/{REPORT}"
            if not (was_whole and files.kind_of(result["report"])):
                with space.stage("report"):
                    write_report(run.location)
        return result


def _request(job: Evaluation) -> Request:
    options = job.options
    if options.test is None and (options.test_features or options.test_labels):
        raise InputError("test_features and test_labels need test data")
    protocols = [name for point in job.points for name in point.protocol.chosen]
    if options.test is not None and protocols:
        raise InputError(f"choose one protocol, not test data and {protocols[0]}")
    return Request(
        task="evaluate",
        points=[RequestedPoint.of(point, tune=options.tune) for point in job.points],
        tune=options.tune,
        compare=options.compare,
        block_rows=options.block_rows,
    )


def _checked_export(job: Evaluation) -> str | None:
    options = job.options
    if options.export is None:
        return None
    test_labels = options.test_labels and second_files.file_named_by(options.test_labels)
    inputs = [job.data, options.test, *second_files.find(job.read).values(), test_labels]
    return checked_export(options.export, inputs, options.out)


def _read_data(job: Evaluation, space: Workspace) -> tuple[Dataset, Dataset | None]:
    """The data, and the separate test data if there is any."""
    for_training, for_test = _options_for_each(job)
    data = read_input(
        space,
        job.data,
        "data",
        for_training,
        labelled=True,
        least_bytes=partial(least_evaluation_bytes, job),
        defers_codebook=job.options.test is None,
    )
    if (source := job.options.test) is None:
        return data, None
    test = read_input(space, source, "test", for_test, labelled=True, like=data.form)
    column_order(test.form, data.form, source)
    if match_classes(test.classes, data.classes).max() < 0:
        raise InputError(
            f"{source} shares no label with the training data: it has such as "
            f"{test.classes[0]!r}, and the training data such as {data.classes[0]!r}"
        )
    return data, test


def _options_for_each(job: Evaluation) -> tuple[ReadOptions, ReadOptions]:
    """For the training and the test data. An option need be of use to only one of them."""
    if (test := job.options.test) is None:
        return job.read, job.read
    of_training_rows = [*second_files.find(job.read), "groups", "split"]
    is_store = read_manifest(absolute(test)) is not None
    shared = ReadOptions() if is_store else job.read.without(of_training_rows)
    for_test = shared.without(ignored_options(shared, Source.at(test)))
    useless_to_training = ignored_options(job.read, Source.at(job.data))
    only_for_test = useless_to_training.keys() & for_test.given().keys()
    for_test = replace(
        for_test,
        features=job.options.test_features or for_test.features,
        labels=job.options.test_labels or for_test.labels,
    )
    return job.read.without(only_for_test), for_test
