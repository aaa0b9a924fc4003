"""`predict`: label new rows with a stored model."""

import os
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from llknn.definitions import Allowed, values_of
from llknn.errors import InputError
from llknn.neighborhoods import cpu_only_note
from llknn_cluster import ClusterOptions
from llknn_pipeline.arguments import Data, Location, Progress
from llknn_pipeline.commands.destinations import checked_export, is_taken
from llknn_pipeline.commands.held_data import with_locations
from llknn_pipeline.commands.holding import need_of, prepare_partitioned
from llknn_pipeline.commands.inputs import read_input
from llknn_pipeline.commands.keywords import reading_and_cluster, repeating_command
from llknn_pipeline.commands.workspace import Workspace, workspace
from llknn_pipeline.evaluation import checked_block_rows
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.phrases import why_no_confidence
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.absent_columns import notes_on_genes
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.results import RunFacts, RunResult
from llknn_pipeline.stages import finishing, memory
from llknn_pipeline.stages.execute import choose_block_rows, execute
from llknn_pipeline.stages.history import History, id_source_of
from llknn_pipeline.stages.selection import describe_left_out
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import LeftOut, Locations, PointDescription, RunManifest, Unit
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.request import Request
from llknn_pipeline.stores.row_keys import keys_of_rows
from llknn_pipeline.stores.run import Run

_MOST_EVIDENCE = 100
# A block holds a probability for each of its rows and each class: as computed, and as stored.
_MOST_PROBABILITIES_A_BLOCK, _PROBABILITY_BYTES = 1 << 22, 16


def predict(
    model: Location,
    data: Data,
    *,
    out: Location | None = None,
    export: Location | None = None,
    probabilities: bool = False,
    evidence: int = 0,
    keep_codes: bool = False,
    skip_done: Location | Iterable[Location] = (),
    block_rows: int | None = None,
    device: str = "cpu",
    on_progress: Progress | None = None,
    **options: Any,
) -> RunResult:
    """Label data with a stored model.

    Parameters
    ----------
    model : str or path
        A model store, as `fit` writes it.

    data : str, path, array, DataFrame or tuple (X, y)
        A dataset store, or anything that `import_data` reads.

    out : str or path, default=None
        Where to keep the run. The same call then resumes it.

    export : str or path, default=None
        A .csv, .parquet or .jsonl file for the labels, or a folder for Parquet parts. This
        or `out` is needed.

    probabilities : bool, default=False
        Export a column `p_CLASS` for every class.

    evidence : int, default=0
        Export the ids of this many training rows behind each label, best first, as
        `evidence_1` and so on.

    keep_codes : bool, default=False
        Store the sparse codes in the run, for `load_codes`.

    skip_done : str, path or list of them, default=()
        Earlier runs, or folders of them, whose rows are left out.

    block_rows : int, default=None
        Test rows a task. By default it follows from the shapes.

    device : "cpu" or "cuda", default="cpu"
        Where the workers solve.

    on_progress : callable, default=None
        Called with a stage's name, and how many of how many parts of it are done.

    **options
        How to read and where to run. `cluster` may be a `distributed.Client`.

    Returns
    -------
    result : dict
        What `--json` prints, with metrics such as `accuracy` where `data` has labels.
    """
    began = time.perf_counter()
    data, options = with_locations(data, options)
    read, cluster = reading_and_cluster(options, ReadOptions, ClusterOptions)
    earlier = [skip_done] if isinstance(skip_done, str | os.PathLike) else list(skip_done)
    if out is None and (export is None or keep_codes or earlier):
        raise InputError(
            "the results would be lost: give --out" + " or --export" * (export is None)
        )
    stored = ModelStore.open(absolute(model))
    if probabilities and not stored.points[0].calibrations:
        cause = why_no_confidence(values_of(stored.points[0].settings))
        raise InputError(f"{stored.location} has no probabilities: {cause}")
    if export is not None:
        export = checked_export(
            export, [data, *second_files.find(read).values(), *stored.sources], out
        )
    request = Request(
        task="predict",
        model=stored.digest,
        probabilities=bool(probabilities),
        evidence=Allowed(int, 0, _MOST_EVIDENCE).check("evidence", evidence),
        keep_codes=bool(keep_codes),
        skip_done=[absolute(location) for location in earlier],
        block_rows=checked_block_rows(block_rows),
    )
    own_options = {"keep_codes": keep_codes, "skip_done": earlier, "block_rows": block_rows}
    own_options |= {"probabilities": bool(probabilities) or None, "evidence": evidence or None}

    with workspace(out, RunManifest, cluster, on_progress, device) as space:
        space.require_same(request)
        history = None
        if earlier:
            _require_own_export(space.manifest, export)
            history = _read_history(space, request.skip_done, stored)
        dataset = read_input(
            space, data, "data", read, labelled=False, like=stored.form, history=history
        )
        column_order(dataset.form, stored.form, data)
        request.test = dataset.identity()
        space.require_same(request)

        run, manifest = Run(space.store), space.manifest
        if not finishing.is_whole(run):
            seconds = {"import": time.perf_counter() - began}
            if history:
                history.require_same_ids(dataset, data)
            row_numbers, facts = _rows_to_label(dataset, stored.form, history)
            # A store that was imported by itself has not met the model's genes yet.
            on_genes = notes_on_genes(dataset.form, stored.form, data)
            facts["notes"] = [*facts["notes"], *(n for n in on_genes if n not in facts["notes"])]
            if note := cpu_only_note(device, stored.points[0].settings.neighbors):
                facts["notes"] = [*facts["notes"], note]
            unit = _plan_unit(space, stored, dataset, len(row_numbers), request)
            manifest.sources = Locations(model=stored.location, test=absolute(data))
            manifest.inputs = Locations(test=space.refer_to(dataset.location))
            manifest.command = repeating_command("predict", [model, data], own_options | options)
            manifest.export, manifest.export_pending = export, export is not None
            manifest.id_source = id_source_of(dataset)
            manifest.points = [PointDescription(protocol="a stored model")]
            space.begin(request)
            run.write_plan(stored.classes, dataset, [{"test": row_numbers}], [unit])
            ways = {0: prepare_partitioned(space, run, unit)} if unit.is_partitioned else {}
            summary = execute(run, space.runner, device, space.on_progress, ways)
            finishing.finish(run, summary, facts, seconds, began)

        finishing.tidy(run)
        result = run.metrics()
        if out is not None:
            result["run"] = run.location
        if export is not None:
            with space.stage("export"):
                finishing.export(run, export, space.runner)
            result["export"] = export
        return result


def _require_own_export(manifest: RunManifest, export: str | None) -> None:
    if export and manifest.export != export and is_taken(export):
        raise InputError(
            f"{export} exists, and this run leaves out the rows that it may hold; give each "
            "run its own export"
        )


def _read_history(space: Workspace[RunManifest], earlier: list[str], stored: ModelStore) -> History:
    """The runs that had finished when this one first chose its rows."""
    others = [location for location in earlier if location != space.store.location]
    history = History(others, stored.form, stored.digest, space.manifest.history_until)
    if space.manifest.history_until is None and not space.store.complete:
        space.manifest.history_until = history.until
        space.store.save_manifest()
    return history


def _rows_to_label(
    dataset: Dataset, form: Form, history: History | None
) -> tuple[np.ndarray, RunFacts]:
    row_numbers = np.arange(dataset.n_rows)
    if history is None:
        return row_numbers, {"notes": dataset.notes, "skipped": 0}
    # An import by this command has kept only the new rows. A dataset store has all.
    left_out: LeftOut | None = dataset.store.manifest.left_out
    if left_out is None:
        keys = keys_of_rows(dataset, form, row_numbers)
        is_wanted = history.to_label(keys)
        row_numbers, left_out = row_numbers[is_wanted], describe_left_out(keys[~is_wanted], history)
    return row_numbers, {
        "notes": [*dataset.notes, *history.notes],
        "skipped": left_out.n_rows,
        "skipped_by_another_model": left_out.n_by_another_model,
    }


def _plan_unit(
    space: Workspace, stored: ModelStore, dataset: Dataset, n_test: int, request: Request
) -> Unit:
    point = stored.points[0]
    usual = choose_block_rows(
        stored.n_rows, stored.width, [point.settings], n_test, space.first_device
    )
    n_probabilities = len(stored.classes) * request.probabilities  # For each row.
    if n_probabilities:
        usual = min(usual, max(1, _MOST_PROBABILITIES_A_BLOCK // n_probabilities))
    block_rows = min(request.block_rows or usual, n_test)
    if n_test:
        need = need_of(stored, space.runner, n_test, block_rows)
        advice = memory.advice([point.settings], stored.n_rows, memory.columns_of(stored.form))
        inputs = [stored.location, dataset.location]
        task_bytes = need.task_bytes + _PROBABILITY_BYTES * n_probabilities * block_rows
        space.check_cluster(inputs, need.shared_bytes, task_bytes, advice)
    return Unit(
        number=0,
        split=0,
        points=[0],
        settings=[],
        model=stored.location,
        n_train=stored.n_rows,
        n_test=n_test,
        block_rows=block_rows or 1,
        is_partitioned=bool(stored.partition and n_test),
    )


def load_codes(run: Location) -> scipy.sparse.csr_matrix:
    """The codes that `predict` kept: one row a labelled sample, one column a training row."""
    opened = Run.open(absolute(run))
    return opened.codes(opened.units[0])
