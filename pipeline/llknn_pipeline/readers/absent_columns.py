"""Training columns that new data lacks, read as gaps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from llknn_pipeline.form import Form, column_order, positions_by_name
from llknn_pipeline.readers.names import listed
from llknn_pipeline.readers.reading import Block


def with_absent_columns(
    form: Form, blocks: Iterator[Block], like: Form, notes: list[str]
) -> tuple[Form, Iterator[Block]]:
    """`form` and its screened `blocks` have some of the columns of the model's form, `like`."""
    wanted = like.columns or ()
    positions = positions_by_name(wanted, form.columns or (), "the model")
    if absent := [wanted[at] for at in sorted(set(range(like.width)) - set(positions))]:
        notes.append(f"columns absent, and read as gaps: {listed(absent)}")

    def widened(block: Block) -> Block:
        features = np.full((len(block.features), like.width), np.nan, block.features.dtype)
        features[:, positions] = block.features
        return replace(block, features=features)

    whole = replace(form, width=like.width, columns=like.columns, categorical=like.categorical)
    return whole, map(widened, blocks)


def notes_on_genes(form: Form, like: Form, source: str) -> list[str]:
    """What did not match the model's form, `like`. A mismatch that is too large is refused."""
    if not (form.genes and like.genes and like.columns):
        return []
    if (order := column_order(form, like, source)) is None:
        return []
    notes = []
    if absent := [like.columns[at] for at in np.flatnonzero(order < 0)]:
        notes.append(
            f"genes absent, and treated as missing: {len(absent):,} of the model's "
            f"{like.width:,}, {listed(absent)}"
        )
    if n_unknown := form.width - (like.width - len(absent)):
        notes.append(f"genes left out, as the model has none such: {n_unknown:,}")
    return notes
