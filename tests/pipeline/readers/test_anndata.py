import sys

import numpy as np
import pandas as pd
import pytest

import llknn_pipeline
from support.counts import word_counts
from support.input_files import labels_of, load, refusal

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore:::anndata", "ignore:::zarr", "ignore:.*[zZ]arr")

WIDTH = 4200
COUNTS, KINDS = word_counts(48, WIDTH, n_classes=3)
TYPES = np.array(["B", "NK", "T"])[KINDS].tolist()
GENES = [f"G{number}" for number in range(WIDTH)]
CELLS = [f"c{number}" for number in range(48)]


@pytest.fixture(autouse=True)
def text_that_anndata_can_write():
    with pd.option_context("mode.string_storage", "python"):
        yield


def atlas(matrix=COUNTS):
    obs = pd.DataFrame({"cell_type": pd.Categorical(TYPES), "donor": np.arange(48) // 6}, CELLS)
    var = pd.DataFrame({"ensembl": [f"E{number}" for number in range(WIDTH)]}, GENES)
    return anndata.AnnData(matrix.copy(), obs=obs, var=var)


def written(cells, path):
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells = cells.copy()
        (cells.write_zarr if path.suffix == ".zarr" else cells.write_h5ad)(path)
    return path


@pytest.mark.parametrize(
    ("name", "layout"),
    [("a.h5ad", "tocsr"), ("a.h5", "tocsc"), ("a.h5ad", "toarray"), ("a.zarr", "tocsr")],
)
def test_every_layout_gives_the_same_sparse_rows(tmp_path, monkeypatch, name, layout):
    parts = "llknn_pipeline.readers.arrays"
    monkeypatch.setattr(f"{parts}.anndata_parts._BAND_VALUES", 500)
    monkeypatch.setattr(f"{parts}.anndata_parts._SLAB_VALUES", 400)
    monkeypatch.setattr(f"{parts}.sparse_array.BLOCK_VALUES", 60)
    data = load(written(atlas(getattr(COUNTS, layout)()), tmp_path / name), groups="obs/donor")
    assert (data.features() != COUNTS).nnz == 0
    assert (labels_of(data), data.ids().tolist()) == (TYPES, CELLS)
    assert list(data.form.columns) == GENES
    assert data.groups().tolist() == [str(number // 6) for number in range(48)]


def test_a_layer_raw_or_an_embedding_as_features(tmp_path):
    cells = atlas()
    cells.raw = cells
    cells = cells[:, :40].copy()
    cells.layers["twice"], cells.obsm["X_pca"] = 2 * cells.X, np.eye(48, 5)
    path = written(cells, tmp_path / "a.h5ad")
    for name, expected in {"twice": 2 * COUNTS[:, :40], "raw": COUNTS}.items():
        data = load(path, features=name)
        assert (np.asarray(data.features()) == expected.toarray()).all()
        assert list(data.form.columns) == GENES[: expected.shape[1]]
    form = load(path, features="obsm/X_pca").form
    assert (load(path, like=form).features() == np.eye(48, 5)).all()
    assert "'layers/twice'" in refusal(path, features="counts")
    assert "'cell_type', 'donor'" in refusal(path, labels="kind")


def test_unlabelled_cells_are_left_out_of_training_alone(tmp_path):
    cells = atlas()
    cells.obs.loc[["c0", "c7"], "cell_type"] = np.nan
    path = written(cells, tmp_path / "a.h5ad")
    data = load(path)
    assert data.ids().tolist() == CELLS[1:7] + CELLS[8:]
    assert (data.features()[6:] != COUNTS[8:]).nnz == 0
    assert "cells left out, as they have no label: 2" in data.notes
    assert load(path, labelled=False).n_rows == load(path, labelled=None).n_rows == 48


def test_a_query_is_matched_by_gene_name(cli, tmp_path):
    cells, model = atlas(), tmp_path / "model"
    llknn_pipeline.fit(cells[:36], out=model, scale="cells")

    def predicted(query, name):
        export = tmp_path / f"{name}.csv"
        result = cli.json("predict", model, written(query, tmp_path / name), "--export", export)
        return pd.read_csv(export), " ".join(result["notes"])

    query = cells[36:].copy()
    expected, _ = predicted(query, "same.h5ad")
    assert (expected["label"].tolist(), expected["id"].tolist()) == (TYPES[36:], CELLS[36:])
    by_ids = query[:, ::-1].copy()
    by_ids.var = by_ids.var.rename_axis("symbol").reset_index().set_index("ensembl")
    found, notes = predicted(by_ids, "turned.h5ad")
    pd.testing.assert_frame_equal(found, expected)
    assert "gene names: var/symbol" in notes

    found, notes = predicted(query[:, np.arange(WIDTH) % 5 > 0], "fewer.h5ad")
    assert found["label"].tolist() == TYPES[36:]
    assert "treated as missing: 840 of the model's 4,200" in notes
    cli("import", tmp_path / "fewer.h5ad", tmp_path / "fewer")
    of_store = cli.json("predict", model, tmp_path / "fewer", "--export", tmp_path / "store.csv")
    assert "treated as missing: 840" in " ".join(of_store["notes"])
    out = "--out", tmp_path / "run"
    few = written(query[:, :2000], tmp_path / "few.h5ad")
    assert "lacks 2,200 of the model's 4,200 genes" in cli.refusal("predict", model, few, *out)
    query.X = query.X.log1p()
    logged = written(query, tmp_path / "logged.h5ad")
    assert "holds normalised values" in cli.refusal("predict", model, logged, *out)


def test_a_lost_chunk_a_wild_index_and_a_missing_extra_are_refused(tmp_path, monkeypatch):
    store = written(atlas(), tmp_path / "a.zarr")
    next(path for path in (store / "X/data").rglob("0") if path.is_file()).unlink()
    assert "lacks the chunks" in refusal(store)
    cells = atlas()
    cells.X.indices[-1] = 10**9
    assert "indices must be <" in refusal(written(cells, tmp_path / "a.h5ad"))
    monkeypatch.setitem(sys.modules, "anndata.io", None)
    assert "llknn[anndata]" in refusal(store)
