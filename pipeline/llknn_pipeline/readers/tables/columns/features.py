"""Choosing the columns of features, or the one column of vectors."""

from collections.abc import Sequence

from llknn.errors import InputError
from llknn.preprocessing.table_cells import is_number
from llknn_pipeline.form import Form, column_key, positions_by_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.limits import check_width
from llknn_pipeline.readers.tables.columns.choice import Choice


def other_vectors(choice: Choice) -> list[int]:
    vectors = (at for at in choice.free if choice.columns[at].vector_width)
    return [at for at in vectors if not names.suggests_labels(choice.names[at])]


def vector_column(choice: Choice) -> int | None:
    """A column of vectors is the features, unless more plain numbers stand beside it."""
    found, like = other_vectors(choice), choice.like
    if like and like.columns and _known_columns(choice, like.columns):
        return None
    if choice.options.features:
        patterns = [choice.options.features, *choice.options.features.split(",")]
        stated = [at for at in choice.free if names.matches(choice.names[at], patterns)]
        found = [at for at in stated if choice.columns[at].vector_width]
    elif like:
        found = _vectors_like(choice, like, found)
    else:
        others = (choice.columns[at] for at in choice.free)
        n_numbers = sum(not (c.vector_width or c.is_text or c.is_index) for c in others)
        # One of those may be the labels.
        found = [at for at in found if choice.columns[at].vector_width >= n_numbers - 1]
    if len(found) > 1:
        raise InputError(
            f"{choice.source} has vectors in the columns {choice.listed(found)}; give "
            "--features NAME"
        )
    if found and choice.options.categories:
        raise InputError(
            f"the vectors in {choice.listed(found)} can be the features only by themselves; leave "
            "out --categories, or --exclude them"
        )
    if found and choice.options.features and len(stated) > 1:
        raise InputError(
            f"--features names the vectors in {choice.listed(found)} and other columns; "
            "they can be the features only by themselves"
        )
    return found[0] if found else None


def _vectors_like(choice: Choice, like: Form, found: list[int]) -> list[int]:
    """By its name; or else by its width, but never one that training has passed over."""
    if named := [at for at in found if choice.names[at] == like.vector_column]:
        return named
    others = [at for at in found if choice.names[at] not in like.left_out]
    if found and not others and like.vector_column:
        raise InputError(f"{choice.source} lacks the training column {like.vector_column!r}")
    return [at for at in others if choice.columns[at].vector_width == like.width] or others


def _known_columns(choice: Choice, wanted: Sequence[str]) -> list[str]:
    """Those of the training columns that are here."""
    present = {column_key(choice.names[at]) for at in choice.free}
    return [name for name in wanted if column_key(name) in present]


def stated_features(choice: Choice) -> list[int] | None:
    if choice.like and choice.like.columns and choice.named:
        free_names = [choice.names[at] for at in choice.free]
        wanted: Sequence[str] = choice.like.columns
        known = _known_columns(choice, wanted)
        can_fill = choice.like.takes_gaps and 2 * len(known) > len(wanted)
        wanted = known if can_fill and choice.options.fill_absent_columns else wanted
        found = positions_by_name(free_names, wanted, choice.source, can_fill=can_fill)
        features = [choice.free[at] for at in found]
        stated = choice.options.features and choice.matching([choice.options.features], "features")
        if stated and not set(features) <= set(stated):
            raise InputError(
                f"--features {choice.options.features} leaves out training columns of "
                f"{choice.source}, which are matched by name; give no --features"
            )
        return features
    if choice.options.features:
        return choice.matching([choice.options.features], "features")
    return None


def check_features(choice: Choice, features: list[int], categorical: tuple[int, ...]) -> None:
    categories = {features[place] for place in categorical}
    if text := [at for at in features if at not in categories and choice.columns[at].is_text]:
        column = choice.columns[text[0]]
        example = next(cell for cell in column.filled if not is_number(cell))
        fault = f"{choice.source}: column {column.name!r} holds text, such as {example!r}"
        if choice.like and len(features) <= choice.like.width:
            raise InputError(f"{fault}, where the training data held numbers")
        raise InputError(
            f"{fault}; give --exclude {','.join(choice.names[at] for at in text[:8])!r}, or use it "
            "as --categories, --labels, --ids or --groups"
        )
    if not features and choice.named:
        raise InputError(
            f"{choice.source} has no column of numbers, categories or vectors to use as features; "
            f"it has {names.listed(choice.names)}"
            + "; --embed NAME makes features of texts"
            * any(c.is_free_text for c in choice.columns)
        )
    check_width(len(features), choice.source)
