"""Peak memory, store size, time and accuracy on two large sparse sets that are made up here.

python benchmarks/sparse_data.py FOLDER [words] [cells] [--share 0.1]

The data and the stores go into a temporary folder within FOLDER. At full size the atlas and its
store take about 6 GiB of disk.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse

from measure import command, hardware, print_table

_ROWS_A_BLOCK = 5000
_DOCUMENTS, _WORDS, _WORDS_A_DOCUMENT, _TOPICS = 200_000, 1_000_000, 100, 20
_OWN_WORDS, _OWN_SHARE = 2000, 0.1  # Of each topic, and their share of a document.
_CELLS, _GENES, _DETECTED_SHARE, _TYPES = 500_000, 20_000, 0.05, 30
_MARKERS, _QUERY_CELLS, _ABSENT_SHARE = 150, 10_000, 0.1


def counts_of(rows, columns, shape):
    ones = np.ones(len(rows), np.float32)
    return scipy.sparse.csr_array((ones, (rows.astype(np.int32), columns.astype(np.int32))), shape)


def documents(n_rows, random):
    """Words follow Zipf's law, but for a few that each document takes from its topic's own."""
    topics = random.integers(_TOPICS, size=n_rows)
    vocabulary = np.random.default_rng(0)
    own_words = vocabulary.integers(1000, _WORDS, (_TOPICS, _OWN_WORDS))
    shape = n_rows, 2 * _WORDS_A_DOCUMENT  # Some are drawn twice.
    ranks = (_WORDS ** random.random(shape)).astype(int)
    own = own_words[topics[:, None], (_OWN_WORDS ** random.random(shape)).astype(int)]
    words = vocabulary.permutation(_WORDS)[np.where(random.random(shape) < _OWN_SHARE, own, ranks)]
    # Each document ends before its 101st distinct word.
    order = np.argsort(words, axis=1, kind="stable")
    is_first = np.empty(shape, bool)
    is_new = np.diff(np.take_along_axis(words, order, axis=1), prepend=-1) > 0
    np.put_along_axis(is_first, order, is_new, axis=1)
    rows, places = np.nonzero(is_first.cumsum(axis=1) <= _WORDS_A_DOCUMENT)
    return counts_of(rows, words[rows, places], (n_rows, _WORDS)), topics


def words(folder, share):
    random, n_rows = np.random.default_rng(1), int(share * _DOCUMENTS)
    blocks = [documents(_ROWS_A_BLOCK, random) for _ in range(-(-n_rows // _ROWS_A_BLOCK))]
    counts = scipy.sparse.vstack([block for block, _ in blocks], "csr")[:n_rows]
    scipy.sparse.save_npz(folder / "words.npz", counts, compressed=False)
    np.save(folder / "topics.npy", np.concatenate([topics for _, topics in blocks])[:n_rows])
    shape, n_non_zeros = counts.shape, counts.nnz
    del blocks, counts

    data, labels = folder / "data", ["--labels", folder / "topics.npy"]
    steps = {
        "import": command("import", folder / "words.npz", data, *labels),
        "fit": command("fit", data, "--out", folder / "model"),
        "evaluate, 5 folds": command("evaluate", data, "--out", folder / "run", "--json"),
    }
    report(shape, n_non_zeros, data, steps)


def cell_counts(n_rows, random):
    """Types raise some markers each, cells differ in depth, and molecules are drawn at random."""
    genes = np.random.default_rng(0)
    levels = np.tile(genes.lognormal(0, 1.8, _GENES), (_TYPES, 1))
    for own in levels:
        own[genes.choice(_GENES, _MARKERS, replace=False)] *= genes.uniform(2, 8, _MARKERS)
    levels /= levels.sum(axis=1, keepdims=True)
    # The depth at which a cell shows the wanted share of the genes.
    depths = np.arange(100, 10_000, 20)
    detected = [np.mean(1 - np.exp(-depth * levels[0])) for depth in depths]
    depth = np.interp(_DETECTED_SHARE, detected, depths)
    types = random.integers(_TYPES, size=n_rows)
    totals = (depth * random.lognormal(-0.05, 0.4, n_rows)).astype(int)
    rows, columns = [], []
    for kind, own in enumerate(levels):
        rows.append(np.repeat(np.flatnonzero(types == kind), totals[types == kind]))
        drawn = np.repeat(np.arange(_GENES), random.multinomial(len(rows[-1]), own))
        columns.append(random.permutation(drawn))
    return counts_of(np.concatenate(rows), np.concatenate(columns), (n_rows, _GENES)), types


def write_cells(path, n_rows, genes, random):
    """As an AnnData Zarr store, a block at a time, with these genes in this order."""
    import anndata.io
    import pandas
    import zarr

    pandas.set_option("mode.string_storage", "python")  # anndata 0.12 cannot write Arrow's text.
    anndata.settings.allow_write_nullable_strings = True
    root, types = zarr.open_group(path, mode="w-", zarr_format=2), []
    root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    for start in range(0, n_rows, _ROWS_A_BLOCK):
        counts, own_types = cell_counts(min(_ROWS_A_BLOCK, n_rows - start), random)
        counts = scipy.sparse.csr_matrix(counts[:, genes]).sorted_indices()
        types.append(own_types)
        if start:
            root["X/indptr"].append(counts.indptr[1:].astype(np.int64) + root["X/data"].shape[0])
            root["X/data"].append(counts.data)
            root["X/indices"].append(counts.indices)
        else:
            layout = {"indptr_dtype": np.int64, "chunks": (1 << 20,)}
            anndata.io.write_elem(root, "X", counts, dataset_kwargs=layout)
    root["X"].attrs["shape"] = [n_rows, len(genes)]
    names = [f"type {kind}" for kind in range(_TYPES)]
    cell_types = pandas.Categorical.from_codes(np.concatenate(types), names)
    cell_names = [f"cell {number}" for number in range(n_rows)]
    gene_names = [f"gene {number}" for number in genes]
    anndata.io.write_elem(root, "obs", pandas.DataFrame({"cell_type": cell_types}, cell_names))
    anndata.io.write_elem(root, "var", pandas.DataFrame(index=gene_names))
    return root["X/data"].shape[0]


def cells(folder, share):
    random, n_rows = np.random.default_rng(1), int(share * _CELLS)
    n_non_zeros = write_cells(folder / "atlas.zarr", n_rows, np.arange(_GENES), random)
    some_genes = random.permutation(_GENES)[int(_ABSENT_SHARE * _GENES) :]
    write_cells(folder / "query.zarr", _QUERY_CELLS, some_genes, random)
    atlas, model, data = folder / "atlas.zarr", folder / "model", folder / "data"
    steps = {
        "fit, from the atlas": command("fit", atlas, "--labels", "cell_type", "--out", model),
        "predict, a tenth of the genes absent": command(
            "predict", model, folder / "query.zarr", "--out", folder / "run", "--json"
        ),
        "import": command("import", atlas, data, "--labels", "cell_type"),
    }
    report((n_rows, _GENES), n_non_zeros, data, steps)


def report(shape, n_non_zeros, store, steps):
    stored = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    print(
        f"{shape[0]:,} x {shape[1]:,} with {n_non_zeros:,} non-zeros. The dataset store takes "
        f"{stored / 2**20:,.0f} MiB, {stored / n_non_zeros:.1f} bytes for each.\n"
    )
    rows = []
    for name, (seconds, peak, printed) in steps.items():
        accuracy = f"{json.loads(printed)['accuracy']:.2%}" if printed.startswith("{") else ""
        rows.append([name, f"{seconds:.0f}", f"{peak:.2f}", accuracy])
    print_table(["Command", "Seconds", "Peak GiB", "Accuracy"], rows)


if __name__ == "__main__":
    parts = {"words": words, "cells": cells}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("parts", nargs="*", help="words, cells or both")
    parser.add_argument("--share", type=float, default=1, help="of the full number of rows")
    arguments = parser.parse_args()
    print(hardware(), "\n")
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            parts[name](Path(scratch), arguments.share)
