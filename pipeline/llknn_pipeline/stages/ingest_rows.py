"""One pass over a source: its rows are read, joined with second files, screened and written."""

import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.utils import format_bytes

from llknn.errors import InputError
from llknn_pipeline.errors import RunError
from llknn_pipeline.form import column_order
from llknn_pipeline.read_ahead import map_ahead
from llknn_pipeline.readers import formats, second_files
from llknn_pipeline.readers.absent_columns import with_absent_columns
from llknn_pipeline.readers.attaching import attach
from llknn_pipeline.readers.images import image_folder
from llknn_pipeline.readers.reading import (
    NONE,
    Block,
    Reading,
    ReadRequest,
    Role,
    RowText,
    counted_from_zero,
)
from llknn_pipeline.readers.screening import Screen
from llknn_pipeline.readers.second_files import SecondFile
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stages.extract import extract_features
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stages.selection import Selection
from llknn_pipeline.stages.text_features import embed_texts, with_recipe
from llknn_pipeline.storage.location import is_remote
from llknn_pipeline.stores.dataset import Dataset, DatasetWriter
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.store import Store

_FLOAT32_BYTES = 4


def write_rows(
    source: Source,
    second_sources: dict[Role, Source],
    request: ReadRequest,
    store: Store[DatasetManifest],
    intake: Intake,
    selection: Selection | None,
) -> Callable[[], Dataset]:
    """Read the whole source into `store`. The call that is returned makes the store complete."""
    intake.report(0, 0)  # Loading a network, or a file that is read whole, may take long.
    second, request = _read_second_files(second_sources, replace(request, notes=[]))
    writer = DatasetWriter(store)
    with ExitStack() as opened:
        if selection and source.is_empty():
            reading = _no_rows(request)
        elif image_folder.holds_images(source):
            # A second file may give its values in the order of all the images.
            new_only = None if second else selection
            reading = extract_features(source, request, store, intake, new_only)
            store.manifest.image_folder = image_folder.root_of(source).location
        else:
            reading = _with_progress(_read_file(source, request, opened), intake)
            if reading.form.text_column is not None:
                reading = replace(reading, form=with_recipe(reading.form, request, source))

        form = replace(reading.form, id_column=None) if "ids" in second else reading.form
        blocks = _within_room(reading, source, store, intake, is_all_stored=selection is None)
        for role in ("ids", "labels", "groups"):  # The others may be joined on the ids.
            if role in second:
                blocks = attach(blocks, role, second[role], form.id_column, request, source)
        screen = Screen(request, form, source, numbers_rows=selection is not None)
        blocks = map(screen.passed, blocks)
        if request.like and request.options.fill_absent_columns and form.columns:
            form, blocks = with_absent_columns(form, blocks, request.like, request.notes)
        if selection and request.like:
            order = column_order(form, request.like, source.shown)
            blocks = map(partial(selection.new_rows, order=order), blocks)
        # One thread writes each block, in order, while this one reads the next.
        for _ in map_ahead(partial(_write, writer), blocks, n_threads=1):
            pass

    # A reader that has chosen between two splits says so in a note.
    if request.options.split and f"split: {request.options.split}" not in request.notes:
        raise InputError(f"{source} does not hold two splits; leave out --split")
    notes = screen.conclude(form.final_width, may_be_empty=request.may_be_empty)
    if form.text_column is not None:
        notes += embed_texts(writer, store, form, intake)
    if screen.has_label_gaps:
        writer.drop_labels()
    if screen.skipped:
        store.put("skipped", np.array(screen.skipped, object), ("skipped_row",))
    store.manifest.ids_are_row_numbers = screen.has_numbered_rows
    store.manifest.left_out = selection.left_out() if selection else None
    return partial(
        writer.finish,
        replace(form, in_float64=screen.in_float64),
        [*notes, *dict.fromkeys(request.notes)],
        None if selection else screen.n_train,
    )


def _read_second_files(
    sources: dict[Role, Source], request: ReadRequest
) -> tuple[dict[Role, SecondFile], ReadRequest]:
    """The files, and what is left to ask of the data's own reader."""
    files = {role: second_files.read(source, role, request) for role, source in sources.items()}
    if not files:
        return files, request
    for role, file in files.items():
        column = f", column {file.column!r}" if file.column else ""
        request.notes.append(f"{role}: {file.source}{column}")
    # The reader must not look for labels, but may still find ids to join on.
    settled: dict[str, Any] = {role: NONE if role == "labels" else None for role in files}
    return files, replace(
        request,
        options=replace(request.options, **settled),
        labelled=False if "labels" in files else request.labelled,
        n_rows=len(next(iter(files.values())).values),
    )


def _no_rows(request: ReadRequest) -> Reading:
    """For an empty file or folder, which a scheduled pass meets when nothing has arrived."""
    assert request.like is not None
    text: RowText = {} if request.id_column in (None, NONE) else {"ids": []}
    block = Block(np.empty((0, request.like.width)), text, counted_from_zero("", 0))
    return Reading(replace(request.like, kept_columns=request.options.kept_names), iter([block]))


def _read_file(source: Source, request: ReadRequest, opened: ExitStack) -> Reading:
    """Failures in reading are bad input; those in writing the store are not."""
    with blaming(source):
        reading = formats.read(source, request, opened)

    def blocks() -> Generator[Block, None, None]:
        with blaming(source):
            yield from reading.blocks

    return replace(reading, blocks=opened.enter_context(closing(blocks())))


def _with_progress(reading: Reading, intake: Intake) -> Reading:
    def blocks() -> Iterator[Block]:
        n_read, total = 0, reading.n_rows or 0
        if total:
            intake.report(0, total)
        for block in reading.blocks:
            n_read += len(block.features)
            intake.report(n_read, total)
            yield block

    return replace(reading, blocks=blocks())


def require_disk(n_rows: int, width: int, source: object, location: str) -> None:
    if is_remote(location):
        return
    needed, free = _FLOAT32_BYTES * n_rows * width, shutil.disk_usage(location).free
    if needed > free:
        raise RunError(
            f"No space left for {source}: {n_rows:,} x {width:,} values "
            f"take {format_bytes(needed)}, and {location} has {format_bytes(free)}"
        )


def _within_room(
    reading: Reading, source: Source, store: Store, intake: Intake, *, is_all_stored: bool
) -> Iterator[Block]:
    """The blocks, refused as soon as they are known to be too many for the memory or the disk."""
    if reading.is_sparse:  # They take no more room than in the source.
        yield from reading.blocks
        return
    if reading.n_rows:
        intake.require_memory(reading.n_train or reading.n_rows, reading.form.width)
        if is_all_stored:
            require_disk(reading.n_rows, reading.form.width, source, store.location)
    n_training = 0
    for block in reading.blocks:
        n_training += 0 if block.is_test else len(block.features)
        intake.require_memory(n_training, reading.form.width)
        yield block


def _write(writer: DatasetWriter, block: Block) -> None:
    writer.append(
        block.features, block.file_digests, block.kept, block.texts, block.paths, **block.text
    )
