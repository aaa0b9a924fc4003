"""Taking a planned run to its end, and telling whether a stored one is whole."""

import time

from llknn_cluster import Runner
from llknn_pipeline.errors import RunError
from llknn_pipeline.results import RunFacts, RunResult, Tuning
from llknn_pipeline.stages.compare import baseline_key
from llknn_pipeline.stages.fit import is_fitted
from llknn_pipeline.stages.solve import Summary
from llknn_pipeline.stages.summarize import summarize
from llknn_pipeline.storage import files
from llknn_pipeline.stores.markers import find_marker
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.shuffle import remove_shuffle


def is_whole(run: Run) -> bool:
    """Whether the run is complete, and its results and its own models are as they were written."""
    if not run.store.complete or run.store.damaged():
        return False
    return run.request.task != "evaluate" or all(is_fitted(run, unit) for unit in run.units)


def finish(
    run: Run, summary: Summary, facts: RunFacts, driver_seconds: dict[str, float], began: float
) -> None:
    """Store the metrics of a run whose tasks have all ended, and mark it complete."""
    models = [ModelStore.open(run.locate(unit.model)) for unit in run.units]
    _require_every_block(run, models)
    points, seconds = summarize(run, models, summary), dict(driver_seconds)
    if run.request.task == "evaluate":
        seconds["fit"] = sum(model.store.manifest.seconds for model in models)
        facts = {**facts, "tuned": _tunings(run, models)}
        if run.request.tune:
            seconds["tune"] = sum(tuning["seconds"] for tuning in facts["tuned"])
    seconds |= {**summary.seconds, "wall": time.perf_counter() - began}
    sweep = points if len(points) > 1 else []
    metrics: RunResult = {**points[0], "points": sweep, "seconds": seconds, **facts}
    run.store.put_json("metrics", metrics)
    if not run.manifest.export_pending:
        run.note_finishing_time()
    run.store.finish()


def _tunings(run: Run, models: list[ModelStore]) -> list[Tuning]:
    """Point by point, and split by split."""
    found = {
        (point, unit.split): tuning
        for unit, model in zip(run.units, models, strict=True)
        for point, tuning in zip(unit.points, model.store.manifest.tuned, strict=False)
    }
    return [found[key] for key in sorted(found)]


def tidy(run: Run) -> None:
    """Once it is complete."""
    if any(unit.is_partitioned for unit in run.units):
        remove_shuffle(run.location)


def export(run: Run, location: str, runner: Runner) -> None:
    """A run that was to have an export is not done, nor are its rows, until it has one."""
    from llknn_pipeline.stages.export import write_export  # Arrow is slow to import.

    write_export(run, location, runner)
    if run.manifest.export_pending:
        run.note_finishing_time()
        run.manifest.export_pending, run.manifest.failure = False, None
        run.store.save_manifest()


def _require_every_block(run: Run, models: list[ModelStore]) -> None:
    """This also makes their chunks readable, and so a part of the finished store.

    Their tasks have just written or verified the chunks, so only the markers are read.
    """
    owners = {}
    for unit, model in zip(run.units, models, strict=True):
        for block in range(unit.n_blocks):
            owners[unit.marker(block)] = run.owner_of(unit, model.digest, block)
        owners |= {baseline_key(name, unit): run.identity for name in run.request.compare}
    markers = files.map_requests(
        run.location, lambda name: find_marker(run.store, name, owners[name], verify=False), owners
    )
    for name, marker in zip(owners, markers, strict=True):
        if marker is None:
            raise RunError(f"{run.location} lost {name} as it ran; run the same command again")
