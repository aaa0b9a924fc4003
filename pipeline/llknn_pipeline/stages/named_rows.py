"""Reading only the rows that have certain ids."""

from collections.abc import Sequence

import numpy as np

from llknn.errors import InputError
from llknn.training_set import text_digests
from llknn_pipeline.form import Form
from llknn_pipeline.stages.history import History
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.row_keys import id_part

_IDS_A_PART = 1 << 20


class OnlyIds(History):
    """A history in which every other row is done, so that an import stores only these."""

    def __init__(self, ids: Sequence[str], form: Form) -> None:
        super().__init__([], form, model="")
        self._wanted = text_digests(ids)

    def may_want(self, ids: list[str]) -> np.ndarray:
        return np.isin(text_digests(ids), self._wanted)

    def to_label(self, keys: np.ndarray) -> np.ndarray:
        return np.isin(id_part(keys), self._wanted)

    def has_labelled(self, keys: np.ndarray) -> np.ndarray:
        return ~self.to_label(keys)

    def count_by_another_model(self, keys: np.ndarray) -> int:
        return 0


def rows_with_ids(dataset: Dataset, ids: Sequence[str], source: str) -> np.ndarray:
    """The one row of each id. No features are read."""
    rows_of = _rows_by_stored_id(dataset, ids) if dataset.has_ids else _rows_by_number(dataset, ids)
    for name in ids:
        if len(rows := rows_of.get(name, [])) != 1:
            hint = "" if rows else f"; its ids are {_kind_of_ids(dataset)}"
            raise InputError(f"{source} has {len(rows) or 'no'} rows with the id {name!r}{hint}")
    return np.array([rows_of[name][0] for name in ids])


def _rows_by_number(dataset: Dataset, ids: Sequence[str]) -> dict[str, list[int]]:
    numbers = (int(name) for name in ids if name.isdecimal() and len(name) < 20)
    return {str(number): [number] for number in numbers if number < dataset.n_rows}


def _rows_by_stored_id(dataset: Dataset, ids: Sequence[str]) -> dict[str, list[int]]:
    import pyarrow as pa
    import pyarrow.compute as pc

    rows_of: dict[str, list[int]] = {}
    for start in range(0, dataset.n_rows, _IDS_A_PART):
        stored = dataset.store.read("ids", slice(start, start + _IDS_A_PART)).tolist()
        for at in pc.indices_nonzero(pc.is_in(pa.array(stored), pa.array(ids))).to_pylist():
            rows_of.setdefault(stored[at], []).append(start + at)
    return rows_of


def _kind_of_ids(dataset: Dataset) -> str:
    if dataset.image_folder:
        return "the images' paths within it"
    if not dataset.has_own_ids:
        return "its rows' numbers, from 0"
    column = dataset.form.id_column
    return f"in the column {column!r}" if column else "text of its own"
