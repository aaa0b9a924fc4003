"""For an input that grows: the rows whose ids no earlier run has labelled."""

from collections.abc import Iterator

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.stages.export import result_ids
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.location import filesystem
from llknn_pipeline.stores.run import KIND, Run
from llknn_pipeline.stores.store import Store, read_manifest


def unlabelled_rows(dataset: Dataset, earlier: list[str]) -> np.ndarray:
    """Only runs that finished, with their export, count: the others' rows are labelled again."""
    done: set[str] = set()
    for run in (run for location in earlier for run in _complete_predictions(location)):
        unit = run.units[0]
        for block in range(unit.n_blocks):
            done.update(map(str, result_ids(run, unit, block).tolist()))
    is_new = (str(name) not in done for name in dataset.ids().tolist())
    return np.flatnonzero(np.fromiter(is_new, bool, dataset.n_rows))


def _complete_predictions(location: str) -> Iterator[Run]:
    """The run at `location`, or the runs directly within that folder."""
    files, path = filesystem(location)
    if not files.isdir(path):
        raise InputError(f"skip_done names {location}, but there is no such folder")
    places = [location]
    if read_manifest(location) is None:
        folders = (
            entry["name"] for entry in files.ls(path, detail=True) if entry["type"] != "file"
        )
        places = [f"{location}/{name.rstrip('/').rpartition('/')[2]}" for name in folders]
    for place in places:
        manifest = read_manifest(place)
        if not manifest or manifest["kind"] != KIND or not manifest["complete"]:
            continue
        if manifest["request"]["task"] == "predict" and not manifest["export_pending"]:
            yield Run(Store(place, manifest))
