"""The checks that rows pass on their way into a store, whatever their format."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from llknn.errors import InputError
from llknn.precision import needs_float64
from llknn.preprocessing.table_cells import codes_of_cells
from llknn.raw_rows import RawRows, held_values
from llknn_pipeline.class_names import class_value
from llknn_pipeline.form import Form
from llknn_pipeline.readers.census import Census
from llknn_pipeline.readers.limits import MAX_CLASSES
from llknn_pipeline.readers.reading import Block, ReadRequest

_N_LISTED_FAULTS = 20


def refusal(faults: dict[int, str]) -> InputError:
    """The error for the first of these bad rows."""
    return InputError(f"{faults[min(faults)]} (--skip-bad-rows leaves such rows out)")


class Screen:
    """Stops at the first bad row, or if asked leaves bad rows out and keeps their list."""

    def __init__(
        self, request: ReadRequest, form: Form, source: object, *, numbers_rows: bool = False
    ) -> None:
        """With `numbers_rows`, rows without ids get their numbers, as some will be dropped."""
        self._request, self._source = request, source
        self._numbers_rows = numbers_rows or request.options.skip_bad_rows
        self.has_numbered_rows = False
        # Rows that are to be labelled need no labels, even where some of them have one.
        are_labels_optional = request.labelled is False and request.options.labels is None
        self._optional_roles = {"ids", "labels"} if are_labels_optional else {"ids"}
        self._has_unlabelled_rows = False
        self.in_float64 = bool(request.like and request.like.in_float64)
        # A gap in an extractor's output is a fault.
        self._takes_gaps = not form.recipe and (request.like is None or request.like.takes_gaps)
        self._census = Census(form)
        # Where files were joined. With a column of numbers, its name is a bad cell anyway.
        is_all_words = len(form.categorical) == form.width
        self._header = codes_of_cells(form.columns) if form.columns and is_all_words else None
        self._classes: set[str] = set()
        self._n_seen = 0
        self.n_rows = 0
        self.n_train: int | None = None
        self.skipped: list[str] = []

    def passed(self, block: Block) -> Block:
        """The block's good rows, as float32 unless the first rows show that to be too coarse."""
        if not self._n_seen and not self._request.like and block.texts is None:
            self.in_float64 = needs_float64(block.features[_good_rows(block, block.faults)])
        with np.errstate(over="ignore", invalid="ignore"):
            features = block.features.astype(np.float32, copy=False)
        self._note_label_gaps(block)
        faults = _empty_texts(block) | _missing_text(block, self._optional_roles)
        is_finite = block.features.dtype.kind != "f" or np.isfinite(held_values(features)).all()
        if not is_finite:
            faults |= _non_finite(block, features, takes_gaps=self._takes_gaps)
        if self._header is not None:
            for row in np.flatnonzero((features == self._header).all(axis=1)).tolist():
                faults[row] = f"{block.row(row)} repeats the header"
        faults |= block.faults
        if self.in_float64:
            features = block.features.astype(np.float64, copy=False)
        text, n_seen = block.text, self._n_seen + len(features)
        if faults and not self._request.options.skip_bad_rows:
            raise refusal(faults)
        if self._numbers_rows and "ids" not in text:
            # Rows keep their numbers, so that results still line up with the file.
            text = {"ids": list(map(str, range(self._n_seen, n_seen))), **text}
            self.has_numbered_rows = True
        good = replace(block, features=features, text=text, faults={})
        if faults:
            self.skipped += [faults[row] for row in sorted(faults)]
            good = good.taken(_good_rows(block, faults))
        self._census.count(good.features, has_gaps=not is_finite)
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
        """Refuse a source with no usable rows, or else give the notes on all its rows."""
        if may_be_empty and not self._n_seen:
            return ["no rows"]
        has_an_empty_split = self.n_train in (0, self.n_rows)
        if self.n_rows == 0 or has_an_empty_split:
            first = f"; the first bad one is {self.skipped[0]}" if self.skipped else ""
            part = " in one of its splits" if self.n_rows else ""
            raise InputError(f"{self._source} has no usable rows{part}{first}")
        classes = {unicodedata.normalize("NFC", name) for name in self._classes}
        if self.has_label_gaps:
            labels = "labels left out, as some rows have none"
        else:
            labels = f"{len(classes):,} classes" if classes else "no labels"
        notes = [f"{self.n_rows:,} rows x {width:,} features, {labels}"]
        if self.n_train:
            notes.append(
                f"{self.n_train:,} training rows, then {self.n_rows - self.n_train:,} test rows"
            )
        if self.in_float64:
            notes.append("kept in float64, as float32 would blur a column that lies far from zero")
        notes += self._census.notes()
        return notes + _note_on_spellings(classes) + _notes_on_skipped(self.skipped)


def _note_on_spellings(classes: set[str]) -> list[str]:
    """The first two classes that are probably meant as one, such as `Cat` and `cat`."""
    spellings: dict[object, str] = {}
    for name in sorted(classes):
        if (other := spellings.setdefault(class_value(name.casefold()), name)) != name:
            return [f"labels spelled in two ways are two classes: {other!r}, {name!r}"]
    return []


def _notes_on_skipped(skipped: list[str]) -> list[str]:
    notes = [f"skipped {fault}" for fault in skipped[:_N_LISTED_FAULTS]]
    if len(skipped) > _N_LISTED_FAULTS:
        notes.append(f"skipped {len(skipped):,} rows in all; see the store's 'skipped' array")
    return notes


def _good_rows(block: Block, faults: dict[int, str]) -> np.ndarray:
    return np.isin(np.arange(len(block.features)), list(faults), invert=True)


def _marked(features: RawRows, test: Callable[[np.ndarray], np.ndarray]) -> RawRows:
    """Which values pass a `test` that zero does not."""
    if isinstance(features, np.ndarray):
        return test(features)
    return features.with_values(test(features.data))


def _non_finite(block: Block, features: RawRows, *, takes_gaps: bool) -> dict[int, str]:
    is_bad = _marked(features, np.isinf if takes_gaps else lambda values: ~np.isfinite(values))
    faults = {}
    for row in np.flatnonzero(is_bad.sum(axis=1)).tolist():
        column = int(is_bad[[row]].nonzero()[1][0])
        is_gap = np.isnan(block.features[row, column])
        cause = "missing or NaN" if is_gap else "infinite or too large for float32"
        faults[row] = f"{block.place(row, column)}: the value is {cause}"
    if not block.has_columns:
        n_gaps = _marked(features, np.isnan).sum(axis=1)
        for row in np.flatnonzero(n_gaps == features.shape[1]).tolist():
            faults[row] = f"{block.row(row)}: every value is missing or NaN"
    return faults


def _missing_text(block: Block, optional_roles: set[str]) -> dict[int, str]:
    return {
        row: f"{block.place(row, None)}: the {role.removesuffix('s')} is missing"
        for role, values in block.text.items()
        if role not in optional_roles and "" in values
        for row, value in enumerate(values)
        if not value
    }


def _empty_texts(block: Block) -> dict[int, str]:
    """A network gives them a vector too, and so they would get a label that means nothing."""
    rows = (row for row, text in enumerate(block.texts or ()) if not text)
    return {row: f"{block.row(row)}: the text is empty" for row in rows}
