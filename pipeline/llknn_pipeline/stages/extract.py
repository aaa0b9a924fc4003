"""The rows of an image folder, whose features an extractor makes in resumable blocks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from posixpath import dirname

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.features.extractor import any_is_asked_for, choose_recipe
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.readers.images import image_folder
from llknn_pipeline.readers.images.image_folder import ImageFolder
from llknn_pipeline.readers.names import listed
from llknn_pipeline.readers.reading import NONE, ROLES, Block, Reading, ReadRequest, RowText
from llknn_pipeline.readers.screening import refusal
from llknn_pipeline.readers.source import Source
from llknn_pipeline.stages import image_features
from llknn_pipeline.stages.extraction_blocks import Extraction
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stages.selection import Selection
from llknn_pipeline.storage import files
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.store import Store


@dataclass(frozen=True)
class _ImageBlock:
    name: str
    paths: list[str]
    labels: list[str] | None
    is_test: bool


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
    job = Extraction(store.location, owner, form.recipe)
    blocks = _cut_into_blocks(found, form.recipe.rows_per_block)
    tasks = {
        block.name: partial(_extract_block, form, root, block, request.options.skip_bad_rows)
        for block in blocks
    }
    job.run_missing(tasks, partial(_require_access, job, root, found.paths[:1]), intake)
    if not blocks:
        empty = Block(np.empty((0, form.width)), {"ids": []}, partial(_place, root, []))
        return Reading(form, iter([empty]))
    return Reading(form, _stored_rows(job, root, blocks, store, request.notes))


def _choose_form(request: ReadRequest, source: Source) -> Form:
    options, like = request.options, request.like
    if like and like.recipe is None and not any_is_asked_for(options):
        raise InputError(
            f"{source} holds images, but the training data did not; give the --image-size or "
            "--embed that its features were made with"
        )
    recipe = choose_recipe(options, like.recipe if like else None, "images")
    request.notes.append(f"features: {recipe.describe(options)}")
    form = Form(recipe.load().width, image_shape=recipe.image_shape, recipe=recipe)
    if like:
        column_order(form, like, source.shown)  # Refuses a mismatch before any work is done.
    return form


def _new_images(found: ImageFolder, root: Source, selection: Selection) -> ImageFolder:
    found = found.taken(selection.may_want(found.paths))
    images = (root / path for path in found.paths)
    digests = list(files.map_requests(root.location, image_features.file_digest, images))
    return found.taken(selection.new_files(found.paths, np.array(digests, np.uint64)))


def _cut_into_blocks(found: ImageFolder, size: int) -> list[_ImageBlock]:
    """No block holds both training and test images."""
    n_train = found.n_train or len(found.paths)
    blocks = []
    for first, end, is_test in ((0, n_train, False), (n_train, len(found.paths), True)):
        for start in range(first, end, size):
            rows = slice(start, min(start + size, end))
            labels = found.labels[rows] if found.labels else None
            name = f"images-{start}"
            blocks.append(_ImageBlock(name, found.paths[rows], labels, is_test))
    return blocks


def _require_access(job: Extraction, root: Source, paths: list[str]) -> None:
    """Each worker must see the store and the images."""
    job.open_store()
    for folder in ((root / path).parent for path in paths):
        if not folder.is_folder():
            raise FileNotFoundError(f"there is no folder {folder.location}")


def _extract_block(
    form: Form, root: Source, block: _ImageBlock, skip_bad_images: bool
) -> tuple[np.ndarray, _BlockSummary]:
    """One task, on a worker."""
    described = image_features.describe([root / path for path in block.paths], form)
    if described.faults and not skip_bad_images:
        raise refusal(described.faults)
    return described.features, _BlockSummary(list(described.faults.items()), described.digests)


def _stored_rows(
    job: Extraction, root: Source, blocks: list[_ImageBlock], store: Store, notes: list[str]
) -> Iterator[Block]:
    paths_by_digest: dict[int, list[str]] = defaultdict(list)
    for block in blocks:
        features, summary = job.read_block(store, block.name, _BlockSummary)
        faults, digests = dict(summary.faults), summary.digests
        for row, digest in enumerate(digests):
            if row not in faults:
                paths_by_digest[digest].append(block.paths[row])
        text: RowText = {"ids": block.paths}
        if block.labels:
            text["labels"] = block.labels
        yield Block(
            features,
            text,
            partial(_place, root, block.paths),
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
