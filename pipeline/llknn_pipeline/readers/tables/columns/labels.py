"""Choosing the column of labels."""

from llknn.errors import InputError
from llknn_pipeline.errors import NoLabelsError
from llknn_pipeline.form import plain_name
from llknn_pipeline.readers import names
from llknn_pipeline.readers.reading import NONE
from llknn_pipeline.readers.tables.columns.choice import Choice


def take_named_labels(choice: Choice) -> None:
    if "labels" in choice.roles or not choice.named:
        return
    known = plain_name(choice.like.label_column or "") if choice.like else ""
    found = [at for at in choice.free if known and plain_name(choice.names[at]) == known]
    if not found:
        found = [at for at in choice.free if names.suggests_labels(choice.names[at])]
        if "x" in map(plain_name, choice.names):
            found = [at for at in found if plain_name(choice.names[at]) != "y"]
        found = [at for at in found if choice.columns[at].is_whole] or [
            at for at in found if names.matches(choice.names[at], ["label", "class"])
        ]
    if choice.options.labels == NONE:
        choice.leave_out(found, "named like labels")
    elif len(found) > 1 and _are_renamings(choice, found):
        _take_labels(choice, min(found, key=lambda at: len(choice.names[at])))
    elif len(found) > 1 and choice.request.labelled is not False:
        raise _which_labels(choice, found, "; --exclude the others if they give the class away")
    elif len(found) == 1:
        _take_labels(choice, found[0])


def _are_renamings(choice: Choice, found: list[int]) -> bool:
    """Such as `label` and `label_name`, which split the rows into the same classes."""
    columns = [choice.columns[at].cells for at in found]
    n_classes = len(set(zip(*columns, strict=True)))
    return 1 < n_classes < len(columns[0]) and all(len(set(c)) == n_classes for c in columns)


def infer_labels(choice: Choice, *, features_are_free: bool) -> None:
    """Find labels that no name points to."""
    text = [at for at in choice.free if choice.columns[at].is_text]
    if choice.like and choice.like.categorical and features_are_free:
        text = _text_beside_categories(choice, text)
    n_spare = len(choice.free) - (choice.like.width if choice.like and features_are_free else 0)
    if choice.like and not choice.named and n_spare == 1 and choice.like.label_end:
        found = text or [choice.find(choice.like.label_end, "labels")]
    elif choice.request.labelled is False or (choice.like and n_spare < 1):
        found = text if len(text) == 1 and features_are_free and not choice.named else []
    else:
        found = text or _whole_ends(choice)
    if len(found) > 1:
        raise _which_labels(choice, found, "" if choice.request.labelled else ", or --labels none")
    if found:
        _take_labels(choice, found[0])
    elif choice.request.labelled:
        raise NoLabelsError(
            f"{choice.source} has no column of labels; give --labels COLUMN_OR_FILE"
        )


def _text_beside_categories(choice: Choice, text: list[int]) -> list[int]:
    """Where no header tells the training columns, text is the labels only if it alone is spare."""
    assert choice.like is not None
    width, categorical = choice.like.width, choice.like.categorical
    if len(choice.free) <= width or (choice.like.label_end and len(choice.free) == width + 1):
        return []
    if choice.like.label_end:
        return [choice.find(choice.like.label_end, "labels")]
    return [at for at in text if choice.free.index(at) not in categorical][:1]


def _take_labels(choice: Choice, at: int) -> None:
    has_gaps = any(cell.strip() in ("", "?") for cell in choice.columns[at].cells)
    if has_gaps and choice.request.labelled is False:
        choice.leave_out([at], "labels with gaps")
    else:
        choice.assign("labels", at)


def _whole_ends(choice: Choice) -> list[int]:
    ends = sorted({*choice.free[:1], *choice.free[-1:]})
    whole = [at for at in ends if choice.columns[at].is_whole and choice.columns[at].repeats]
    # Under a header, a leading column of integers is as often an age or a count.
    return ends if choice.named and whole == ends[:1] else whole


def _which_labels(choice: Choice, found: list[int], advice: str) -> InputError:
    ends = {} if choice.named else {choice.free[0]: "first", choice.free[-1]: "last"}
    offered = found if len(found) <= 4 else [*found[:3], found[-1]]
    options = " or ".join(f"--labels {ends.get(at, repr(choice.names[at]))}" for at in offered)
    return InputError(
        f"{choice.source}: the labels could be any of the columns {choice.listed(found)}; "
        f"give {options}{advice}"
    )
