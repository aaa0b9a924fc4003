"""A user's file or folder into a dataset store: whether to read it, resume or reuse the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from llknn.errors import InputError
from llknn_cluster import private_folder
from llknn_pipeline.form import Form
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.arrays import idx
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.reading import ReadRequest
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stages.extraction_blocks import drop_blocks
from llknn_pipeline.stages.ignored_options import refuse_ignored_options
from llknn_pipeline.stages.ingest_rows import write_rows
from llknn_pipeline.stages.ingest_store import choices, from_store
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stages.selection import Selection
from llknn_pipeline.storage.location import absolute, lies_in
from llknn_pipeline.stores.claim import claim, clear
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.store import Store, read_manifest

# Stores of format 1 were signed with these options, given or not, and must still match. A later
# option is signed only where it is given.
_ALWAYS_SIGNED = (
    *("features", "labels", "ids", "groups", "exclude", "split", "skip_bad_rows", "header"),
    *("delimiter", "decimal", "encoding", "sheet", "samples_in", "first_index"),
    *("fill_absent_chunks", "image_size", "embed"),
)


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
    if labelled and options.keep_columns:
        raise InputError("--keep-columns is for `predict`, whose export gets those columns")
    with blaming(origin):
        if origin.kind is None:
            raise InputError(f"there is no file or folder {origin}")
        is_store = origin.is_folder() and read_manifest(origin.location) is not None
    if is_store:
        dataset = from_store(origin.location, out, options)
        if dataset.is_partial or (dataset.form.awaits_codebook and not intake.defers_codebook):
            raise InputError(
                f"{origin} is a part of a run, and lacks the features of its images; give their "
                f"folder, {dataset.image_folder}"
            )
        return _with_labels(dataset, labelled, origin)
    if lies_in(absolute(out), origin.location):
        raise InputError(f"{out} lies in the input {origin}; give a place outside it")
    id_column = intake.history.id_source if intake.history else None
    if id_column is None and like:
        id_column = like.id_column
    request = ReadRequest(
        options,
        labelled,
        like,
        id_column=id_column,
        may_be_empty=labelled is False,
        is_for_training=intake.is_for_training,
    )
    job = _Import(origin, request, intake)
    has_nothing_arrived = intake.history and origin.is_empty()  # Then it has no format either.
    if not has_nothing_arrived:
        refuse_ignored_options(options, origin, like)
    if (manifest := read_manifest(out)) and manifest.complete:
        return _with_labels(job.confirm(Dataset.open(out)), labelled, origin)
    with claim(out, DatasetManifest) as store:
        if store.complete:
            return job.confirm(Dataset(store))
        if store.manifest.signature != job.signature:
            store = job.begin(store)
        return job.fill(store, intake)


def _with_labels(dataset: Dataset, labelled: bool | None, source: Source) -> Dataset:
    if labelled and not dataset.has_labels:
        raise InputError(f"{source} has no labels; import it again with --labels")
    return dataset


def _signature(files: list[Source], request: ReadRequest) -> str:
    """Changes whenever reading again could give other rows. It is made without opening a file."""
    options = {name: getattr(request.options, name) for name in _ALWAYS_SIGNED}
    options |= request.options.given()  # Some may be a `StandIn`, which is no JSON.
    return fingerprint(
        [
            [(file.location, file.listing) for file in files],
            {name: str(v) if isinstance(v, str) else v for name, v in options.items()},
            request.labelled,
            request.like and request.like.identity(),
        ]
    )


class _Import:
    """One source, as it is now, and the way that it is to be read."""

    def __init__(self, source: Source, request: ReadRequest, intake: Intake) -> None:
        self.source, self.request, self.intake = source, request, intake
        with blaming(source):
            self.second_sources = second_files.find(request.options)
            self.files = [source, *self.second_sources.values()]
            if idx_labels := idx.labels_beside(source):
                self.files.append(idx_labels)
            self.signature = _signature(self.files, request)
        if intake.defers_codebook and request.options.extract:
            self.signature = fingerprint([self.signature, "no codebook yet"])

    def begin(self, store: Store[DatasetManifest]) -> Store[DatasetManifest]:
        store = clear(store)
        store.manifest.signature = self.signature
        store.manifest.choices = choices(self.request.options)
        store.save_manifest()
        return store

    def confirm(self, done: Dataset) -> Dataset:
        """A finished store, if it holds what reading the source again would give."""
        if done.store.manifest.signature == self.signature:
            return done
        runner, left_out = self.intake.runner, done.store.manifest.left_out
        intake = Intake(
            # The trial store is in a temporary folder, which remote workers cannot see.
            runner=runner if runner and runner.shares_disk else None,
            on_progress=self.intake.on_progress,
            history=self.intake.history if left_out else None,
            defers_codebook=self.intake.defers_codebook,
        )
        with private_folder() as folder, claim(folder, DatasetManifest) as store:
            again = self.fill(store, intake)
        if again.identity() != done.identity() or again.store.manifest.left_out != left_out:
            raise InputError(
                f"{done.location} holds other data than {self.source} gives with these options; "
                "remove it, or give another --out"
            )
        return done

    def fill(self, store: Store[DatasetManifest], intake: Intake) -> Dataset:
        write = partial(write_rows, self.source, self.second_sources, self.request)
        selection = Selection(intake.history) if intake.history else None
        with self._refusing_changes():
            finish = write(store, intake, selection)
            if selection and (corrected := selection.corrected()):
                finish = write(self.begin(store), intake, corrected)
        dataset = finish()
        if dataset.form.recipe:
            drop_blocks(dataset.store)
        return dataset

    @contextmanager
    def _refusing_changes(self) -> Iterator[None]:
        """A file that changes while it is read often looks like bad input. Blame the change."""

        def require_unchanged() -> None:
            for file in self.files:
                file.require_unchanged()

        try:
            yield
        except InputError:
            require_unchanged()
            raise
        require_unchanged()
