"""Choosing the columns of ids and of groups."""

from functools import partial

from llknn.preprocessing.column_sample import ROWS_TO_TELL
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.reading import NONE
from llknn_pipeline.readers.tables.columns.choice import Choice


def take_known_ids(choice: Choice) -> None:
    """The column that held the ids before does so again, whatever this batch has in it."""
    known = choice.request.id_column
    if choice.options.ids is not None or known is None or known == NONE or not choice.like:
        return
    found = [at for at in choice.free if plain_name(choice.names[at]) == plain_name(known)]
    if not choice.named:
        # Positions shift as the labels come and go, and labels repeat where ids do not.
        n_spare = len(choice.free) - choice.like.width
        found = [
            at for at in found if n_spare > 1 or (n_spare == 1 and not _is_label_like(choice, at))
        ]
    has_better = names.suggests_row_numbers(known) and any(map(names.means_ids, choice.names))
    if found and not has_better:
        choice.assign("ids", found[0])


def take_known_groups(choice: Choice) -> None:
    """Labelled rows that join a model's, or test it, have their groups where those had."""
    known = choice.like and choice.like.group_column
    if known and choice.named and choice.request.labelled and choice.options.groups is None:
        found = [at for at in choice.free if plain_name(choice.names[at]) == plain_name(known)]
        if found and all(map(str.strip, choice.columns[found[0]].cells)):
            choice.assign("groups", found[0])


def take_ids(choice: Choice) -> list[int]:
    """An id left among the features would give the class away in a sorted file.

    Returns columns such as `activityID`, which are no features but may yet be the labels.
    """
    if choice.options.ids == NONE and not choice.named:
        return []
    found = [at for at in choice.free if choice.named and _looks_like_ids(choice, at)]
    first = choice.free[:1]
    is_spare = not choice.like or len(choice.free) > choice.like.width
    if first and first[0] not in found and is_spare and choice.columns[first[0]].counts_rows:
        found += first
    # A column named `id` holds the ids even if one repeats. Others must prove it by their
    # values, which they may not do where earlier runs have numbered the rows.
    may_guess = choice.request.id_column != NONE
    fitting = [
        at
        for at in found
        if names.means_ids(choice.names[at]) or (may_guess and not choice.columns[at].repeats)
    ]
    fitting.sort(key=partial(_doubt_as_ids, choice))
    if fitting and "ids" not in choice.roles and choice.options.ids != NONE:
        choice.assign("ids", fitting[0])
    found = [at for at in found if at in choice.free]
    keys = [at for at in found if names.is_camel_case_key(choice.names[at])]
    keys = [at for at in keys if choice.columns[at].repeats]
    choice.leave_out([at for at in found if at not in keys], "like ids")
    return keys


def take_text_ids(choice: Choice) -> None:
    text = [at for at in choice.free if choice.columns[at].is_text]
    unique = [at for at in text if not choice.columns[at].repeats]
    is_long = len(choice.columns[0].cells) >= ROWS_TO_TELL
    is_wanted = choice.options.ids is None and "ids" not in choice.roles
    is_wanted = is_wanted and choice.request.id_column is None
    # In a short batch with no header, a column of categories may have no cell twice.
    is_wanted = is_wanted and (choice.named or not (choice.like and choice.like.categorical))
    if is_wanted and len(unique) == 1 and (is_long or len(text) > 1):
        choice.assign("ids", unique[0])


def _is_label_like(choice: Choice, at: int) -> bool:
    cells = choice.columns[at].cells
    return 2 * len(set(cells)) <= len(cells)


def _looks_like_ids(choice: Choice, at: int) -> bool:
    name, column = choice.names[at], choice.columns[at]
    if column.is_index:
        return True
    if plain_name(name) == "name" and column.repeats:
        return False
    if names.suggests_ids(name) or names.suggests_a_key(name):
        return column.is_whole
    is_long = len(column.cells) >= ROWS_TO_TELL
    if names.may_name_ids(name) and is_long and not column.repeats:
        return column.is_whole
    return column.is_serial


def _doubt_as_ids(choice: Choice, at: int) -> tuple[bool, bool]:
    """Of several columns like ids, one that only numbers the rows is the last choice."""
    name = choice.names[at]
    is_named = names.suggests_ids(name) or names.suggests_a_key(name)
    return names.suggests_row_numbers(name), not (is_named or choice.columns[at].is_index)
