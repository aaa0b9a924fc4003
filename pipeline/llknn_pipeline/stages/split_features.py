"""In an evaluation, each split's own codebook, and the features that it gives.

One codebook for all splits would have been learnt from their test images. So each split gets a
dataset store of its own within the run, which has the data's rows under the same numbers, but
features only for those that the split uses. An image is decoded and described once for several
splits.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from llknn.errors import InputError
from llknn.parallel import batches
from llknn.splits import Split
from llknn_cluster import Runner
from llknn_pipeline.arguments import Progress
from llknn_pipeline.features.codebooks import Codebook, CodebookRecipe
from llknn_pipeline.form import Form
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stages.codebooks import codebook_images, learn_codebook
from llknn_pipeline.stages.extract import block_name, require_access
from llknn_pipeline.stages.extraction_blocks import CODEBOOK_BLOCK, Extraction, Workers, drop_blocks
from llknn_pipeline.stages.fit import is_fitted
from llknn_pipeline.stages.image_features import content_digest
from llknn_pipeline.stages.ingest_rows import require_disk
from llknn_pipeline.stores.claim import claim, discard_if_damaged
from llknn_pipeline.stores.dataset import Dataset, DatasetWriter
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.markers import sealed_blocks
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.store import Store

_SPLITS_A_TASK = 10


@dataclass(frozen=True)
class _SplitStore:
    """One that is not complete yet."""

    store: Store[DatasetManifest]
    job: Extraction
    training_rows: np.ndarray
    used_rows: np.ndarray


@dataclass(frozen=True)
class _Share:
    """One split's part of a block of images."""

    job: Extraction
    name: str
    is_used: list[bool]  # For each image of the block.


def needs_own_codebook(data: Dataset, split: Split) -> bool:
    """Whether the `data`, which is tested too, has none yet, or one that saw these test rows."""
    if data.form.awaits_codebook:
        return True
    return data.form.codebook is not None and split[1].min() < (data.n_train or data.n_rows)


def make_split_features(run: Run, runner: Runner, on_progress: Progress) -> None:
    """For each split that was planned to have its own, unless they are there already, and whole."""
    locations = {unit.split: run.locate(unit.data) for unit in run.units if unit.data}
    with ExitStack() as claims:
        missing = []
        for split, location in locations.items():
            discard_if_damaged(location)
            store = claims.enter_context(claim(location, DatasetManifest))
            if store.complete:
                drop_blocks(store)  # In case a command was stopped just before it did.
                continue
            job = Extraction(location, fingerprint([run.identity, split]))
            # Learnt again on another kind of processor, it would not match that model.
            if codebook := _codebook_of_fitted_model(run, split):
                job.write_codebook(codebook)
            training = run.row_numbers(split, "train")
            used = np.union1d(training, run.row_numbers(split, "test"))
            missing.append(_SplitStore(store, job, training, used))
        if missing:
            _Images(run.open_test_data()).fill(missing, runner, on_progress)


def _codebook_of_fitted_model(run: Run, split: int) -> Codebook | None:
    fitted = next(
        (each for each in run.units if each.split == split and is_fitted(run, each)), None
    )
    return ModelStore.open(run.locate(fitted.model)).form.codebook if fitted else None


class _Images:
    """The files behind a dataset's rows."""

    def __init__(self, data: Dataset) -> None:
        assert isinstance(data.form.recipe, CodebookRecipe) and data.image_folder
        self._data, self._recipe, self._root = data, data.form.recipe, Source.at(data.image_folder)
        self._paths, self._digests = data.image_paths(), data.store.read("file_digests")
        self._blocks = list(batches(np.arange(data.n_rows), self._recipe.rows_per_block))

    def fill(self, splits: list[_SplitStore], runner: Runner, on_progress: Progress) -> None:
        with blaming(self._root):
            if not self._root.is_folder():
                raise _cannot_describe(self._root, "is gone")
        self._require_disk(splits)
        probe = partial(require_access, splits[0].job, self._root, [str(self._paths[0])])

        def run(stage: str, tasks: list[Callable[[], None] | None]) -> None:
            workers = Workers(runner, self._recipe, probe, partial(on_progress, stage))
            workers.run(list(filter(None, tasks)), len(tasks))

        run("codebooks", list(map(self._learning_task, splits)))
        forms = [Form.of_codebook(self._recipe, each.job.read_codebook()) for each in splits]
        pairs = list(zip(splits, forms, strict=True))
        groups = [pairs[at : at + _SPLITS_A_TASK] for at in range(0, len(pairs), _SPLITS_A_TASK)]
        run("features", [self._block_task(own, rows) for own in groups for rows in self._blocks])
        for number, (split, form) in enumerate(pairs):
            on_progress("store features", number, len(pairs))
            self._finish(split, form)

    def _require_disk(self, splits: list[_SplitStore]) -> None:
        sizes = [len(split.used_rows) for split in splits]
        n_blocks_written = sum(len(sealed_blocks(split.job.location)) for split in splits)
        # While a split's blocks are copied into its features, it holds them twice.
        n_rows = sum(sizes) + max(sizes) - n_blocks_written * self._recipe.rows_per_block
        what = f"the features of {len(splits)} splits"
        require_disk(n_rows, self._recipe.width, what, splits[0].job.location)

    def _learning_task(self, split: _SplitStore) -> Callable[[], None] | None:
        """None if it has run before."""
        if not split.job.lacks(split.store, CODEBOOK_BLOCK):
            return None
        paths = codebook_images(self._paths[split.training_rows].tolist())
        return partial(learn_codebook, split.job, self._recipe, self._root, paths)

    def _block_task(
        self, splits: Sequence[tuple[_SplitStore, Form]], rows: np.ndarray
    ) -> Callable[[], None] | None:
        """None if no split is still in need of these rows."""
        shares = []
        for split, form in splits:
            name, is_used = block_name(rows[0], form), np.isin(rows, split.used_rows)
            if is_used.any() and split.job.lacks(split.store, name):
                shares.append(_Share(split.job, name, is_used.tolist()))
        files = self._paths[rows].tolist(), self._digests[rows].tolist()
        return partial(_extract_block, self._recipe, self._root, *files, shares) if shares else None

    def _finish(self, split: _SplitStore, form: Form) -> None:
        writer = DatasetWriter(split.store)
        for number in np.unique(split.used_rows // self._recipe.rows_per_block):
            name = block_name(self._blocks[number][0], form)
            writer.append(split.job.read_block(split.store, name, type(None))[0])
        writer.finish_as_part_of(self._data, split.used_rows, form)
        drop_blocks(split.store)


def _extract_block(
    recipe: CodebookRecipe, root: Source, paths: list[str], digests: list[int], shares: list[_Share]
) -> None:
    """One task, on a worker."""
    extractors = [recipe.load_with(share.job.read_codebook()) for share in shares]
    features: list[list[np.ndarray]] = [[] for _ in shares]
    for at, (path, digest) in enumerate(zip(paths, digests, strict=True)):
        if users := [number for number, share in enumerate(shares) if share.is_used[at]]:
            prepared = extractors[0].prepare(_unchanged_content(root / path, digest))
            for number in users:
                features[number].append(extractors[number].extract([prepared]))
    for share, own in zip(shares, features, strict=True):
        share.job.write_block(share.name, np.concatenate(own), None)


def _unchanged_content(image: Source, digest: int) -> bytes:
    with blaming(image):
        if image.kind is None:
            raise _cannot_describe(image, "is gone")
        content = image.content()
    if content_digest(content) != digest:
        raise _cannot_describe(image, "has changed since it was imported")
    return content


def _cannot_describe(source: Source, fault: str) -> InputError:
    return InputError(
        f"each split learns a codebook from its own training images, but {source} {fault}; "
        "evaluate the folder of images as it is now, in a new run"
    )
