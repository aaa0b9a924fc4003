"""The rows of an image folder, whose features an extractor makes in resumable blocks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from posixpath import dirname

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.features.codebooks import CodebookRecipe
from llknn_pipeline.features.extractor import any_is_asked_for, choose_recipe
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.readers.images import image_folder
from llknn_pipeline.readers.images.image_folder import ImageFolder
from llknn_pipeline.readers.names import listed
from llknn_pipeline.readers.reading import NONE, ROLES, Block, Reading, ReadRequest, RowText
from llknn_pipeline.readers.screening import refusal
from llknn_pipeline.readers.source import Source
from llknn_pipeline.stages import image_features
from llknn_pipeline.stages.codebooks import codebook_images, learn_codebook
from llknn_pipeline.stages.extraction_blocks import CODEBOOK_BLOCK, Extraction, Workers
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
    training_paths = found.paths[: found.n_train]
    form = _choose_form(request, source, image_features.shapes_of_some(root, training_paths))
    assert form.recipe is not None
    intake.require_memory(len(training_paths), form.final_width)
    if selection:
        found = _new_images(found, root, selection)
    owner = fingerprint([store.manifest.signature, form.to_json(), found.paths])
    job = Extraction(store.location, owner)
    probe = partial(require_access, job, root, found.paths[:1])
    workers = Workers(intake.runner, form.recipe, probe, intake.report)

    if form.codebook and job.lacks(store, CODEBOOK_BLOCK):
        job.write_codebook(form.codebook)
    if form.awaits_codebook and not intake.defers_codebook:
        assert isinstance(form.recipe, CodebookRecipe)
        learning = partial(learn_codebook, job, form.recipe, root, codebook_images(training_paths))
        if job.lacks(store, CODEBOOK_BLOCK):
            workers.run([learning], n_tasks=1)
        form = Form.of_codebook(form.recipe, job.read_codebook())

    blocks = _cut_into_blocks(found, form)
    # Tasks read the codebook from the store, so that it does not pass through the scheduler.
    extract = partial(
        _extract_block, job, replace(form, codebook=None), root, request.options.skip_bad_rows
    )
    missing = [partial(extract, block) for block in blocks if job.lacks(store, block.name)]
    workers.run(missing, len(blocks))
    if not blocks:
        empty = Block(np.empty((0, form.width)), {"ids": []}, partial(_place, root, []))
        return Reading(form, iter([empty]))
    return Reading(form, _stored_rows(job, form, root, blocks, store, request.notes))


def _choose_form(
    request: ReadRequest, source: Source, image_shapes: Iterable[tuple[int, int]]
) -> Form:
    options, like = request.options, request.like
    if like and like.recipe is None and not any_is_asked_for(options):
        raise InputError(
            f"{source} holds images, but the training data did not; give the --extract, "
            "--image-size or --embed that its features were made with"
        )
    recipe = choose_recipe(options, like.recipe if like else None, "images")
    recipe = recipe.suited_to(image_shapes)
    request.notes.append(f"features: {recipe.describe(options)}")
    if like and isinstance(recipe, CodebookRecipe):
        if like.recipe is None:  # A new codebook's words would mean something else.
            raise InputError(
                f"the training data holds no codebook to describe {source} with; give its images, "
                f"not their features, with --extract {options.extract}"
            )
        form = Form(recipe.width, recipe=recipe, codebook=like.codebook)
    else:
        form = Form(recipe.load().width, image_shape=recipe.image_shape, recipe=recipe)
    if like:
        column_order(form, like, source.shown)  # Refuses a mismatch before any work is done.
    return form


def _new_images(found: ImageFolder, root: Source, selection: Selection) -> ImageFolder:
    found = found.taken(selection.may_want(found.paths))
    images = (root / path for path in found.paths)
    digests = list(files.map_requests(root.location, image_features.file_digest, images))
    return found.taken(selection.new_files(found.paths, np.array(digests, np.uint64)))


def block_name(first_row: int, form: Form) -> str:
    """It names the codebook, so that the blocks of one that was lost do not count."""
    return f"images-{first_row}" + (f"-{form.codebook.digest}" if form.codebook else "")


def _cut_into_blocks(found: ImageFolder, form: Form) -> list[_ImageBlock]:
    """No block holds both training and test images."""
    assert form.recipe is not None
    n_train, size = found.n_train or len(found.paths), form.recipe.rows_per_block
    blocks = []
    for first, end, is_test in ((0, n_train, False), (n_train, len(found.paths), True)):
        for start in range(first, end, size):
            rows = slice(start, min(start + size, end))
            labels = found.labels[rows] if found.labels else None
            name = block_name(start, form)
            blocks.append(_ImageBlock(name, found.paths[rows], labels, is_test))
    return blocks


def require_access(job: Extraction, root: Source, paths: list[str]) -> None:
    """Each worker must see the store and the images."""
    job.open_store()
    for folder in ((root / path).parent for path in paths):
        if not folder.is_folder():
            raise FileNotFoundError(f"there is no folder {folder.location}")


def _extract_block(
    job: Extraction, form: Form, root: Source, skip_bad_images: bool, block: _ImageBlock
) -> None:
    """One task, on a worker."""
    if isinstance(form.recipe, CodebookRecipe) and not form.awaits_codebook:
        form = replace(form, codebook=job.read_codebook())
    described = image_features.describe([root / path for path in block.paths], form)
    if described.faults and not skip_bad_images:
        raise refusal(described.faults)
    summary = _BlockSummary(list(described.faults.items()), described.digests)
    job.write_block(block.name, described.features, summary)


def _stored_rows(
    job: Extraction,
    form: Form,
    root: Source,
    blocks: list[_ImageBlock],
    store: Store,
    notes: list[str],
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
            paths=block.paths if isinstance(form.recipe, CodebookRecipe) else None,
        )
    # One file in two classes is a labelling error, and one in both splits flatters the score.
    copies = [paths for paths in paths_by_digest.values() if len(set(map(dirname, paths))) > 1]
    if copies:
        have = "image has" if len(copies) == 1 else "images have"
        notes.append(f"{len(copies):,} {have} copies in other folders, such as {listed(copies[0])}")


def _place(root: Source, paths: list[str], row: int, column: int | None) -> str:
    return str(root / paths[row])
