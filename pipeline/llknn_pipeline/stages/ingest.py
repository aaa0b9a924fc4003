"""A user's file or folder into a dataset store."""

import tempfile
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from llknn.errors import InputError
from llknn_cluster import Runner
from llknn_pipeline.readers import formats, idx, image_folder, second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.reading import NONE, Block, Reading, Request, map_ahead
from llknn_pipeline.readers.screening import Screen, attach
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stages.ingest_store import choices, from_store
from llknn_pipeline.stores.claim import claim, clear
from llknn_pipeline.stores.dataset import KIND, Dataset, DatasetWriter
from llknn_pipeline.stores.form import Form
from llknn_pipeline.stores.location import absolute
from llknn_pipeline.stores.store import Store, fingerprint, read_manifest

Progress = Callable[[int, int], None]


def ingest(
    source: str,
    out: str,
    options: ReadOptions,
    *,
    labelled: bool | None,
    like: Form | None = None,
    runner: Runner | None = None,
    on_progress: Progress | None = None,
) -> Dataset:
    """Read `source` into a store at `out`, unless it is one of our stores already.

    `labelled` is True if labels are required, None if they are wanted, and False if they are
    used only where clearly present. `like` is the training data's form. Images are read in
    resumable blocks on `runner`, which `on_progress(done, total)` follows.
    """
    origin = Source.at(source)
    with blaming(origin):
        is_store = origin.is_folder() and read_manifest(origin.location) is not None
        if not (is_store or origin.is_folder() or origin.is_file()):
            raise InputError(f"there is no file or folder {origin}")
    if is_store:
        return _with_labels(from_store(origin.location, out, options), labelled, origin)
    if f"{absolute(out)}/".startswith(f"{origin.location}/"):
        raise InputError(f"{out} lies in the input {origin}; give a place outside it")
    job = _Import(origin, Request(options, labelled, like), runner, on_progress)
    if (read_manifest(out) or {}).get("complete"):
        return _with_labels(job.confirm(Dataset.open(out)), labelled, origin)
    with claim(out, KIND) as store:
        if store.complete:
            return job.confirm(Dataset(store))
        if store.manifest.get("signature") != job.signature:
            store = clear(store)
            store.update(signature=job.signature, choices=choices(options))
        return job.fill(store, runner)


def _with_labels(dataset: Dataset, labelled: bool | None, source: Source) -> Dataset:
    if labelled and not dataset.has_labels:
        raise InputError(f"{source} has no labels; import it again with --labels")
    return dataset


class _Import:
    def __init__(
        self, source: Source, request: Request, runner: Runner | None, on_progress: Progress | None
    ) -> None:
        self.source, self.request = source, request
        self.runner, self.on_progress = runner, on_progress
        with blaming(source):
            self.second = second_files.find(request.options)
            files = [source, *self.second.values(), *filter(None, [idx.labels_beside(source)])]
            self.signature = fingerprint(
                [
                    [(file.location, file.listing) for file in files],
                    asdict(request.options),
                    request.labelled,
                    request.like and request.like.to_json(),
                ]
            )

    def confirm(self, done: Dataset) -> Dataset:
        """A finished store, if it holds what reading the source again would give."""
        if done.store.manifest.get("signature") == self.signature:
            return done
        runner = self.runner if self.runner and self.runner.shares_disk else None
        with tempfile.TemporaryDirectory() as folder, claim(folder, KIND) as store:
            again = self.fill(store, runner)
        if (again.digest, again.form, again.n_train) != (done.digest, done.form, done.n_train):
            raise InputError(
                f"{done.location} holds other data than {self.source} gives with these options; "
                "remove it, or give another --out"
            )
        return done

    def fill(self, store: Store, runner: Runner | None) -> Dataset:
        request, source = self.request, self.source
        files = {role: second_files.read(file, role, request) for role, file in self.second.items()}
        request.notes.extend(f"{role}: {file.source}" for role, file in files.items())
        if files:
            # The reader must not look for labels, but may still find ids to join on.
            settled: dict[str, Any] = {role: NONE if role == "labels" else None for role in files}
            options = replace(request.options, **settled)
            labelled = False if "labels" in files else request.labelled
            n_rows = len(next(iter(files.values())).values)
            request = replace(request, options=options, labelled=labelled, n_rows=n_rows)
        screen, writer, fields = Screen(request, source), DatasetWriter(store), {}
        with ExitStack() as opened:
            if image_folder.holds_images(source):
                from llknn_pipeline.stages import ingest_images

                fields["image_folder"], reading = ingest_images.read_images(
                    source, request, store, runner, self.on_progress
                )
            else:
                reading = _read_file(source, request, opened)
            blocks = reading.blocks
            for role in ("ids", "labels", "groups"):
                if role in files:
                    blocks = attach(blocks, role, files[role], source)
            # One thread writes each block, in order, while this one reads the next.
            for _ in map_ahead(partial(_write, writer), map(screen.passed, blocks), n_threads=1):
                pass
        if request.options.split and f"split: {request.options.split}" not in request.notes:
            raise InputError(f"{source} does not hold two splits; leave out --split")
        notes = [*screen.conclude(reading.form.width), *dict.fromkeys(request.notes)]
        if screen.skipped:
            store.put("skipped", np.array(screen.skipped, object), ("skipped_row",))
        dataset = writer.finish(reading.form, notes, screen.n_train, **fields)
        if dataset.image_folder:
            ingest_images.drop_blocks(store)
        return dataset


def _write(writer: DatasetWriter, block: Block) -> None:
    writer.append(block.features, **block.text)


def _read_file(source: Source, request: Request, opened: ExitStack) -> Reading:
    """Failures in reading are bad input; those in writing the store are not."""
    with blaming(source):
        reading = formats.read(source, request, opened)

    def blocks() -> Generator[Block, None, None]:
        with blaming(source):
            yield from reading.blocks

    return Reading(reading.form, opened.enter_context(closing(blocks())))
