"""Arrays and DataFrames as the functions' data."""

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import llknn_pipeline as pipeline
from llknn import InputError
from llknn_pipeline.readers import reading
from llknn_pipeline.stores.dataset import Dataset
from support.exports import read_export
from support.input_files import assert_holds
from support.oracles import clustered

ROWS, LABELS = clustered(60, 3, spread=2.0)
ROWS = ROWS.astype(np.float32)
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"]).assign(
    colour=["red", "blue", None] * 20, mixed=[1, "2", None, "NA"] * 15, kind=LABELS
)


def imported(tmp_path, data, **options):
    return Dataset.open(pipeline.import_data(data, tmp_path / "store", **options)["location"])


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        np.ndarray.tolist,
        pd.DataFrame,
        scipy.sparse.coo_matrix,
        lambda rows: dask.array.from_array(rows, (7, 2)),
        lambda rows: (lazy := dask.array.from_array(rows, 7))[lazy[:, 0] < np.inf],
        lambda rows: dask.dataframe.from_array(rows, 25, columns=list("abc")),
        lambda rows: pa.table(dict(zip("abc", rows.T, strict=True))),
    ],
)
def test_any_container_gives_the_same_rows(tmp_path, wrap):
    ids, groups = [f"r{row}" for row in range(60)], pd.Series(["x", "y"] * 30, dtype="category")
    dataset = imported(
        tmp_path, (wrap(ROWS), dask.array.from_array(LABELS)), ids=ids, groups=groups
    )
    assert_holds(dataset, ROWS, LABELS)
    assert (dataset.ids().tolist(), dataset.groups().tolist()) == (ids, groups.tolist())


@pytest.mark.parametrize("labels", ["kind", FRAME["kind"]], ids=["name", "series"])
def test_a_frame_is_read_as_its_file_is(tmp_path, labels):
    FRAME.to_csv(tmp_path / "data.csv", index=False)
    from_file = pipeline.import_data(tmp_path / "data.csv", tmp_path / "file", labels="kind")
    dataset = imported(tmp_path, FRAME, labels=labels)
    assert (dataset.digest, dataset.form.categorical) == (from_file["digest"], (3,))


def test_a_frames_index_names_its_rows(tmp_path):
    assert imported(tmp_path, FRAME[50:], labels="kind").ids()[:2].tolist() == ["50", "51"]


def test_a_dask_array_is_computed_once_and_never_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_MAX_BLOCK_ROWS", 20)
    events = []

    def noted(block):
        events.append("computed")
        return block

    lazy = dask.array.from_array(ROWS, (20, 3)).map_blocks(noted, meta=ROWS[:0])
    imported(tmp_path, lazy, on_progress=lambda stage, done, total: done and events.append(done))
    assert events == ["computed", 20, "computed", 40, "computed", 60]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ((ROWS, LABELS[1:]), {}, "59 labels fit neither side"),
        ((FRAME, LABELS[1:]), {}, "<DataFrame> has 60 rows, but <labels> has 59"),
        ((ROWS, LABELS), {"labels": LABELS}, "must be .X, y."),
        ((ROWS, ROWS), {}, "one value a row"),
        ((ROWS, pd.array([None, *LABELS[1:]])), {}, "row 0 .*the label is missing"),
        (FRAME.assign(a=["big", *range(59)]), {"labels": "kind"}, "'big' is not a number"),
        (ROWS, {"delimiter": ";"}, "does not apply to <ndarray>, which is an array"),
        ({"X": ROWS}, {}, "<dict> has no matrix"),
    ],
)
def test_bad_values_are_refused(tmp_path, data, options, cause):
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, data, **options)


def test_a_run_resumes_only_with_the_same_values(tmp_path):
    np.savez(tmp_path / "train.npz", X=ROWS, y=LABELS)
    pipeline.fit(tmp_path / "train.npz", out=(model := tmp_path / "model"))
    pipeline.predict(model, tmp_path / "train.npz", export=tmp_path / "file.csv")
    rows, run = ROWS.copy(), {"out": tmp_path / "run", "export": tmp_path / "array.csv"}
    first = pipeline.predict(model, (rows, LABELS), **run)
    assert read_export(tmp_path / "array.csv") == read_export(tmp_path / "file.csv")
    assert pipeline.predict(model, (ROWS, LABELS), **run) == first
    assert pipeline.predict(model, rows[:1], export=tmp_path / "one.csv")["n_test"] == 1
    rows[59, 2] += 1
    with pytest.raises(InputError, match="other data"):
        pipeline.predict(model, (rows, LABELS), **run)


def test_evaluate_fit_and_add_give_what_they_give_for_files(tmp_path):
    frame = FRAME.rename(columns={"kind": "label"})
    for name, part in (("train", frame[:45]), ("test", frame[45:])):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    X = FRAME.drop(columns="kind")
    held = {"train": (X[:45], LABELS[:45]), "test": (X[45:].reset_index(drop=True), LABELS[45:])}
    found = []
    for way, given in (("held", held), ("saved", {n: tmp_path / f"{n}.csv" for n in held})):
        run, model = tmp_path / f"{way}-run", tmp_path / f"{way}-model"
        result = pipeline.evaluate(given["train"], test=given["test"], out=run)
        pipeline.fit(given["train"], out=model)
        grown = pipeline.add(model, given["test"], out=tmp_path / f"{way}-grown")["location"]
        scores = pipeline.load_model(grown).decision_function(X)
        found.append((result["rules"], scores.tolist()))
    assert found[0] == found[1]
    assert pipeline.fit(held["train"], out=tmp_path / "held-model")["n_rows"] == 45
    with pytest.raises(InputError, match="the train data differs"):
        pipeline.fit((X[:45], LABELS[1:46]), out=tmp_path / "held-model")
