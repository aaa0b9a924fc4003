"""The order in which roles are given: from the surest to the least sure."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from llknn_pipeline.form import Form, plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.reading import NONE, ROLES, ReadRequest, Role
from llknn_pipeline.readers.tables.columns.categories import (
    categorical_features,
    leave_out_label_copies,
    leave_out_other_text,
    stated_categories,
)
from llknn_pipeline.readers.tables.columns.choice import Choice
from llknn_pipeline.readers.tables.columns.column import Column
from llknn_pipeline.readers.tables.columns.features import (
    check_features,
    other_vectors,
    stated_features,
    vector_column,
)
from llknn_pipeline.readers.tables.columns.keys import (
    take_ids,
    take_known_groups,
    take_known_ids,
    take_text_ids,
)
from llknn_pipeline.readers.tables.columns.labels import infer_labels, take_named_labels
from llknn_pipeline.readers.tables.columns.texts import leave_out_other_prose, text_column


@dataclass(frozen=True)
class Layout:
    """The positions of the features and of each role's column."""

    features: list[int]
    roles: dict[Role, int]
    form: Form
    kept: list[int]  # Of the form's `kept_columns`.
    holds_vectors: bool = False  # Then `features` is their one column.

    @property
    def holds_texts(self) -> bool:
        """Then `features` is their one column, and the form has no width yet."""
        return self.form.text_column is not None

    @cached_property
    def number_places(self) -> list[int]:
        """The places among the features of those that are no categories."""
        if self.holds_texts:
            return []
        return sorted(set(range(len(self.features))) - set(self.form.categorical))


def lay_out(columns: list[Column], named: bool, request: ReadRequest, source: object) -> Layout:
    if request.wants_texts and request.like:  # No column of numbers is to be matched.
        request = replace(request, like=replace(request.like, width=0, columns=None))
    choice = Choice(columns, named, request, source)
    kept = [choice.find(name, "keep-columns") for name in choice.options.kept_names]
    for role in ROLES:
        if (name := getattr(choice.options, role)) not in (None, NONE):
            choice.assign(role, choice.find(name, role))
    take_known_ids(choice)
    take_known_groups(choice)
    choice.leave_out(choice.matching(choice.options.exclude, "exclude"), "excluded")
    choice.leave_out([at for at in choice.free if choice.columns[at].is_opaque], "records or bytes")
    if request.wants_texts:
        return _lay_out_texts(choice, kept)
    vector = vector_column(choice)
    features = stated_features(choice) if vector is None else [vector]
    categories = stated_categories(choice)
    choice.free = sorted(set(choice.free) - {*(features or ()), *categories})
    choice.leave_out(other_vectors(choice), "vectors")
    _infer_roles(choice, features_are_free=features is None)
    if features is None:
        if not choice.like or len(choice.free) > choice.like.width:
            leave_out_other_text(choice)
            leave_out_label_copies(choice)
        features = choice.free
    else:
        choice.leave_out(choice.free, "not among the features")
    features = sorted({*features, *categories}) if categories else features
    categorical = categorical_features(choice, features, categories) if vector is None else ()
    check_features(choice, features, categorical)
    form = replace(_form(choice, features), categorical=categorical)
    if vector is None:
        chosen = f": {choice.listed(features)}" if choice.named else ""
        choice.request.notes.append(f"features: {len(features):,} columns{chosen}")
        return Layout(features, choice.roles, form, kept)
    choice.request.notes.append(f"features: the vectors in column {choice.names[vector]!r}")
    width = choice.columns[vector].vector_width
    check_width(width, choice.source)
    form = replace(form, width=width, columns=None, vector_column=choice.names[vector])
    return Layout(features, choice.roles, form, kept, holds_vectors=True)


def _lay_out_texts(choice: Choice, kept: list[int]) -> Layout:
    at = text_column(choice)
    choice.free.remove(at)
    choice.leave_out(other_vectors(choice), "vectors")
    leave_out_other_prose(choice)
    _infer_roles(choice, features_are_free=False)
    choice.leave_out(choice.free, "not among the features")
    choice.request.notes.append(f"features: the texts in column {choice.names[at]!r}")
    form = replace(_form(choice, [at]), width=0, columns=None, text_column=choice.names[at])
    return Layout([at], choice.roles, form, kept)


def _infer_roles(choice: Choice, *, features_are_free: bool) -> None:
    take_named_labels(choice)
    keys = take_ids(choice)
    take_text_ids(choice)
    if "labels" not in choice.roles and choice.options.labels != NONE:
        infer_labels(choice, features_are_free=features_are_free)
    choice.leave_out([at for at in keys if at in choice.free], "like ids")


def _form(choice: Choice, features: list[int]) -> Form:
    chosen = tuple(choice.names[at] for at in features)
    repeated = [name for name, count in Counter(map(plain_name, chosen)).items() if count > 1]
    if choice.named and repeated:
        choice.request.notes.append(f"repeated column names: {names.listed(repeated)}")
    used, at = {*features, *choice.roles.values()}, choice.roles.get("labels")
    end = None if at is None else "first" if at < min(features) else "last"
    return Form(
        len(features),
        columns=chosen if choice.named else None,
        image_shape=_pixel_grid(chosen),
        label_column=choice.names[at] if at is not None and choice.named else None,
        label_end=end if at is not None and not min(features) < at < max(features) else None,
        id_column=choice.names[choice.roles["ids"]] if "ids" in choice.roles else None,
        left_out=tuple(n for at, n in enumerate(choice.names) if at not in used and choice.named),
        group_column=choice.names[choice.roles["groups"]] if "groups" in choice.roles else None,
        kept_columns=choice.options.kept_names,
    )


def _pixel_grid(columns: tuple[str, ...]) -> tuple[int, int] | None:
    """The image that names such as `pixel_0_0` or `1x1` spell out, row by row."""
    found = [re.fullmatch(r"(?:pixel_?)(\d+)_(\d+)|(\d+)x(\d+)", name.lower()) for name in columns]
    cells = [tuple(int(part) for part in match.groups() if part) for match in found if match]
    rows, across = sorted({cell[0] for cell in cells}), sorted({cell[1] for cell in cells})
    is_grid = len(cells) == len(columns) == len(rows) * len(across)
    return (len(rows), len(across)) if is_grid and cells == list(product(rows, across)) else None
