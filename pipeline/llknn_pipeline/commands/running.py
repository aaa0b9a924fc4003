"""`run`: do what a job file says."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from llknn.definitions import names_of, pick
from llknn.errors import InputError
from llknn.settings import AskedSettings
from llknn_pipeline.arguments import Location, Progress
from llknn_pipeline.commands.evaluating import OPTION_GROUPS, run_evaluation
from llknn_pipeline.commands.keywords import reading_and_cluster, repeating_command
from llknn_pipeline.commands.predicting import predict
from llknn_pipeline.evaluation import Evaluation, EvaluationOptions
from llknn_pipeline.job_file import PredictionJob, read_job
from llknn_pipeline.protocol import KINDS, Protocol
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.images.image_folder import holds_images
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.results import RunResult
from llknn_pipeline.sweep import points_of


def run(
    job: Location,
    *,
    data: Location | None = None,
    on_progress: Progress | None = None,
    **options: Any,
) -> RunResult:
    """Run a job file, and return the metrics. `data`, and any option of `evaluate`, override it."""
    file = read_job(os.fspath(job))
    own_names = names_of(EvaluationOptions)
    given = {
        name: value for name, value in options.items() if not (name in own_names and value is None)
    }
    if (source := file.data if data is None else data) is None:
        raise InputError(f"{job} names no data; give it with --data")
    reading = dict(file.read)
    if data is not None and file.data:  # The file's label and id files describe the file's data.
        for role in second_files.find(ReadOptions(**reading)):
            del reading[role]
    if "extract" in reading and ("embed" in given or not _is_image_folder(source)):
        # So a job takes features as well as images.
        reading = ReadOptions(**reading).without(["extract", "image_size"]).given()
    read, cluster = reading_and_cluster(reading | given, *OPTION_GROUPS)
    if isinstance(file, PredictionJob):
        return _predict(file, source, given, vars(read) | vars(cluster), on_progress)

    from_file = dict(pick(vars(file), EvaluationOptions))
    if "test" in given or given.keys() & KINDS:  # Another protocol replaces the file's test data.
        from_file |= {"test": None, "test_features": None, "test_labels": None}
    overrides = {**pick(given, AskedSettings), **pick(given, Protocol)}
    own = EvaluationOptions.of(_with_time(from_file | given))
    as_checked = {name: vars(own).get(name, value) for name, value in given.items()}
    evaluation = Evaluation(
        data=os.fspath(source),
        points=points_of(file, overrides, has_test="test" in given),
        options=own,
        read=read,
        cluster=cluster,
        command=repeating_command("run", [job], {"data": data, **as_checked}),
        title=file.title,
    )
    return run_evaluation(evaluation, on_progress)


def _is_image_folder(data: Location) -> bool:
    source = Source.at(os.fspath(data))
    with blaming(source):
        return source.kind is not None and holds_images(source)


def _predict(
    file: PredictionJob,
    data: Location,
    given: Mapping[str, Any],
    shared: Mapping[str, Any],
    on_progress: Progress | None,
) -> RunResult:
    if misplaced := [name for name in given if name not in (*names_of(PredictionJob), *shared)]:
        raise InputError(f"{misplaced[0]} does not apply to a predict job, whose model is fitted")
    own = _with_time({**vars(file), **pick(given, PredictionJob)})
    return predict(
        file.model,
        data,
        out=own["out"],
        export=own["export"],
        probabilities=file.probabilities,
        evidence=file.evidence,
        keep_codes=file.keep_codes,
        skip_done=file.skip_done or (),
        block_rows=own["block_rows"],
        device=own["device"],
        on_progress=on_progress,
        **shared,
    )


def _with_time(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Fill `{date}` and `{time}` in outputs, so that a scheduled job makes a new run each time."""
    now = datetime.now(UTC)

    def filled(location: Location) -> str:
        dated = os.fspath(location).replace("{date}", f"{now:%Y-%m-%d}")
        return dated.replace("{time}", f"{now:%H%M%S}")

    outputs = {
        name: filled(options[name]) for name in ("out", "export") if options[name] is not None
    }
    return {**options, **outputs}
