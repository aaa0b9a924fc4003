"""What earlier runs have labelled, for a pass over an input that grows or changes."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.form import Form, plain_name
from llknn_pipeline.readers.reading import NONE
from llknn_pipeline.storage import files
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import RunManifest
from llknn_pipeline.stores.result_arrays import ROW_KEY
from llknn_pipeline.stores.row_keys import id_part, keys_of_rows, whole_key
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.store import Store, read_manifest

_NO_COLUMN = "ids from file names or a second file"


@dataclass(frozen=True)
class _EarlierRun:
    location: str
    finished_at: float
    model: str  # Its digest.
    keys: np.ndarray  # Of the rows that it labelled, in the order of its export.
    id_source: str | None  # See `id_source_of`. Not every run of format 1 tells it.


def id_source_of(dataset: Dataset) -> str:
    """The name of the ids' column, `_NO_COLUMN`, or NONE for row numbers."""
    if not dataset.has_own_ids:
        return NONE
    return _NO_COLUMN if dataset.form.id_column is None else dataset.form.id_column


class History:
    """Only runs that finished, with their export, count: the others' rows are labelled again."""

    def __init__(
        self, locations: list[str], form: Form, model: str, until: float | None = None
    ) -> None:
        """`form` and `model` are this pass's. A resumed pass gives the `until` that it began with,
        so that runs which have finished since do not change its rows."""
        self.notes: list[str] = []
        runs = [run for location in locations for run in self._runs_in(location, form)]
        runs = [run for run in runs if until is None or run.finished_at <= until]
        runs.sort(key=lambda run: (run.finished_at, run.location))
        self.until = runs[-1].finished_at if runs else 0.0
        self._latest_with_rows = next((run for run in reversed(runs) if len(run.keys)), None)

        keys = np.concatenate([np.empty((0, 2), np.uint64), *(run.keys for run in runs)])
        by_another = np.repeat([run.model != model for run in runs], [len(r.keys) for r in runs])
        self._labelled, last = _last_occurrences(whole_key(keys))
        self._by_another_model = by_another[last].astype(bool)
        self._ids, last = _last_occurrences(id_part(keys))
        self._latest_key = whole_key(keys[last])

    @property
    def id_source(self) -> str | None:
        """Where the earlier runs' ids came from, if that is known."""
        return self._latest_with_rows.id_source if self._latest_with_rows else None

    def require_same_ids(self, dataset: Dataset, source: object) -> None:
        """Exports are joined by id, so a row number must never pass for a customer's number."""
        before, now = self.id_source, id_source_of(dataset)
        if before is None or not dataset.n_rows or plain_name(before) == plain_name(now):
            return
        words = {NONE: "row numbers", _NO_COLUMN: _NO_COLUMN, "": "a column with no name"}
        raise InputError(
            f"earlier runs name rows by {words.get(before, f'the column {before!r}')}, and "
            f"{source} by {words.get(now, f'the column {now!r}')}; give the --ids that they "
            "had, or begin a new folder of runs"
        )

    def may_want(self, ids: list[str]) -> np.ndarray:
        """Which rows could need a label, whatever their values. The others are not looked at."""
        return np.ones(len(ids), bool)

    def has_labelled(self, keys: np.ndarray) -> np.ndarray:
        return _find(self._labelled, whole_key(keys)) >= 0

    def count_by_another_model(self, keys: np.ndarray) -> int:
        """Among these rows, all of which have been labelled."""
        return int(self._by_another_model[_find(self._labelled, whole_key(keys))].sum())

    def to_label(self, keys: np.ndarray) -> np.ndarray:
        """Which rows of a whole input need a label.

        Those that never had one do. So does an id's last row, if the newest label of that id
        would otherwise be of other values, as after an edit that was undone.
        """
        wanted = ~self.has_labelled(keys)
        ids, last_rows = _last_occurrences(id_part(keys))
        newest = np.append(self._latest_key, np.uint64(0))[_find(self._ids, ids)]
        wanted_ids, last_wanted = _last_occurrences(id_part(keys[wanted]))
        newest[_find(ids, wanted_ids)] = whole_key(keys[wanted][last_wanted])
        wanted[last_rows[newest != whole_key(keys[last_rows])]] = True
        return wanted

    def _runs_in(self, location: str, form: Form) -> Iterator[_EarlierRun]:
        """The run at `location`, or the runs directly within that folder."""

        def read(place: str) -> _EarlierRun | str | None:
            try:
                return _read_run(place, form)
            except InputError as error:
                return f"an earlier run does not count, so its rows are labelled again: {error}"

        if files.kind_of(location) != "folder":
            raise InputError(f"skip_done names {location}, but there is no such folder")
        names = files.names_in(location)
        is_one_run = "zarr.json" in names and "markers" in names
        places = [location] if is_one_run else [f"{location}/{name}" for name in names]
        for found in files.map_requests(location, read, places):
            if isinstance(found, str):
                self.notes.append(found)
            elif found is not None:
                yield found


def _read_run(location: str, form: Form) -> _EarlierRun | None:
    manifest = read_manifest(location)
    if not isinstance(manifest, RunManifest) or not manifest.complete or manifest.export_pending:
        return None
    run, id_source = Run(Store(location, manifest)), manifest.id_source
    if run.request.model is None:  # An evaluation labels nothing for use.
        return None
    if run.has_results(run.units[0], ROW_KEY):
        keys = run.results(run.units[0], ROW_KEY)
    else:  # Format 1 kept no keys, but it kept the rows.
        dataset = run.open_data("test")
        if not run.was_made_on(dataset):
            raise DamagedStoreError(f"the data of {location} has been replaced")
        keys = keys_of_rows(dataset, form, run.row_numbers(0, "test"))
        id_source = _id_column_in_notes(dataset.notes)
    return _EarlierRun(location, manifest.finished_at or 0.0, run.request.model, keys, id_source)


def _id_column_in_notes(notes: list[str]) -> str | None:
    """Format 1 named it only there, by its position if it had no name."""
    for note in notes:
        if note.startswith("ids: column "):
            name = ast.literal_eval(note.removeprefix("ids: column "))
            return name if isinstance(name, str) else ""
    return None


def _last_occurrences(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, ascending, and where each stands last."""
    distinct, from_end = np.unique(values[::-1], return_index=True)
    return distinct, len(values) - 1 - from_end


def _find(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's position, or -1."""
    if not len(ascending):
        return np.full(len(values), -1)
    positions = np.minimum(np.searchsorted(ascending, values), len(ascending) - 1)
    return np.where(ascending[positions] == values, positions, -1)
