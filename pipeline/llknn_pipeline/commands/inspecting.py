"""`info`, `status` and `report`, which work from a store alone."""

import msgspec

from llknn.definitions import values_of
from llknn_pipeline.arguments import Location
from llknn_pipeline.form import Form
from llknn_pipeline.results import (
    DatasetInfo,
    FinishedRunInfo,
    Info,
    ModelInfo,
    RowsInfo,
    RunInfo,
    RunState,
    Status,
    StoreInfo,
)
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.storage.lock import is_locked
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import DatasetManifest, Manifest, RunManifest
from llknn_pipeline.stores.markers import find_marker, sealed_blocks
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.store import MARKERS, Store, open_store

REPORT = "report.html"


def info(store: Location) -> Info:
    """Describe a dataset, model or run store."""
    opened = open_store(absolute(store), Manifest, complete=False)
    if isinstance(opened.manifest, RunManifest):
        return _run_info(Run(Store(opened.location, opened.manifest)))
    if not opened.complete:
        return _store_info(opened)
    describe = dataset_info if isinstance(opened.manifest, DatasetManifest) else model_info
    return describe(opened.location)


def dataset_info(location: str) -> DatasetInfo:
    dataset = Dataset.open(location)
    classes = dataset.classes if dataset.has_labels else []
    rows = _rows_info(dataset.store, dataset.n_rows, dataset.form, classes)
    described: DatasetInfo = {**rows, "n_train": dataset.n_train}
    if dataset.has_texts:
        described["texts_cut_short"] = dataset.count_cut_short()
    return described


def model_info(location: str) -> ModelInfo:
    from llknn_pipeline.stages.reliability import reliability
    from llknn_pipeline.stores.model import ModelStore  # It loads the solvers.

    model = ModelStore.open(location)
    return {
        **_rows_info(model.store, model.n_rows, model.form, model.classes),
        "holds_texts": model.holds_texts,
        "n_dimensions": model.width,
        "solver": model.points[0].plan.solver,
        "searches": msgspec.to_builtins(model.points[0].plan.searches),
        "settings": values_of(model.points[0].settings),
        "tuned": model.store.manifest.tuned,
        **reliability(model.points[0]),
    }


def _store_info(store: Store) -> StoreInfo:
    return {
        "location": store.location,
        "kind": store.manifest.kind,
        "format": store.manifest.format,
        "complete": store.complete,
    }


def _rows_info(store: Store, n_rows: int, form: Form, classes: list[str]) -> RowsInfo:
    return {
        **_store_info(store),
        "n_rows": n_rows,
        "n_columns": form.width,
        "columns": None if form.columns is None else list(form.columns),
        "columns_left_out": list(form.left_out),
        "n_classes": len(classes),
        "classes": classes,
        "digest": store.manifest.digest,
        "notes": store.manifest.notes,
    }


def _run_info(run: Run) -> RunInfo | FinishedRunInfo:
    metrics = run.metrics() if run.store.complete else None
    facts: RunInfo = {
        **_store_info(run.store),
        "versions": run.manifest.versions,
        **status(run.location),
    }
    if metrics is None:
        return facts
    finished: FinishedRunInfo = {**facts, **metrics}
    return finished


def status(run: Location) -> Status:
    """How far a run is: "running", "interrupted", "failed", "damaged" or "complete"."""
    location = Run.open(absolute(run), complete=False).location
    is_running = is_locked(f"{location}/{MARKERS}")
    opened = Run.open(location, complete=False)  # Again, as it may just have finished.
    store, manifest = opened.store, opened.manifest
    blocks = {unit.marker(block) for unit in opened.units for block in range(unit.n_blocks)}
    sealed = blocks & set(sealed_blocks(location))
    n_done = sum(find_marker(store, name, owner=None) is not None for name in sealed)
    state: RunState
    if manifest.complete and not manifest.export_pending:
        state = "damaged" if store.damaged() else "complete"
    elif is_running:
        state = "running"
    else:
        state = "failed" if manifest.failure else "interrupted"
    return {
        "state": state,
        "blocks_done": len(blocks) if state == "complete" else n_done,
        "blocks_total": len(blocks),
        "failure": manifest.failure,
    }


def write_report(run: Location, *, out: Location | None = None) -> str:
    """Write a run's HTML report, by default within the run, and return its location."""
    from llknn_pipeline.commands.destinations import checked_file
    from llknn_pipeline.report import write_html

    opened = Run.open(absolute(run))
    location = checked_file(out or f"{opened.location}/{REPORT}", (".html",), [])
    write_html(opened, location)
    return location
