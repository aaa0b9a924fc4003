"""A user's file or folder into a dataset store."""

import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.utils import format_bytes

from llknn.errors import InputError
from llknn_cluster import Runner, private_folder
from llknn_pipeline.errors import RunError
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.read_ahead import map_ahead
from llknn_pipeline.readers import formats, second_files
from llknn_pipeline.readers.absent_columns import with_absent_columns
from llknn_pipeline.readers.arrays import idx
from llknn_pipeline.readers.images import image_folder
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.reading import NONE, Block, Reading, Request, counted_from_zero
from llknn_pipeline.readers.screening import Screen, attach
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stages.history import History
from llknn_pipeline.stages.ignored_options import refuse_ignored_options
from llknn_pipeline.stages.ingest_store import choices, from_store
from llknn_pipeline.stages.selection import Selection
from llknn_pipeline.storage.location import absolute, is_remote, lies_in
from llknn_pipeline.stores.claim import claim, clear
from llknn_pipeline.stores.dataset import KIND, Dataset, DatasetWriter
from llknn_pipeline.stores.store import Store, fingerprint, read_manifest


@dataclass(frozen=True)
class Intake:
    """What a command brings to an import. A plain one needs none of it."""

    runner: Runner | None = None  # Reads images, in resumable blocks.
    on_progress: Callable[[int, int], None] | None = None  # Follows those blocks.
    history: History | None = None  # Rows that it has labelled are not stored.
    # Given the rows that could be training rows, and their width, as soon as either is known.
    require_memory: Callable[[int, int], None] = lambda n_rows, width: None
    is_for_training: bool = False  # Only its training split will be used.


def ingest(
    source: str,
    out: str,
    options: ReadOptions,
    *,
    labelled: bool | None,
    like: Form | None = None,
    intake: Intake | None = None,
) -> Dataset:
    """Read `source` into a store at `out`, unless it is one of our stores already.

    `labelled` is True if labels are required, None if they are wanted, and False if they are
    used only where clearly present. `like` is the training data's form.
    """
    origin, intake = Source.at(source), intake or Intake()
    with blaming(origin):
        if origin.kind is None:
            raise InputError(f"there is no file or folder {origin}")
        is_store = origin.is_folder() and read_manifest(origin.location) is not None
    if is_store:
        return _with_labels(from_store(origin.location, out, options), labelled, origin)
    if lies_in(absolute(out), origin.location):
        raise InputError(f"{out} lies in the input {origin}; give a place outside it")
    known = (intake.history.id_source if intake.history else None, like.id_column if like else None)
    id_column = next((name for name in known if name is not None), None)
    request = Request(
        options,
        labelled,
        like,
        id_column=id_column,
        may_be_empty=labelled is False,
        is_for_training=intake.is_for_training,
    )
    job = _Import(origin, request, intake)
    if not (intake.history and origin.is_empty()):
        refuse_ignored_options(options, origin, like)
    if (read_manifest(out) or {}).get("complete"):
        return _with_labels(job.confirm(Dataset.open(out)), labelled, origin)
    with claim(out, KIND) as store:
        if store.complete:
            return job.confirm(Dataset(store))
        if store.manifest.get("signature") != job.signature:
            store = job.begin(store)
        return job.fill(store)


def _with_labels(dataset: Dataset, labelled: bool | None, source: Source) -> Dataset:
    if labelled and not dataset.has_labels:
        raise InputError(f"{source} has no labels; import it again with --labels")
    return dataset


class _Import:
    def __init__(self, source: Source, request: Request, intake: Intake) -> None:
        self.source, self.request, self.intake = source, request, intake
        with blaming(source):
            self.second = second_files.find(request.options)
            beside = filter(None, [idx.labels_beside(source)])
            self.files = [source, *self.second.values(), *beside]
            # Stores of format 1 were signed without this option, and must still match.
            signed_options = asdict(request.options)
            if not request.options.fill_absent_columns:
                del signed_options["fill_absent_columns"]
            self.signature = fingerprint(
                [
                    [(file.location, file.listing) for file in self.files],
                    signed_options,
                    request.labelled,
                    request.like and request.like.identity(),
                ]
            )

    def begin(self, store: Store) -> Store:
        store = clear(store)
        store.update(signature=self.signature, choices=choices(self.request.options))
        return store

    def confirm(self, done: Dataset) -> Dataset:
        """A finished store, if it holds what reading the source again would give."""
        if done.store.manifest.get("signature") == self.signature:
            return done
        runner, left_out = self.intake.runner, done.store.manifest.get("left_out")
        self.intake = Intake(
            runner if runner and runner.shares_disk else None,
            self.intake.on_progress,
            self.intake.history if left_out else None,
        )
        with private_folder() as folder, claim(folder, KIND) as store:
            again = self.fill(store)
        if again.identity() != done.identity() or again.store.manifest.get("left_out") != left_out:
            raise InputError(
                f"{done.location} holds other data than {self.source} gives with these options; "
                "remove it, or give another --out"
            )
        return done

    def fill(self, store: Store) -> Dataset:
        selection = Selection(self.intake.history) if self.intake.history else None
        with self._refusing_changes():
            finish = self._write_rows(store, selection)
            if selection and (corrected := selection.corrected()):
                finish = self._write_rows(self.begin(store), corrected)
        dataset = finish()
        if dataset.image_folder:
            from llknn_pipeline.stages.ingest_images import drop_blocks

            drop_blocks(dataset.store)
        return dataset

    @contextmanager
    def _refusing_changes(self) -> Iterator[None]:
        """A change is also the true cause of whatever bad input it seemed to be."""

        def require_unchanged() -> None:
            for file in self.files:
                file.require_unchanged()

        try:
            yield
        except InputError:
            require_unchanged()
            raise
        require_unchanged()

    def _write_rows(self, store: Store, selection: Selection | None) -> Callable[[], Dataset]:
        """Read the whole source. The call that is returned makes the store complete."""
        request, source = replace(self.request, notes=[]), self.source
        files = {role: second_files.read(file, role, request) for role, file in self.second.items()}
        request.notes.extend(
            f"{role}: {file.source}" + f", column {file.column!r}" * bool(file.column)
            for role, file in files.items()
        )
        if files:
            # The reader must not look for labels, but may still find ids to join on.
            settled: dict[str, Any] = {role: NONE if role == "labels" else None for role in files}
            options = replace(request.options, **settled)
            labelled = False if "labels" in files else request.labelled
            n_rows = len(next(iter(files.values())).values)
            request = replace(request, options=options, labelled=labelled, n_rows=n_rows)
        screen = Screen(request, source, numbers_rows=selection is not None)
        writer, fields = DatasetWriter(store), {}
        with ExitStack() as opened:
            if selection and source.is_empty():
                reading = _nothing(request)
            elif image_folder.holds_images(source):
                from llknn_pipeline.stages.ingest_images import read_images

                # A second file may give its values in the order of all the images.
                new_only = None if files else selection
                fields["image_folder"], reading = read_images(
                    source, request, store, self.intake, new_only
                )
            else:
                reading = _read_file(source, request, opened)
            form = replace(reading.form, id_column=None) if "ids" in files else reading.form
            blocks = self._within_room(reading, store, is_all_stored=selection is None)
            for role in ("ids", "labels", "groups"):
                if role in files:
                    blocks = attach(blocks, role, files[role], form.id_column, request, source)
            blocks = map(screen.passed, blocks)
            if request.like and request.options.fill_absent_columns and form.columns:
                form, blocks = with_absent_columns(form, blocks, request.like, request.notes)
            if selection and request.like:
                column_order(form, request.like, source.shown)
                blocks = map(selection.new_rows, blocks)
            # One thread writes each block, in order, while this one reads the next.
            for _ in map_ahead(partial(_write, writer), blocks, n_threads=1):
                pass
        if request.options.split and f"split: {request.options.split}" not in request.notes:
            raise InputError(f"{source} does not hold two splits; leave out --split")
        notes = screen.conclude(form.width, may_be_empty=request.may_be_empty)
        if screen.has_label_gaps:
            writer.drop_labels()
        if screen.skipped:
            store.put("skipped", np.array(screen.skipped, object), ("skipped_row",))
        return partial(
            writer.finish,
            replace(form, in_float64=screen.in_float64),
            [*notes, *dict.fromkeys(request.notes)],
            None if selection else screen.n_train,
            ids_are_row_numbers=screen.has_numbered_rows,
            left_out=selection and asdict(selection.left_out()),
            **fields,
        )

    def _within_room(
        self, reading: Reading, store: Store, *, is_all_stored: bool
    ) -> Iterator[Block]:
        """The blocks, refused as early as their number is known to be too great."""
        width = reading.form.width
        if reading.n_rows:
            self.intake.require_memory(reading.n_train or reading.n_rows, width)
        if reading.n_rows and is_all_stored and not is_remote(store.location):
            needed, free = 4 * reading.n_rows * width, shutil.disk_usage(store.location).free
            if needed > free:
                raise RunError(
                    f"No space left for {self.source}: its {reading.n_rows:,} x {width:,} values "
                    f"take {format_bytes(needed)}, and {store.location} has {format_bytes(free)}"
                )
        n_training = 0
        for block in reading.blocks:
            n_training += 0 if block.is_test else len(block.features)
            self.intake.require_memory(n_training, width)
            yield block


def _write(writer: DatasetWriter, block: Block) -> None:
    writer.append(block.features, **block.text, file_digests=block.file_digests)


def _nothing(request: Request) -> Reading:
    """A file of no bytes or an empty folder, as a quiet night's input."""
    assert request.like is not None
    text: dict[str, list[str]] = {} if request.id_column in (None, NONE) else {"ids": []}
    block = Block(np.empty((0, request.like.width)), text, counted_from_zero("", 0))
    return Reading(request.like, iter([block]))


def _read_file(source: Source, request: Request, opened: ExitStack) -> Reading:
    """Failures in reading are bad input; those in writing the store are not."""
    with blaming(source):
        reading = formats.read(source, request, opened)

    def blocks() -> Generator[Block, None, None]:
        with blaming(source):
            yield from reading.blocks

    return replace(reading, blocks=opened.enter_context(closing(blocks())))
