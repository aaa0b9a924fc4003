import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

import llknn_pipeline
from llknn import LLKNNClassifier
from llknn_pipeline.stages import memory
from llknn_pipeline.stores.model import ModelStore
from support.counts import word_counts
from support.input_files import labels_of, load, refusal

WIDE = 2**20
ROWS, LABELS = word_counts(120, WIDE)

WRITERS = {
    "rows.npz": scipy.sparse.save_npz,
    "coo.npz": lambda path, rows: scipy.sparse.save_npz(path, scipy.sparse.coo_array(rows)),
    "rows.mtx": scipy.io.mmwrite,
    "genes_by_cells.mtx": lambda path, rows: scipy.io.mmwrite(path, rows.T.astype(int)),
    "rows.mat": lambda path, rows: scipy.io.savemat(path, {"X": rows.astype(float)}),
    "rows.svm": lambda path, rows: dump_svmlight_file(rows, LABELS, str(path), zero_based=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_is_stored_as_its_non_zeros(tmp_path, name):
    WRITERS[name](tmp_path / name, ROWS)
    np.save(tmp_path / "y.npy", LABELS)
    data = load(tmp_path / name, labels=str(tmp_path / "y.npy"))
    assert (data.features() != ROWS).nnz == 0
    assert labels_of(data) == list(map(str, LABELS))
    stored = (tmp_path / data.location / "features").rglob("*")
    assert sum(file.stat().st_size for file in stored if file.is_file()) < 10 * ROWS.nnz


def test_rows_are_read_by_number_across_chunks_and_verified(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("llknn_pipeline.stores.sparse_matrix._CHUNK_VALUES", 100)
    rows = ROWS.multiply((np.arange(120) % 7 > 0)[:, None]).tocsr()  # Some are empty.
    scipy.sparse.save_npz(tmp_path / "rows.npz", rows)
    data = load(tmp_path / "rows.npz", labelled=False)
    for numbers in (np.r_[0], np.r_[0, 7, 119], np.arange(3, 110, 2), np.r_[:0]):
        assert (scipy.sparse.csr_matrix(data.features(numbers)) != rows[numbers]).nnz == 0
    (tmp_path / data.location / "features/indices/c/3").write_bytes(b"other")
    with pytest.raises(Exception, match="indices/c/3 fails its checksum"):
        data.features()


def test_bad_values_are_named_or_skipped(tmp_path):
    rows = ROWS.copy()
    rows.data[rows.indptr[5]], rows.data[rows.indptr[6]] = np.inf, np.nan
    scipy.sparse.save_npz(path := tmp_path / "rows.npz", rows)
    assert f"row 5, column {rows[5].indices[0]} " in refusal(path, labelled=False)
    data = load(path, labelled=False, skip_bad_rows=True)
    assert (data.n_rows, np.isnan(data.features().data).sum()) == (119, 1)
    assert f"gaps: 1 in feature {rows[6].indices[0] + 1}" in data.notes
    rows.indices[0] = 2 * WIDE
    scipy.sparse.save_npz(path, rows)
    assert "indices must be <" in refusal(path, labelled=False)


def test_a_stored_model_is_the_estimators_and_knows_its_rows_in_either_holding(cli, tmp_path):
    rows, labels = word_counts(100, 70_000)
    model, first = tmp_path / "model", tmp_path / "first"
    llknn_pipeline.fit((rows[:70], labels[:70]), out=model)
    expected = LLKNNClassifier().fit(rows[:70], labels[:70]).decision_function(rows[70:])
    found = llknn_pipeline.load_model(model).decision_function(rows[70:])
    np.testing.assert_allclose(found, expected, atol=1e-4)

    result = llknn_pipeline.predict(model, rows[60:90].toarray(), out=first)
    assert result["seen_in_training"] == 10
    scipy.sparse.save_npz(tmp_path / "new.npz", rows[60:])
    again = ["--skip-done", first, "--out", tmp_path / "second", "--export", tmp_path / "new.csv"]
    cli("predict", model, tmp_path / "new.npz", *again)
    export = pd.read_csv(tmp_path / "new.csv")
    assert (export["id"].tolist(), export["label"].tolist()) == ([*range(30, 40)], [*labels[90:]])

    llknn_pipeline.add(model, (rows[70:], labels[70:]), out=tmp_path / "grown")
    assert ModelStore.open(str(tmp_path / "grown")).origin.n_fitted == 100
    assert cli.json("explain", model, tmp_path / "new.npz", "--id", 33)["label"] == str(labels[93])


def test_a_partitioned_fit_takes_sparse_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(memory.partitioning, "PARTITIONED_BYTES", 1000)
    rows, labels = word_counts(500, WIDE)
    settings = {"neighbors": 32, "n_components": 16, "scale": "tfidf", "calibration_rows": 50}
    llknn_pipeline.fit((rows[:400], labels[:400]), out=tmp_path / "model", **settings)
    assert ModelStore.open(str(tmp_path / "model")).partition
    new = rows[400:], labels[400:]
    assert llknn_pipeline.predict(tmp_path / "model", new, out=tmp_path / "run")["accuracy"] > 0.95
