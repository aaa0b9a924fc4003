"""In an evaluation, each split's own codebook, and the features that it gives.

One codebook for all splits would have been learnt from their test images. So each split gets a
dataset store of its own within the run, which has the data's rows under the same numbers, but
features only for those that the split uses. An image is decoded and described once for several
splits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import xxhash

from llknn.errors import InputError
from llknn.parallel import batches
from llknn.splits import Split
from llknn_cluster import Runner
from llknn_pipeline.arguments import Progress
from llknn_pipeline.features.codebooks import CodebookRecipe
from llknn_pipeline.form import Form
from llknn_pipeline.readers.source import Source, blaming
from llknn_pipeline.stages.codebooks import codebook_images, learn_codebook
from llknn_pipeline.stages.extract import block_name, require_access
from llknn_pipeline.stages.extraction_blocks import CODEBOOK_BLOCK, Extraction, Workers, drop_blocks
from llknn_pipeline.stages.ingest_rows import require_disk
from llknn_pipeline.stores.claim import claim, discard_if_damaged
from llknn_pipeline.stores.dataset import Dataset, DatasetWriter
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.store import Store

_SPLITS_A_TASK = 10


@dataclass(frozen=True)
class _SplitStore:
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
            training = run.row_numbers(split, "train")
            used = np.union1d(training, run.row_numbers(split, "test"))
            job = Extraction(location, fingerprint([run.identity, split]))
            missing.append(_SplitStore(store, job, training, used))
        if missing:
            _SplitFeatures(run.open_test_data(), missing).make(runner, on_progress)


class _SplitFeatures:
    def __init__(self, data: Dataset, splits: list[_SplitStore]) -> None:
        assert isinstance(data.form.recipe, CodebookRecipe) and data.image_folder
        self._data, self._splits, self._recipe = data, splits, data.form.recipe
        self._root = Source.at(data.image_folder)
        self._paths = data.image_paths()
        self._digests = data.store.read("file_digests")

    def make(self, runner: Runner, on_progress: Progress) -> None:
        with blaming(self._root):
            if not self._root.is_folder():
                raise _cannot_describe(self._root, "is gone")
        probe = partial(require_access, self._splits[0].job, self._root, [str(self._paths[0])])
        workers = partial(Workers, runner, self._recipe, probe)
        workers(partial(on_progress, "codebooks")).run(self._learning_tasks(), len(self._splits))

        codebooks = {each.job: each.job.read_codebook() for each in self._splits}
        self._forms = {job: Form.of_codebook(self._recipe, own) for job, own in codebooks.items()}
        self._block_names: dict[Extraction, list[str]] = {job: [] for job in codebooks}
        workers(partial(on_progress, "features")).run(*self._extracting_tasks())
        for number, split in enumerate(self._splits):
            on_progress("store features", number, len(self._splits))
            self._finish(split)

    def _learning_tasks(self) -> list[Callable[[], None]]:
        return [
            partial(
                learn_codebook,
                split.job,
                self._recipe,
                self._root,
                codebook_images(self._paths[split.training_rows].tolist()),
            )
            for split in self._splits
            if split.job.lacks(split.store, CODEBOOK_BLOCK)
        ]

    def _extracting_tasks(self) -> tuple[list[Callable[[], None]], int]:
        """Those that are still to run, and the number of all."""
        tasks: list[Callable[[], None]] = []
        n_tasks = n_missing_rows = 0
        for first in range(0, len(self._splits), _SPLITS_A_TASK):
            for rows in batches(np.arange(self._data.n_rows), self._recipe.rows_per_block):
                shares = list(self._missing_shares(self._splits[first:][:_SPLITS_A_TASK], rows))
                n_tasks += 1
                n_missing_rows += sum(sum(share.is_used) for share in shares)
                if shares:
                    files = self._paths[rows].tolist(), self._digests[rows].tolist()
                    tasks.append(partial(_extract_block, self._recipe, self._root, *files, shares))
        # While a split's blocks are copied into its features, it holds them twice.
        n_rows = n_missing_rows + max(len(split.used_rows) for split in self._splits)
        what = f"the features of {len(self._splits)} splits"
        require_disk(n_rows, self._recipe.width, what, self._splits[0].store.location)
        return tasks, n_tasks

    def _missing_shares(self, splits: Sequence[_SplitStore], rows: np.ndarray) -> Iterator[_Share]:
        for split in splits:
            if (is_used := np.isin(rows, split.used_rows)).any():
                name = block_name(rows[0], self._forms[split.job])
                self._block_names[split.job].append(name)
                if split.job.lacks(split.store, name):
                    yield _Share(split.job, name, is_used.tolist())

    def _finish(self, split: _SplitStore) -> None:
        writer = DatasetWriter(split.store)
        for name in self._block_names[split.job]:
            writer.append(split.job.read_block(split.store, name, type(None))[0])
        writer.finish_as_part_of(self._data, split.used_rows, self._forms[split.job])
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
    if xxhash.xxh3_64_intdigest(content) != digest:
        raise _cannot_describe(image, "has changed since it was imported")
    return content


def _cannot_describe(source: Source, fault: str) -> InputError:
    return InputError(
        f"each split learns a codebook from its own training images, but {source} {fault}; "
        "evaluate the folder of images as it is now, in a new run"
    )
