"""Choosing the columns of categories, and leaving out text that is of no use or would mislead."""

import re

from llknn.errors import InputError
from llknn_pipeline.form import column_key, positions_by_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.tables.columns.choice import Choice
from llknn_pipeline.readers.tables.columns.column import Column


def stated_categories(choice: Choice) -> list[int]:
    """Those that `--categories` names. New data has the training data's instead."""
    stated, like = choice.options.categories, choice.like
    if not stated:
        return []
    found = choice.matching([stated], "categories")
    if like is None:
        return found
    numbers = {
        column_key(n) for at, n in enumerate(like.columns or ()) if at not in like.categorical
    }
    if odd := [at for at in found if column_key(choice.names[at]) in numbers]:
        raise InputError(
            f"--categories names {choice.listed(odd)}, which held numbers in the training data"
        )
    return []


def leave_out_other_text(choice: Choice) -> None:
    """From the free columns, which are about to become the features."""

    def text() -> list[int]:
        return [at for at in choice.free if choice.columns[at].is_text]

    if choice.like and not choice.like.categorical:
        choice.leave_out([at for at in text() if not choice.columns[at].holds_quantities], "text")
    choice.leave_out([at for at in text() if choice.columns[at].holds_dates], "dates")
    choice.leave_out([at for at in text() if choice.columns[at].is_free_text], "text")
    choice.leave_out([at for at in text() if _names_splits(choice.columns[at])], "splits")
    choice.leave_out([at for at in text() if _names_people(choice.columns[at])], "like groups")


def leave_out_label_copies(choice: Choice) -> None:
    copies = [at for at in choice.free if choice.named and _copies_the_labels(choice, at)]
    choice.leave_out(copies, "they give the class away")


def categorical_features(choice: Choice, features: list[int], stated: list[int]) -> tuple[int, ...]:
    """Their places among the `features`. New data is read as the training data was."""
    like = choice.like
    if like is None:
        return tuple(
            place
            for place, at in enumerate(features)
            if at in stated or choice.columns[at].holds_categories
        )
    if like.categorical and like.columns and choice.named:
        chosen = [choice.names[at] for at in features]
        in_training = positions_by_name(like.columns, chosen, "the training data")
        return tuple(place for place, at in enumerate(in_training) if at in like.categorical)
    return like.categorical if len(features) == like.width else ()


def _names_splits(column: Column) -> bool:
    return all(names.is_a_split(cell) for cell in set(column.filled))


def _names_people(column: Column) -> bool:
    """Such as `patient` with `P017`. As a feature it would let a model know the person again."""
    is_numbered = (re.search(r"\d", cell) for cell in column.filled)
    return names.suggests_people(column.name) and all(is_numbered)


def _copies_the_labels(choice: Choice, at: int) -> bool:
    """A column may decide the class and still be a fair feature, so its name must say so too.

    A Hive folder needs no such name, as tables are often partitioned by their class.
    """
    column, labels_at = choice.columns[at], choice.roles.get("labels")
    if labels_at is None:  # They are in another file, so the name is all there is to go by.
        return names.mentions_labels(column.name) and column.is_text
    labels = choice.columns[labels_at]
    if not (column.is_partition or names.mentions_labels(column.name, labels.name)):
        return False
    n_values, n_classes = len(set(column.cells)), len(set(labels.cells))
    if not column.is_whole or len(set(zip(column.cells, labels.cells, strict=True))) > n_values:
        return False
    # Any column decides the class in the first rows of a sorted file, as do distinct cells.
    is_finer = n_classes > 1 and 2 * n_values <= len(column.cells)
    is_finer = is_finer and (column.is_text or column.is_partition)  # Not `y`, a coordinate.
    return is_finer or (n_values == n_classes and (column.repeats or column.is_partition))
