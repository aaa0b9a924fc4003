"""The checks that rows pass on their way into a store, whatever their format."""

import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from llknn.errors import InputError
from llknn.preprocessing.precision import needs_float64
from llknn_pipeline.class_names import class_value
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.limits import MAX_CLASSES
from llknn_pipeline.readers.reading import Block, Request
from llknn_pipeline.readers.second_files import SecondFile
from llknn_pipeline.readers.tables.columns.column import Column

_N_LISTED_FAULTS = 20


def attach(
    blocks: Iterable[Block],
    role: str,
    file: SecondFile,
    id_column: str | None,
    request: Request,
    source: object,
) -> Iterator[Block]:
    """Give rows their values from a second file: by id where both have ids, else in order."""
    n_rows, by_key = 0, None
    for block in blocks:
        ids = block.text.get("ids", [])
        if n_rows == 0 and ids and (key := _key_column(file, ids, id_column, source)):
            by_key = file.by_key(key)
            request.notes.append(f"{role}: joined by id" + f", on {key.name!r}" * bool(key.name))
        start, n_rows = n_rows, n_rows + len(block.features)
        if by_key is not None:
            block.text[role] = [_look_up(by_key, key) or "" for key in ids]
        else:
            block.text[role] = file.values[start:n_rows]
        if by_key is not None or n_rows <= len(file.values):
            yield block
    if by_key is None and n_rows != len(file.values):
        raise InputError(
            f"{source} has {n_rows} rows, but {file.source} has {len(file.values)} {role}"
            + f"; if {file.values[0]!r} is its header, rename it {role[:-1]!r}"
            * (len(file.values) == n_rows + 1)
        )


def _key_column(
    file: SecondFile, ids: list[str], id_column: str | None, source: object
) -> Column | None:
    """The file's column of the data's ids, or None if its rows are simply in the data's order."""

    def count_found(key: Column) -> int:
        known = dict.fromkeys(key.cells, "")
        return sum(_look_up(known, each) is not None for each in ids)

    def could_be_ids(key: Column) -> bool:
        is_namesake = id_column is not None and plain_name(key.name) == plain_name(id_column)
        return is_namesake or key.is_text or names.may_name_ids(key.name)

    likely = list(filter(could_be_ids, file.keys))
    likely.sort(key=lambda key: (-count_found(key), names.suggests_row_numbers(key.name)))
    if likely and count_found(likely[0]):
        return likely[0]
    # A count or a rank may share some values with the ids by chance, or with row numbers all.
    for key in file.keys:
        if count_found(key) == len(ids) and list(key.cells[: len(ids)]) != ids:
            if not Column("", ids).counts_rows:
                return key
            raise InputError(
                f"{file.source}: column {key.name!r} could hold the ids of {source}, in another "
                "order; name it 'id' if it does, and give --ids none if not"
            )
    if not all(key.counts_rows for key in likely):
        raise InputError(f"{file.source} has none of the ids of {source}, such as {ids[0]!r}")
    return None


def _look_up(by_key: dict[str, str], key: str) -> str | None:
    """An image is listed by its path, its name, or its name with no extension."""
    name = key.rpartition("/")[2]
    spellings = (key, name, name.rpartition(".")[0])
    return next((by_key[each] for each in spellings if each and each in by_key), None)


def refusal(faults: dict[int, str]) -> InputError:
    return InputError(f"{faults[min(faults)]} (--skip-bad-rows leaves such rows out)")


class Screen:
    """Stops at the first bad row, or if asked leaves bad rows out and keeps their list."""

    def __init__(self, request: Request, source: object, *, numbers_rows: bool = False) -> None:
        """With `numbers_rows`, rows without ids get their numbers, as some will be dropped."""
        self._request, self._source = request, source
        self._numbers_rows = numbers_rows or request.options.skip_bad_rows
        self.has_numbered_rows = False
        # Rows that are to be labelled need no labels, even where some of them have one.
        are_labels_optional = request.labelled is False and request.options.labels is None
        self._optional_roles = {"ids", "labels"} if are_labels_optional else {"ids"}
        self._has_unlabelled_rows = False
        self.in_float64 = bool(request.like and request.like.in_float64)
        self._classes: set[str] = set()
        self._n_seen = 0
        self.n_rows = 0
        self.n_train: int | None = None
        self.skipped: list[str] = []

    def passed(self, block: Block) -> Block:
        """The block's good rows, as float32 unless the first rows show that to be too coarse."""
        if not self._n_seen and not self._request.like:
            self.in_float64 = needs_float64(np.delete(block.features, list(block.faults), axis=0))
        with np.errstate(over="ignore", invalid="ignore"):
            features = block.features.astype(np.float32, copy=False)
        self._note_label_gaps(block)
        faults = (
            _missing_text(block, self._optional_roles) | _non_finite(block, features) | block.faults
        )
        if self.in_float64:
            features = block.features.astype(np.float64, copy=False)
        text, n_seen = block.text, self._n_seen + len(features)
        if faults and not self._request.options.skip_bad_rows:
            raise refusal(faults)
        if self._numbers_rows and "ids" not in text:
            # Rows keep their numbers, so that results still line up with the file.
            text = {"ids": list(map(str, range(self._n_seen, n_seen)))} | text
            self.has_numbered_rows = True
        good = Block(features, text, block.place, file_digests=block.file_digests)
        if faults:
            self.skipped += [faults[row] for row in sorted(faults)]
            good = good.taken(np.isin(np.arange(len(features)), list(faults), invert=True))
        self._classes.update(good.text.get("labels", ()))
        if len(self._classes) > MAX_CLASSES:
            raise InputError(
                f"{self._source} has over {MAX_CLASSES:,} classes, the limit; check --labels"
            )
        if block.is_test and self.n_train is None:
            self.n_train = self.n_rows
        self._n_seen, self.n_rows = n_seen, self.n_rows + len(good.features)
        return good

    def _note_label_gaps(self, block: Block) -> None:
        if "labels" in self._optional_roles and len(block.features):
            self._has_unlabelled_rows |= not all(block.text.get("labels", [""]))

    @property
    def has_label_gaps(self) -> bool:
        return self._has_unlabelled_rows and bool(self._classes)

    def conclude(self, width: int, *, may_be_empty: bool) -> list[str]:
        """Notes on all the rows together."""
        if may_be_empty and not self._n_seen:
            return ["no rows"]
        if self.n_rows == 0 or self.n_train in (0, self.n_rows):
            first = f"; the first bad one is {self.skipped[0]}" if self.skipped else ""
            part = " in one of its splits" if self.n_rows else ""
            raise InputError(f"{self._source} has no usable rows{part}{first}")
        self._classes = {unicodedata.normalize("NFC", name) for name in self._classes}
        classes = f"{len(self._classes):,} classes" if self._classes else "no labels"
        classes = "labels left out, as some rows have none" if self.has_label_gaps else classes
        notes = [f"{self.n_rows:,} rows x {width:,} features, {classes}"]
        if self.n_train:
            notes.append(
                f"{self.n_train:,} training rows, then {self.n_rows - self.n_train:,} test rows"
            )
        if self.in_float64:
            notes.append("kept in float64, as float32 would blur a column that lies far from zero")
        spellings: dict[object, str] = {}
        for name in sorted(self._classes):
            if (other := spellings.setdefault(class_value(name.casefold()), name)) != name:
                notes.append(f"labels spelled in two ways are two classes: {other!r}, {name!r}")
                break
        notes += [f"skipped {fault}" for fault in self.skipped[:_N_LISTED_FAULTS]]
        if len(self.skipped) > _N_LISTED_FAULTS:
            notes.append(
                f"skipped {len(self.skipped):,} rows in all; see the store's 'skipped' array"
            )
        return notes


def _non_finite(block: Block, features: np.ndarray) -> dict[int, str]:
    if block.features.dtype.kind != "f" or (is_finite := np.isfinite(features)).all():
        return {}
    faults = {}
    for row in np.flatnonzero(~is_finite.all(axis=1)).tolist():
        column = int(is_finite[row].argmin())
        value = block.features[row, column]
        cause = "missing or NaN" if np.isnan(value) else "infinite or too large for float32"
        faults[row] = f"{block.place(row, column)}: the value is {cause}"
    return faults


def _missing_text(block: Block, optional_roles: set[str]) -> dict[int, str]:
    return {
        row: f"{block.place(row, None)}: the {role[:-1]} is missing"
        for role, values in block.text.items()
        if role not in optional_roles and "" in values
        for row, value in enumerate(values)
        if not value
    }
