"""Named arrays, from any container: which are the features and labels, and which way up."""

import math
from collections.abc import Iterator

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.errors import NoLabelsError
from llknn_pipeline.form import Form
from llknn_pipeline.readers import names
from llknn_pipeline.readers.arrays.array import Variables, is_matrix, is_vector, one_a_sample
from llknn_pipeline.readers.joining import join_splits
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import (
    NONE,
    ROLES,
    Block,
    Reading,
    Request,
    counted_from_zero,
    rows_per_block,
)
from llknn_pipeline.readers.source import Source

_MAX_ALIGNED_BYTES = 256 << 20


def read(variables: Variables, request: Request, source: Source, *, rows_first: bool) -> Reading:
    """`rows_first` is false for MATLAB, where samples are as often columns as rows."""
    options = request.options
    for pattern in () if request.like else options.exclude:  # New data may well lack a variable.
        if not any(names.is_excluded(name, [pattern]) for name in variables):
            raise InputError(f"--exclude {pattern} matches no variable of {source}")
    variables = {
        name: array
        for name, array in variables.items()
        if not names.is_excluded(name, options.exclude)
    }

    def read_part(part: Variables, request: Request) -> Reading:
        return _Part(part, request, source, rows_first).reading()

    parts = {
        split: {name: array for name, array in variables.items() if names.split_of(name) == split}
        for split in ("train", "test")
    }
    if not parts["train"]:
        parts["train"] = {
            name: array for name, array in variables.items() if not names.split_of(name)
        }
    has_splits = all(any(map(is_matrix, part.values())) for part in parts.values())
    if options.features in variables and not (has_splits and not names.split_of(options.features)):
        split = names.split_of(options.features)
        stated = {getattr(options, role) for role in ROLES}
        own = {
            name: array
            for name, array in variables.items()
            if names.split_of(name) in (split, None) or name in stated
        }
        return read_part(own, request)
    if not has_splits:
        return read_part(variables, request)
    in_splits = parts["train"] | parts["test"]
    if others := [name for name in variables if name not in in_splits]:
        request.notes.append(f"variables left out (in neither split): {names.listed(others)}")
    return join_splits(parts, read_part, request, source)


def _stem(name: str) -> str:
    return names.without_split(name).rpartition("/")[2]


class _Part:
    """The variables of one split."""

    def __init__(self, variables: Variables, request: Request, source: Source, rows_first: bool):
        self.variables, self.request, self.source = variables, request, source
        self.options, self.rows_first = request.options, rows_first
        self.name = self._features()
        self.features = variables[self.name]
        self.used = {self.name}
        self.stems: dict[str, str] = {}  # Of each role's variable.

    def reading(self) -> Reading:
        text = {role: values for role in ROLES if (values := self._text(role)) is not None}
        if self.request.labelled and "labels" not in text:
            raise NoLabelsError(
                f"{self.source} has no labels for {self._described([self.name])}; it holds "
                f"{self._described(list(self.variables))}; give --labels NAME_OR_FILE"
            )
        in_rows = self._samples_are_rows(next(map(len, text.values()), self.request.n_rows))
        shape = self.features.shape
        n_rows, *sample = (shape if in_rows else (shape[-1], *shape[:-1])) or (1,)
        for role, values in text.items():
            if len(values) != n_rows:
                raise InputError(f"{self.source} has {n_rows} samples but {len(values)} {role}")
        if len(shape) == 1 and not text:
            raise InputError(f"{self.source}: {self.name!r} is a vector; save it as a matrix")
        width = math.prod(sample)
        check_width(width, self.source)
        way = "rows" if in_rows else "columns"
        self.request.notes.append(f"features: {self._described([self.name])}, samples in {way}")
        if unused := [name for name in self.variables if name not in self.used]:
            self.request.notes.append(f"variables left out: {names.listed(unused)}")
        grid = tuple(size for size in sample if size > 1)
        form = Form(
            width,
            image_shape=grid if len(grid) == 2 else None,
            id_column=self.stems.get("ids"),
            group_column=self.stems.get("groups"),
        )
        return Reading(form, self._blocks(text, n_rows, width, in_rows), n_rows)

    def _described(self, chosen: list[str]) -> str:
        shapes = (" x ".join(map(str, self.variables[name].shape)) or "1" for name in chosen)
        return (
            ", ".join(f"{name} ({shape})" for name, shape in zip(chosen[:12], shapes, strict=False))
            or "nothing"
        )

    def _find(self, wanted: str, option: str) -> str:
        """By its whole name, or by what it is called in either split."""
        found = (
            [wanted]
            if wanted in self.variables
            else [
                name
                for name in self.variables
                if names.without_split(name) == wanted.lower().strip("/")
            ]
        )
        if len(found) != 1:
            raise InputError(
                f"--{option} {wanted} is neither a file nor a variable of {self.source}, which "
                f"holds {self._described(list(self.variables))}"
            )
        return found[0]

    def _which(self, option: str, found: list[str]) -> InputError:
        # With its split left off, a name serves for both splits.
        stems = [names.without_split(name) if names.split_of(name) else name for name in found]
        choices = stems if all(stems) and len(set(stems)) == len(stems) else found
        return InputError(
            f"{self.source}: the {option} could be any of {self._described(found)}; give "
            + " or ".join(f"--{option} {name}" for name in choices[:4])
        )

    def _features(self) -> str:
        if self.options.features:
            name = self._find(self.options.features, "features")
            if self.variables[name].dtype.kind not in "biuf":
                raise InputError(f"{self.source}: {name!r} does not hold real numbers")
            return name
        stated = {
            self._find(name, role)
            for role in ROLES
            if (name := getattr(self.options, role)) not in (None, NONE)
        }
        numeric = [
            name
            for name, array in self.variables.items()
            if name not in stated and array.dtype.kind in "biuf" and len(array.shape) >= 2
        ]
        found = [name for name in numeric if is_matrix(self.variables[name])]
        if not found:
            found = [name for name in numeric if names.suggests_features(_stem(name))] or numeric
        if len(found) > 1:
            plain = [name for name in found if not one_a_sample(self.variables[name])]
            found = plain or [name for name in found if not names.suggests_labels(_stem(name))]
        if len(found) > 1:
            raise self._which("features", found)
        if not found:
            raise InputError(
                f"{self.source} has no matrix of real numbers (one of objects needs "
                f".astype(float)); it holds {self._described(list(self.variables))}"
            )
        return found[0]

    def _text(self, role: str) -> list[str] | None:
        wanted = getattr(self.options, role)
        if wanted == NONE:
            return None
        name = self._find(wanted, role) if wanted else self._infer(role)
        if name is None:
            return None
        values = one_a_sample(self.variables[name], self._ends)
        if values is None:
            raise InputError(
                f"{self.source}: the {role} {self._described([name])} are neither one value a "
                "sample nor one-hot"
            )
        self.used.add(name)
        self.stems[role] = _stem(name)
        one_hot = "" if is_vector(self.variables[name]) else ", one-hot, classes counted from 0"
        self.request.notes.append(f"{role}: {name}{one_hot}")
        return values

    @property
    def _ends(self) -> tuple[int, ...]:
        return self.features.shape[:1] + self.features.shape[-1:]

    def _infer(self, role: str) -> str | None:
        stated = {self.options.ids, self.options.groups}
        free = [name for name in self.variables if name not in self.used | stated]
        fitting = [name for name in free if set(self.variables[name].shape) & set(self._ends)]
        if role == "groups":
            known = self.request.labelled and self.request.like and self.request.like.group_column
            return next((name for name in fitting if _stem(name) == known), None)
        if role == "ids":
            found = [name for name in fitting if _stem(name) == self.request.id_column]
            found = found or [name for name in fitting if names.suggests_ids(_stem(name))]
            found = [name for name in found if is_vector(self.variables[name])]
            return found[0] if len(found) == 1 else None
        named = [name for name in free if names.suggests_labels(_stem(name))]
        # A lone name such as `y` with the wrong length is an error to report, not an absence.
        found = [name for name in named if name in fitting] or [
            name
            for name in named
            if names.without_split(name) in ("y", "labels", "label", "target")
        ]
        if len(found) > 1:
            found = [name for name in found if self._could_be_labels(name)] or found
        if not found and self.request.labelled is not False:
            found = [name for name in fitting if self._could_be_labels(name)]
        if len(found) > 1 and self.request.labelled is not False:
            raise self._which("labels", found)
        return found[0] if len(found) == 1 else None

    def _could_be_labels(self, name: str) -> bool:
        values = one_a_sample(self.variables[name], self._ends) or []
        is_whole = self.variables[name].dtype.kind != "f" or not any(
            "." in value for value in values
        )
        return is_whole and len(set(values)) < len(values) and not names.suggests_ids(_stem(name))

    def _samples_are_rows(self, n_rows: int | None) -> bool:
        if self.options.samples_in or len(self.features.shape) < 2:
            return self.options.samples_in != "columns"
        shape, like = self.features.shape, self.request.like
        ways = {True: (shape[0], math.prod(shape[1:])), False: (shape[-1], math.prod(shape[:-1]))}
        if n_rows is not None:
            ways = {way: size for way, size in ways.items() if size[0] == n_rows}
            if not ways:
                raise InputError(
                    f"{self.source}: {n_rows} labels fit neither side of "
                    f"{self._described([self.name])}"
                )
        elif self.rows_first:
            return True
        if like:
            ways = {way: size for way, size in ways.items() if size[1] == like.width} or ways
        if len(ways) > 1 and not self.rows_first:
            raise InputError(
                f"{self.source}: the samples of {self._described([self.name])} could be its rows "
                "or its columns; give --samples-in rows or --samples-in columns"
            )
        return True in ways

    def _blocks(
        self, text: dict[str, list[str]], n_rows: int, width: int, in_rows: bool
    ) -> Iterator[Block]:
        step = rows_per_block(width)
        # Whole stored chunks, so that none is decompressed twice.
        if chunks := getattr(self.features, "chunks", None):
            chunk = chunks[0 if in_rows else -1]
            most = max(step, _MAX_ALIGNED_BYTES // (width * self.features.dtype.itemsize))
            step = max(chunk, step - step % chunk) if chunk <= most else most
        if not n_rows:
            yield Block(np.empty((0, width)), text, counted_from_zero(self.source, 0))
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            values = (
                self.features[rows] if in_rows else np.moveaxis(self.features[..., rows], -1, 0)
            )
            yield Block(
                np.reshape(values, (-1, width)),
                {role: column[rows] for role, column in text.items()},
                counted_from_zero(f"{self.source}, {self.name!r}", start),
            )
