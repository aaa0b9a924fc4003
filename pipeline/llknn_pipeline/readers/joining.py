"""Several readings as one run of rows: the parts of a table, or a training and a test split."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from llknn.errors import InputError
from llknn_pipeline.errors import NoLabelsError
from llknn_pipeline.form import column_order
from llknn_pipeline.readers.reading import NONE, Block, Reading, ReadRequest, Role
from llknn_pipeline.readers.source import Source

Part = TypeVar("Part")


def join_parts(
    files: list[Source], read: Callable[[Source, ReadRequest], Reading], request: ReadRequest
) -> Reading:
    """Each part is read as the first was. Writers of parts leave some of them empty."""
    if len(files) == 1:
        return read(files[0], request)
    files = [file for file in files if not file.is_empty()] or files[:1]
    # Of rows to be labelled, some may have labels already, and further columns do no harm.
    is_new_data = request.labelled is False and request.like is not None
    request = replace(request, may_be_empty=True)
    while True:  # A header alone does not show what its columns hold.
        first = read(files.pop(0), request)
        opening = next(first.blocks)
        if len(opening.features) or not files:
            break
    later = replace(
        request,
        like=first.form,
        labelled=request.labelled is not False and "labels" in opening.text,
        id_column=NONE if first.form.id_column is None else first.form.id_column,
    )

    def blocks() -> Iterator[Block]:
        yield from chain([opening], first.blocks)
        for file in files:
            notes: list[str] = []
            part = read(file, replace(later, notes=notes))
            column_order(part.form, first.form, file.shown)
            if not is_new_data and set(part.form.left_out) != set(first.form.left_out):
                raise InputError(f"{file} has other columns than the first part")
            for block in part.blocks:
                odd = block.text.keys() ^ opening.text.keys()
                if is_new_data:
                    odd.discard("labels")
                if len(block.features) and odd:
                    raise InputError(f"only one of {file} and the first part has {min(odd)}")
                yield block

    return Reading(first.form, blocks())


def join_splits(
    parts: Mapping[str, Part],
    read: Callable[[Part, ReadRequest], Reading],
    request: ReadRequest,
    source: object,
) -> Reading:
    """Read `parts["train"]`, then `parts["test"]` the same way; or the one that was asked for."""
    if split := request.options.split:
        request.notes.append(f"split: {split}")
        return read(parts[split], request)
    whole = replace(request, n_rows=None)
    training = read(parts["train"], whole)
    like_training = replace(whole, like=training.form, id_column=training.form.id_column)
    if request.labelled and not _has_labels(parts["test"], read, like_training):
        if not request.is_for_training:
            raise InputError(
                f"the test split of {source} has no labels; give --split train to use folds of "
                "the training split"
            )
        request.notes.append("the test split has no labels, and is left out")
        return training
    test = read(parts["test"], like_training)
    column_order(test.form, training.form, f"the test split of {source}")

    def blocks() -> Iterator[Block]:
        roles: set[Role] = set()
        for block in training.blocks:
            roles = set(block.text)
            yield block
        for block in test.blocks:
            if odd := roles ^ set(block.text):
                raise InputError(
                    f"only one split of {source} has {min(odd)}; give --split train or --split test"
                )
            yield replace(block, is_test=True)

    n_rows = training.n_rows and test.n_rows and training.n_rows + test.n_rows
    return Reading(training.form, blocks(), n_rows, training.n_rows, training.is_sparse)


def _has_labels(
    part: Part, read: Callable[[Part, ReadRequest], Reading], request: ReadRequest
) -> bool:
    """Contests and hubs withhold them: there is no such column, or an empty one."""
    try:
        first = next(read(part, replace(request, notes=[])).blocks, None)
    except NoLabelsError:
        return False
    return first is None or any(first.text.get("labels", ()))
