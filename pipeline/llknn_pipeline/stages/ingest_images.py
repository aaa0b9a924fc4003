"""An image folder's features, made in resumable blocks on a cluster.

Each block writes an array of its own, because skipped images shift the rows after them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import compress
from posixpath import dirname

import numpy as np

from llknn.errors import InputError
from llknn_cluster import ClusterOptions, Runner, Step, add_tree_reduction, open_cluster
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.form import Form
from llknn_pipeline.readers.images import image_features, image_folder
from llknn_pipeline.readers.images.image_folder import ImageFolder
from llknn_pipeline.readers.names import listed
from llknn_pipeline.readers.reading import NONE, ROLES, Block, Reading, Request
from llknn_pipeline.readers.screening import refusal
from llknn_pipeline.readers.source import Source
from llknn_pipeline.stages.ingest import Intake
from llknn_pipeline.stages.selection import Selection
from llknn_pipeline.storage import files
from llknn_pipeline.stores.claim import remove_own_files
from llknn_pipeline.stores.dataset import KIND
from llknn_pipeline.stores.store import MARKERS, Store, fingerprint

_IMAGES_A_BLOCK = {"embed": 64, "grey": 256}
_NETWORK_BYTES = 1 << 30
_TASK_BYTES = 256 << 20


def read_images(
    source: Source,
    request: Request,
    store: Store,
    intake: Intake,
    selection: Selection | None,
) -> tuple[str, Reading]:
    """The folder that the ids lie below, and the rows; given a `selection`, only its new ones."""
    for option in ("features", *ROLES):
        if (value := getattr(request.options, option)) not in (None, NONE):
            raise InputError(f"--{option} {value} is no file, and images have no columns")
    found = image_folder.scan(source, request)
    root = source if source.is_folder() else source.parent
    form = image_features.choose_form(request, source)
    intake.require_memory(found.n_train or len(found.paths), form.width)
    if selection:
        found = _new_images(found, root, selection)
    owner = fingerprint([store.manifest.get("signature"), form.to_json(), found.paths])
    size = _IMAGES_A_BLOCK["embed" if "embed" in form.recipe else "grey"]
    n_train = found.n_train or len(found.paths)
    blocks = {
        f"images-{start}": slice(start, min(start + size, stop))
        for first, stop in ((0, n_train), (n_train, len(found.paths)))
        for start in range(first, stop, size)
    }
    work = partial(describe_block, store.location, owner, form, root, request.options.skip_bad_rows)
    graph = {
        name: Step(partial(work, name, found.paths[rows]))
        for name, rows in blocks.items()
        if Store(store.location, store.manifest).marker(name, owner) is None
    }
    if graph:
        runner = intake.runner
        with nullcontext(runner) if runner else open_cluster(ClusterOptions()) as cluster:
            cluster.check(
                probe=partial(_probe, store.location, root / found.paths[0]),
                shared_bytes=_NETWORK_BYTES * ("embed" in form.recipe),
                task_bytes=_TASK_BYTES,
            )
            _run(cluster, graph, len(blocks), intake.on_progress)

    def rows() -> Iterator[Block]:
        copies: dict[int, list[str]] = defaultdict(list)
        if not blocks:
            yield Block(np.empty((0, form.width)), {"ids": []}, partial(_place, root, []))
        for name, span in blocks.items():
            handle, paths = Store(store.location, store.manifest), found.paths[span]
            marker = handle.marker(name, owner, verify=False)
            if marker is None:
                raise DamagedStoreError(f"{store.location} is damaged: block {name} is missing")
            faults = dict(marker["summary"]["faults"])
            for row, digest in enumerate(marker["summary"]["digests"]):
                if row not in faults:
                    copies[digest].append(paths[row])
            yield Block(
                handle.read(f"{MARKERS}/{name}-features"),
                {"ids": paths} | ({"labels": found.labels[span]} if found.labels else {}),
                partial(_place, root, paths),
                faults,
                is_test=span.start >= n_train,
                file_digests=np.array(marker["summary"]["digests"], np.uint64),
            )
        _note_copies([paths for paths in copies.values() if len(paths) > 1], request)

    return root.location, Reading(form, rows())


def _new_images(found: ImageFolder, root: Source, selection: Selection) -> ImageFolder:
    images = (root / path for path in found.paths)
    digests = list(files.map_requests(root.location, image_features.file_digest, images))
    is_new = selection.new_files(found.paths, np.array(digests, np.uint64))
    labels = found.labels and list(compress(found.labels, is_new))
    return ImageFolder(list(compress(found.paths, is_new)), labels, None)


def describe_block(
    location: str, owner: str, form: Form, root: Source, skip_bad: bool, name: str, paths: list[str]
) -> None:
    described = image_features.describe([root / path for path in paths], form)
    if described.faults and not skip_bad:
        raise refusal(described.faults)
    # Opened last: another block's bad image may have had the store removed by now.
    store = Store.open(location, KIND, complete=False)
    if store.complete:
        return
    store.put(f"{MARKERS}/{name}-features", described.features, ("row", "column"))
    summary = {"faults": list(described.faults.items()), "digests": described.digests}
    store.seal(name, owner, summary)


def drop_blocks(store: Store) -> None:
    """A finished store holds the same rows again in its features."""
    remove_own_files(store.location, lambda path: path.startswith(f"{MARKERS}/images-"))


def _probe(location: str, image: Source) -> None:
    Store.open(location, KIND, complete=False)
    if not image.parent.is_folder():
        raise FileNotFoundError(f"there is no folder {image.parent.location}")


def _run(
    cluster: Runner,
    graph: dict[str, Step],
    n_blocks: int,
    on_progress: Callable[[int, int], None] | None,
) -> None:
    pending = set(graph)

    def on_done(key: str) -> None:
        pending.discard(key)
        if on_progress:
            on_progress(n_blocks - len(pending), n_blocks)

    cluster.run(graph, add_tree_reduction(graph, "wait", list(graph), _nothing), on_done=on_done)


def _nothing(*results: None) -> None:
    return None


def _place(root: Source, paths: list[str], row: int, column: int | None) -> str:
    return str(root / paths[row])


def _note_copies(copies: list[list[str]], request: Request) -> None:
    """One file in two classes is a labelling error, and one in both splits flatters the score."""
    across = [paths for paths in copies if len({dirname(path) for path in paths}) > 1]
    if across:
        request.notes.append(
            f"{len(across):,} images have copies in other folders, such as {listed(across[0])}"
        )
