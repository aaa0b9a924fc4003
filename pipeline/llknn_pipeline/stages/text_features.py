"""Embedding a table's texts, once all its rows are read, screened and selected.

So a bad row stops the command before any work, and only new rows are embedded. Each distinct text
is embedded once: its copies get the very same features, by which later stages know them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from llknn.errors import InputError
from llknn.parallel import batches
from llknn_pipeline.errors import DamagedStoreError
from llknn_pipeline.features.extractor import Recipe, choose_recipe
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.readers.reading import ReadRequest
from llknn_pipeline.stages.extraction_blocks import Extraction, Workers
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stores.dataset import DatasetWriter
from llknn_pipeline.stores.digests import digest, fingerprint
from llknn_pipeline.stores.markers import find_marker, seal
from llknn_pipeline.stores.store import Store
from llknn_pipeline.stores.texts import TEXTS

_INPUT_MARKER = "texts-input"  # It lets the workers read the texts of the unfinished store.
_ROWS_A_PART = 4096


def with_recipe(form: Form, request: ReadRequest, source: object) -> Form:
    """A table's form, which has no width yet, with the network that is to embed its texts."""
    like = request.like
    if like and like.recipe and like.text_column and not request.options.embed:
        # The network is checked as it is loaded, which a pass with no new rows need never do.
        form = replace(form, recipe=like.recipe, width=like.width)
    else:
        recipe = choose_recipe(request.options, like.recipe if like else None, "texts")
        form = replace(form, recipe=recipe, width=recipe.load().width)
    assert form.recipe is not None
    request.notes.append(f"network: {form.recipe.describe(request.options)}")
    if like:
        column_order(form, like, str(source))
    return form


def embed_texts(writer: DatasetWriter, store: Store, form: Form, intake: Intake) -> list[str]:
    """Give the `writer` the features of the texts that it holds. Returns notes."""
    assert form.recipe is not None
    digests = writer.store_texts()
    _, firsts, inverse = np.unique(digests, return_index=True, return_inverse=True)
    distinct_rows = np.sort(firsts)
    owner = fingerprint([form.to_json(), digest(digests.tobytes())])
    job = Extraction(store.location, owner)
    seal(store, _INPUT_MARKER, owner)
    blocks = {
        f"texts-{rows[0]}": rows for rows in batches(distinct_rows, form.recipe.rows_per_block)
    }
    missing = [
        partial(_embed_block, job, form.recipe, name, rows)
        for name, rows in blocks.items()
        if job.lacks(store, name)
    ]
    Workers(intake.runner, form.recipe, job.open_store, intake.report).run(missing, len(blocks))

    is_cut = np.zeros(len(digests), bool)

    def distinct_features() -> Iterator[np.ndarray]:
        for name in blocks:
            features, cut_rows = job.read_block(store, name, list[int])
            is_cut[cut_rows] = True
            yield from features

    first_of = firsts[inverse]
    for part in _with_copies(distinct_features(), first_of):
        writer.append(part)
    writer.store_cut_short(is_cut[first_of])
    if not (n_cut := int(is_cut[first_of].sum())):
        return []
    return [f"texts cut short: {n_cut:,} of {len(digests):,}; the network read only their start"]


def _embed_block(job: Extraction, recipe: Recipe, name: str, rows: np.ndarray) -> None:
    """One task, on a worker. The block's marker lists the rows that were cut short."""
    extractor, store = recipe.load(), job.open_store()
    if find_marker(store, _INPUT_MARKER, job.owner, verify=False) is None:
        raise DamagedStoreError(f"{store.location} is damaged: its texts are missing")
    prepared = list(map(extractor.prepare, store.read(TEXTS, rows).tolist()))
    features = extractor.extract(prepared)
    if not np.isfinite(features).all():
        raise InputError("the network gives values that are not finite; choose another")
    job.write_block(name, features, rows[[text.is_cut for text in prepared]].tolist())


def _with_copies(distinct: Iterator[np.ndarray], first_of: np.ndarray) -> Iterator[np.ndarray]:
    """Every row's features in parts, from those of each text's first row, `first_of` it."""
    n_to_come = np.bincount(first_of)
    held: dict[int, np.ndarray] = {}  # Only until the text's last copy.
    for firsts in batches(first_of, _ROWS_A_PART):
        part = []
        for first in firsts.tolist():
            features = held.pop(first) if first in held else next(distinct).copy()
            n_to_come[first] -= 1
            if n_to_come[first]:
                held[first] = features
            part.append(features)
        yield np.stack(part)
