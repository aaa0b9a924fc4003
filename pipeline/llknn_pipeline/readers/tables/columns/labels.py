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
    elif len(found) > 1 and choice.request.labelled is not False:
        raise _which_labels(choice, found, "; --exclude the others if they give the class away")
    elif len(found) == 1:
        _take_labels(choice, found[0])


def infer_labels(choice: Choice, *, features_are_free: bool) -> None:
    """Find labels that no name points to."""
    text = [at for at in choice.free if choice.columns[at].is_text]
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
    options = " or ".join(f"--labels {ends.get(at, repr(choice.names[at]))}" for at in found[:4])
    return InputError(
        f"{choice.source}: the labels could be any of the columns {choice.listed(found)}; "
        f"give {options}{advice}"
    )
