"""Choosing the one column of texts that a network embeds."""

from llknn.errors import InputError
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.tables.columns.choice import Choice
from llknn_pipeline.readers.tables.columns.column import Column


def text_column(choice: Choice) -> int:
    """The one that `--features` names, else the training data's, else the only free text."""
    if choice.options.categories:
        raise InputError("texts can be the features only by themselves; leave out --categories")
    found = _stated(choice) or _known(choice) or _inferred(choice)
    if len(found) > 1:
        raise InputError(
            f"{choice.source}: --embed takes one column of texts, not {choice.listed(found)}; "
            "give --features COLUMN"
        )
    if not found and choice.like and choice.like.text_column:
        raise InputError(
            f"{choice.source} lacks the training column {choice.like.text_column!r}; give "
            "--features COLUMN"
        )
    if not found:
        raise InputError(
            f"{choice.source} has no column of free text for --embed; give --features COLUMN, "
            f"one of {names.listed(choice.names)}"
        )
    if (column := choice.columns[found[0]]).vector_width or column.is_opaque:
        raise InputError(f"{choice.source}: column {column.name!r} holds no texts to embed")
    return found[0]


def leave_out_other_prose(choice: Choice) -> None:
    """Such as a subject beside the body, which would otherwise pass for the ids or the labels."""
    prose = [at for at in choice.free if _is_prose(choice.columns[at])]
    known = plain_name(choice.like.label_column or "") if choice.like else None
    others = [at for at in prose if plain_name(choice.names[at]) != known]
    choice.leave_out([at for at in others if choice.columns[at].is_free_text], "text")


def _stated(choice: Choice) -> list[int]:
    stated = choice.options.features
    return choice.matching([stated], "features") if stated else []


def _known(choice: Choice) -> list[int]:
    known = choice.like and choice.like.text_column
    if not (known and choice.named):
        return []
    return [at for at in choice.free if plain_name(choice.names[at]) == plain_name(known)]


def _inferred(choice: Choice) -> list[int]:
    """Never a column that training has passed over."""
    passed_over = choice.like.left_out if choice.like else ()
    free = [at for at in choice.free if choice.names[at] not in passed_over]
    if len(choice.columns) == 1 and choice.like:
        return free
    prose = [at for at in free if _is_prose(choice.columns[at])]
    named = [at for at in free if names.suggests_texts(choice.names[at])]
    diverse = [at for at in prose if choice.columns[at].is_free_text]
    return sorted({*named, *diverse}) or prose


def _is_prose(column: Column) -> bool:
    """Mostly several words a cell, or a script that has no spaces."""
    if names.suggests_labels(column.name) or names.suggests_ids(column.name):
        return False
    n_phrases = sum(" " in cell or not cell.isascii() for cell in column.filled)
    is_words = column.is_text and not (column.holds_dates or column.holds_quantities)
    return is_words and 2 * n_phrases > len(column.filled)
