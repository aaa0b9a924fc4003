"""Running an extractor over an image folder, in resumable blocks on a cluster.

Each block is written to an array of its own, and later copied into the dataset's features. It
cannot go straight there: where its rows land depends on how many images before it are left out,
which is known only once the earlier blocks are done and screened.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import compress
from posixpath import dirname

import numpy as np

from llknn.errors import InputError
from llknn_cluster import ClusterOptions, Step, add_tree_reduction, open_cluster
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.features.extractor import any_is_asked_for, choose_recipe
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.readers.images import image_folder
from llknn_pipeline.readers.images.image_folder import ImageFolder
from llknn_pipeline.readers.names import listed
from llknn_pipeline.readers.reading import NONE, ROLES, Block, Reading, ReadRequest, RowText
from llknn_pipeline.readers.screening import refusal
from llknn_pipeline.readers.source import Source
from llknn_pipeline.stages import image_features
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stages.selection import Selection
from llknn_pipeline.storage import files
from llknn_pipeline.stores.claim import remove_own_files
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.markers import find_marker, seal
from llknn_pipeline.stores.store import MARKERS, Store, open_store

_BLOCK_PREFIX = "images-"


@dataclass(frozen=True)
class _Extraction:
    """What all the blocks of one folder share. It is sent to the workers."""

    location: str  # Of the dataset store.
    owner: str  # Tells these blocks from those that another extraction left in the store.
    form: Form
    root: Source
    skip_bad_images: bool


@dataclass(frozen=True)
class _ImageBlock:
    name: str
    paths: list[str]
    labels: list[str] | None
    is_test: bool

    @property
    def array(self) -> str:
        return f"{MARKERS}/{self.name}-features"


@dataclass(frozen=True)
class _BlockSummary:
    faults: list[tuple[int, str]]  # Its bad images, by position.
    digests: list[int]  # Of each file.


def extract_features(
    source: Source,
    request: ReadRequest,
    store: Store[DatasetManifest],
    intake: Intake,
    selection: Selection | None,
) -> Reading:
    """The rows of an image folder; given a `selection`, only its new ones."""
    for option in ("features", *ROLES):
        if (value := getattr(request.options, option)) not in (None, NONE):
            raise InputError(f"--{option} {value} is no file, and images have no columns")
    found, root = image_folder.scan(source, request), image_folder.root_of(source)
    form = _choose_form(request, source)
    assert form.recipe is not None
    intake.require_memory(found.n_train or len(found.paths), form.width)
    if selection:
        found = _new_images(found, root, selection)
    owner = fingerprint([store.manifest.signature, form.to_json(), found.paths])
    job = _Extraction(store.location, owner, form, root, request.options.skip_bad_rows)
    blocks = _cut_into_blocks(found, form.recipe.images_per_block)
    _run_missing_blocks(job, blocks, store, intake)
    return Reading(form, _stored_rows(job, blocks, store, request.notes))


def drop_blocks(store: Store) -> None:
    """A finished store holds the same rows again in its features."""
    remove_own_files(store.location, lambda path: path.startswith(f"{MARKERS}/{_BLOCK_PREFIX}"))


def _choose_form(request: ReadRequest, source: Source) -> Form:
    options, like = request.options, request.like
    if like and like.recipe is None and not any_is_asked_for(options):
        raise InputError(
            f"{source} holds images, but the training data did not; give the --image-size or "
            "--embed that its features were made with"
        )
    recipe = choose_recipe(options, like.recipe if like else None)
    request.notes.append(f"features: {recipe.describe(options)}")
    form = Form(recipe.load().width, image_shape=recipe.image_shape, recipe=recipe)
    if like:
        column_order(form, like, source.shown)  # Refuses a mismatch before any work is done.
    return form


def _new_images(found: ImageFolder, root: Source, selection: Selection) -> ImageFolder:
    images = (root / path for path in found.paths)
    digests = list(files.map_requests(root.location, image_features.file_digest, images))
    is_new = selection.new_files(found.paths, np.array(digests, np.uint64))
    labels = found.labels and list(compress(found.labels, is_new))
    return ImageFolder(list(compress(found.paths, is_new)), labels, None)


def _cut_into_blocks(found: ImageFolder, size: int) -> list[_ImageBlock]:
    """No block holds both training and test images."""
    n_train = found.n_train or len(found.paths)
    blocks = []
    for first, end, is_test in ((0, n_train, False), (n_train, len(found.paths), True)):
        for start in range(first, end, size):
            rows = slice(start, min(start + size, end))
            labels = found.labels[rows] if found.labels else None
            name = f"{_BLOCK_PREFIX}{start}"
            blocks.append(_ImageBlock(name, found.paths[rows], labels, is_test))
    return blocks


def _run_missing_blocks(
    job: _Extraction, blocks: list[_ImageBlock], store: Store, intake: Intake
) -> None:
    intake.report(0, len(blocks))
    graph = {
        block.name: Step(partial(_extract_block, job, block))
        for block in blocks
        if find_marker(store.new_handle(), block.name, job.owner) is None
    }
    if not graph:
        intake.report(len(blocks), len(blocks))
        return
    pending = set(graph)

    def on_done(key: str) -> None:
        if key in pending:
            pending.remove(key)
            intake.report(len(blocks) - len(pending), len(blocks))

    recipe, runner = job.form.recipe, intake.runner
    assert recipe is not None
    with nullcontext(runner) if runner else open_cluster(ClusterOptions()) as cluster:
        cluster.check(
            probe=partial(_require_access, job.location, job.root / blocks[0].paths[0]),
            shared_bytes=recipe.shared_bytes,
            task_bytes=recipe.task_bytes,
        )
        all_done = add_tree_reduction(graph, "wait", list(graph), _no_result)
        cluster.run(graph, all_done, on_done=on_done)


def _require_access(location: str, image: Source) -> None:
    """Each worker must see the store and the images."""
    open_store(location, DatasetManifest, complete=False)
    if not image.parent.is_folder():
        raise FileNotFoundError(f"there is no folder {image.parent.location}")


def _extract_block(job: _Extraction, block: _ImageBlock) -> None:
    """One task, on a worker."""
    described = image_features.describe([job.root / path for path in block.paths], job.form)
    if described.faults and not job.skip_bad_images:
        raise refusal(described.faults)
    # Opened last: another block's bad image may have had the store removed by now.
    store = open_store(job.location, DatasetManifest, complete=False)
    if store.complete:
        return
    store.put(block.array, described.features, ("row", "column"))
    summary = _BlockSummary(list(described.faults.items()), described.digests)
    seal(store, block.name, job.owner, summary)


def _no_result(*results: None) -> None:
    return None


def _stored_rows(
    job: _Extraction, blocks: list[_ImageBlock], store: Store, notes: list[str]
) -> Iterator[Block]:
    if not blocks:
        yield Block(np.empty((0, job.form.width)), {"ids": []}, partial(_place, job.root, []))
    paths_by_digest: dict[int, list[str]] = defaultdict(list)
    for block in blocks:
        handle = store.new_handle()  # It adopts the block's chunks, which the dataset must not.
        marker = find_marker(handle, block.name, job.owner, verify=False)
        if marker is None:
            raise DamagedStoreError(f"{store.location} is damaged: block {block.name} is missing")
        summary = marker.summary_as(_BlockSummary)
        faults, digests = dict(summary.faults), summary.digests
        for row, digest in enumerate(digests):
            if row not in faults:
                paths_by_digest[digest].append(block.paths[row])
        text: RowText = {"ids": block.paths}
        if block.labels:
            text["labels"] = block.labels
        yield Block(
            handle.read(block.array),
            text,
            partial(_place, job.root, block.paths),
            faults,
            is_test=block.is_test,
            file_digests=np.array(digests, np.uint64),
        )
    # One file in two classes is a labelling error, and one in both splits flatters the score.
    copies = [paths for paths in paths_by_digest.values() if len(set(map(dirname, paths))) > 1]
    if copies:
        notes.append(
            f"{len(copies):,} images have copies in other folders, such as {listed(copies[0])}"
        )


def _place(root: Source, paths: list[str], row: int, column: int | None) -> str:
    return str(root / paths[row])
