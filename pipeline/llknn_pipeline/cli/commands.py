"""The commands: options in, one function of `llknn_pipeline` called, its result printed."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

import click

import llknn_pipeline as pipeline
from llknn.devices import DEVICES
from llknn.settings import AskedSettings
from llknn_pipeline.cli import summaries
from llknn_pipeline.cli.cluster_options import cluster_options
from llknn_pipeline.cli.failures import OneLineFailures, printable
from llknn_pipeline.cli.help import RUNNING, Callback, options_under
from llknn_pipeline.cli.progress import progress
from llknn_pipeline.cli.read_options import read_options
from llknn_pipeline.cli.run_summary import run_summary
from llknn_pipeline.cli.setting_options import options_of
from llknn_pipeline.evaluation import BASELINES
from llknn_pipeline.protocol import SPLITTING, Protocol

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
details_option = click.option(
    "--details", is_flag=True, help="Also print both rules, the settings, the solver and its gap."
)
export_option = click.option(
    "--export",
    metavar="FILE",
    help="Write a .csv, .parquet or .jsonl; or, for labels, FOLDER/ of parts.",
)
out_run_option = click.option(
    "--out", metavar="RUN", help="Keep the run here. The same command then resumes it."
)
out_model_option = click.option("--out", metavar="MODEL", required=True, help="The model store.")
tune_option = click.option(
    "--tune", is_flag=True, help="Choose the settings that are not given, on training rows."
)
drop_texts_option = click.option(
    "--drop-texts", is_flag=True, help="Keep no training text in the model; evidence is then ids."
)
device_option = options_under(RUNNING)(
    "--device",
    type=click.Choice(DEVICES.words, case_sensitive=False),
    help="Where the workers solve; cuda is an NVIDIA GPU.  [default: cpu]",
)
block_option = options_under(RUNNING)(
    "--block-rows", type=int, help="Test rows a task.  [default: by shape]"
)


def evaluation_options(command: Callback) -> Callback:
    options = [
        click.option("--test", metavar="DATA", help="Test on this data."),
        options_under(SPLITTING)(
            "--test-features", metavar="NAMES", help="--features, for the test data."
        ),
        options_under(SPLITTING)(
            "--test-labels", metavar="NAME_OR_FILE", help="--labels, for the test data."
        ),
        options_of(Protocol),
        tune_option,
        click.option("--compare", metavar="NAMES", help=f"Baselines: {','.join(BASELINES)}."),
        out_run_option,
        export_option,
        json_option,
        details_option,
        options_of(AskedSettings),
        read_options,
        cluster_options,
        device_option,
        block_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _show(result: Any, as_json: bool, lines: Callable[[Any], Iterable[str]]) -> None:
    if as_json:
        click.echo(json.dumps(result))
    else:
        click.echo("\n".join(map(printable, lines(result))))


def _given(keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options that were given, flat. The others must not override a job file's."""
    flat: dict[str, object] = {}
    for name, value in keywords.items():
        if name in ("read", "cluster"):
            changed = (f.name for f in fields(value) if getattr(value, f.name) != f.default)
            flat |= {field: getattr(value, field) for field in changed}
        elif value is not None and (name, value) != ("tune", False):
            flat[name] = value
    return flat


def _work(
    function: Callable[..., Any],
    lines: Callable[[Any], Iterable[str]],
    as_json: bool,
    **keywords: Any,
) -> None:
    with progress() as on_progress:
        result = function(on_progress=on_progress, **_given(keywords))
    _show(result, as_json, lines)


@click.group(cls=OneLineFailures, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="llknn")
def main() -> None:
    """The Locally Linear KNN classifier, as a batch job on Zarr and Dask.

    DATA is a dataset store, or any file or folder that `import` reads.
    """


@main.command("import")
@click.argument("source")
@click.argument("out")
@json_option
@read_options
@cluster_options
def import_data(**keywords: Any) -> None:
    """Read a file or an image folder into a dataset store."""
    _work(pipeline.import_data, partial(summaries.store_summary, details=False), **keywords)


@main.command()
@click.argument("data")
@evaluation_options
def evaluate(details: bool, **keywords: Any) -> None:
    """Fit and test on labelled data.

    With no protocol it uses the data's own split, or else five stratified folds.
    """
    _work(pipeline.evaluate, partial(run_summary, details=details), **keywords)


@main.command()
@click.argument("data")
@out_model_option
@tune_option
@drop_texts_option
@json_option
@options_of(AskedSettings)
@read_options
@cluster_options
@device_option
def fit(**keywords: Any) -> None:
    """Fit a model on labelled data."""
    _work(pipeline.fit, partial(summaries.store_summary, details=False), **keywords)


@main.command()
@click.argument("model")
@click.argument("data")
@out_run_option
@export_option
@click.option("--probabilities", is_flag=True, help="Export a column p_CLASS for every class.")
@click.option(
    "--evidence", type=int, metavar="N", help="Export the N training rows behind each label."
)
@click.option("--keep-codes", is_flag=True, help="Store the sparse codes in the run.")
@click.option(
    "--skip-done",
    metavar="RUNS",
    multiple=True,
    help="Leave out the rows that this run, or the runs in this folder, have labelled.",
)
@json_option
@details_option
@read_options
@cluster_options
@device_option
@block_option
def predict(details: bool, **keywords: Any) -> None:
    """Label data with a model."""
    _work(pipeline.predict, partial(run_summary, details=details), **keywords)


@main.command()
@click.argument("job")
@click.option("--data", metavar="DATA", help="The data, in place of the job file's.")
@evaluation_options
def run(details: bool, **keywords: Any) -> None:
    """Run a job file. Options override what it says."""
    _work(pipeline.run, partial(run_summary, details=details), **keywords)


@main.command()
@click.argument("run")
@json_option
def status(run: str, as_json: bool) -> None:
    """Say how far a run is."""
    _show(pipeline.status(run), as_json, summaries.status_summary)


@main.command()
@click.argument("store")
@json_option
@details_option
def info(store: str, as_json: bool, details: bool) -> None:
    """Describe a dataset, model or run store."""
    _show(pipeline.info(store), as_json, partial(summaries.store_summary, details=details))


@main.command()
@click.argument("run")
@click.option("--out", metavar="FILE.html", help="Where to write it.  [default: RUN/report.html]")
@json_option
def report(run: str, out: str | None, as_json: bool) -> None:
    """Write a run's report, as one HTML file."""
    _show({"report": pipeline.write_report(run, out=out)}, as_json, dict.values)


@main.command()
@click.argument("model")
@click.argument("data")
@click.option(
    "--id",
    "row_ids",
    required=True,
    multiple=True,
    help="A row's id, or its number from 0 if it has none. Repeat it for more rows.",
)
@click.option("--top", default=3, show_default=True, help="How many classes to show.")
@json_option
@read_options
def explain(row_ids: tuple[str, ...], **keywords: Any) -> None:
    """Show the training rows behind some rows' labels."""
    if len(row_ids) == 1:
        _work(pipeline.explain, summaries.explanation_summary, id=row_ids[0], **keywords)
    else:
        _work(pipeline.explain, summaries.explanations_summary, id=row_ids, **keywords)


@main.command()
@click.argument("model")
@export_option
@click.option("--top", default=20, show_default=True, help="How many suspects to list.")
@json_option
@cluster_options
@device_option
def audit(**keywords: Any) -> None:
    """Rank a model's training labels, most suspect first."""
    _work(pipeline.audit, summaries.audit_summary, **keywords)


@main.command()
@click.argument("model")
@click.argument("data")
@out_model_option
@drop_texts_option
@json_option
@read_options
@cluster_options
def add(**keywords: Any) -> None:
    """Make a new model with more rows or classes."""
    _work(pipeline.add, partial(summaries.store_summary, details=False), **keywords)


@main.command()
@click.argument("model")
@click.option("--remove", metavar="FILE", help="Ids, or an audit's export for its flagged rows.")
@click.option(
    "--relabel", metavar="FILE", help="Ids and labels, or an audit's export for its suggestions."
)
@out_model_option
@json_option
@cluster_options
def edit(**keywords: Any) -> None:
    """Make a new model with rows removed or relabelled."""
    _work(pipeline.edit, partial(summaries.store_summary, details=False), **keywords)
