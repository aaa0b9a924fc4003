"""Training columns that new data lacks, read as gaps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from llknn_pipeline.form import Form, positions_by_name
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
