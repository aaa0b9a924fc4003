"""One model for Python and for the command line."""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import llknn_pipeline as pipeline
from llknn import InputError, LLKNNClassifier
from llknn.partitioned import dividing
from llknn_pipeline.stages import memory
from support.exports import read_export
from support.input_files import save_images
from support.oracles import clustered
from support.runs import contents

ROWS, LABELS = clustered(90, 3, spread=2.0)
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"]).assign(colour=["red", "blue", None] * 30)
FRAME.loc[::7, "b"] = np.nan


def assert_predict_alike(estimator, X, model, data, tmp_path):
    pipeline.predict(model, data, export=tmp_path / "labels.parquet", probabilities=True)
    exported = pd.read_parquet(tmp_path / "labels.parquet")
    assert exported.label.tolist() == list(map(str, estimator.predict(X)))
    chances = exported[[f"p_{name}" for name in estimator.classes_]]
    np.testing.assert_allclose(chances, estimator.predict_proba(X), atol=1e-6)


def test_a_table_gives_one_model_whichever_way_it_is_fitted_and_used(tmp_path):
    ids, frame = [f"r{row}" for row in range(90)], FRAME.assign(day=pd.Timestamp(2024, 1, 5))
    frame.assign(id=ids, label=LABELS).to_csv(data := tmp_path / "data.csv", index=False)
    with pytest.warns(UserWarning, match="'day'.*left out"):
        fitted = LLKNNClassifier().fit(frame, LABELS, ids=ids)
    assert pipeline.save_model(fitted, tmp_path / "saved")["columns"] == list(FRAME)
    pipeline.fit(data, out=tmp_path / "fitted")
    for name in ("saved", "fitted"):
        assert_predict_alike(fitted, frame, tmp_path / name, data, tmp_path)
        loaded = pipeline.load_model(tmp_path / name)
        shuffled = frame.iloc[:, ::-1].rename(columns=str.upper)
        assert_predict_alike(loaded, shuffled, tmp_path / name, data, tmp_path)
        assert loaded.classes_.tolist() == [0, 1, 2, 3]
        assert loaded.audit().id[0] == pipeline.audit(tmp_path / name, top=1)["suspects"][0]["id"]
        with pytest.raises(InputError, match="lacks 1 of the 4 training columns, such as 'b'"):
            loaded.predict(frame.drop(columns="b"))


@pytest.mark.parametrize("names", [[False, True], ["10", "2"], [1.0, 2.0], ["007", "x"], [-1, 1]])
def test_labels_come_back_as_they_were(tmp_path, names):
    fitted = LLKNNClassifier(lam=0.1).fit(ROWS, np.array(names)[LABELS % 2])
    pipeline.save_model(fitted, tmp_path / "model")
    loaded = pickle.loads(pickle.dumps(pipeline.load_model(tmp_path / "model")))
    assert loaded.classes_.dtype == fitted.classes_.dtype
    assert (loaded.predict(ROWS) == fitted.predict(ROWS)).all()
    assert loaded.get_params() == fitted.get_params()


def test_saving_overwrites_nothing_and_no_fit_takes_the_store_for_its_own(files):
    fitted = LLKNNClassifier().fit(ROWS, LABELS)
    pipeline.save_model(fitted, files / "model")
    before = contents(files)
    for taken in (files / "model", files, files / "train.npz"):
        with pytest.raises(InputError):
            pipeline.save_model(fitted, taken)
    with pytest.raises(InputError, match="other inputs or settings"):
        pipeline.fit(files / "train.npz", out=files / "model")
    assert contents(files) == before


def test_the_extractor_survives_loading_and_saving(tmp_path):
    photos = save_images(tmp_path / "photos", [f"{name}/{n}.png" for name in "ab" for n in "123"])
    pipeline.fit(photos, out=tmp_path / "first", image_size="3x2")
    pipeline.save_model(pipeline.load_model(tmp_path / "first"), tmp_path / "second")
    for name in ("first", "second"):
        pipeline.predict(tmp_path / name, photos, export=tmp_path / f"{name}.csv")
    assert read_export(tmp_path / "first.csv") == read_export(tmp_path / "second.csv")


def test_a_model_of_format_1(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    loaded, inbox = pipeline.load_model(tmp_path / "model"), pd.read_csv(tmp_path / "inbox.csv")
    assert_predict_alike(loaded, inbox, tmp_path / "model", tmp_path / "inbox.csv", tmp_path)
    assert clone(loaded).set_params(n_components=2).fit(ROWS, LABELS).score(ROWS, LABELS) > 0.5


def test_a_partitioned_model(tmp_path, monkeypatch):
    monkeypatch.setattr(memory.partitioning, "PARTITIONED_BYTES", 50_000)
    monkeypatch.setattr(dividing, "PART_BYTES", 60_000)
    rows, labels = clustered(3050, 8, spread=1.3)
    np.savez(tmp_path / "train.npz", X=rows[50:], y=labels[50:])
    np.save(test := tmp_path / "test.npy", rows[:50])
    pipeline.fit(tmp_path / "train.npz", out=tmp_path / "model", neighbors=32)
    assert (tmp_path / "model/parts").is_dir()
    loaded = pipeline.load_model(tmp_path / "model")
    assert_predict_alike(loaded, rows[:50], tmp_path / "model", test, tmp_path)
    why = loaded.explain(rows[57:58], top=4)[0]
    assert max((n.similarity, n.id) for each in why.classes for n in each.neighbors)[1] == 7
    pipeline.save_model(loaded, tmp_path / "again")
    assert_predict_alike(loaded, rows[:50], tmp_path / "again", test, tmp_path)


def test_a_loaded_model_has_sorted_classes_as_scikit_learn_expects(tmp_path):
    names = np.array(["1.5", "2", "10"])[LABELS % 3]
    pipeline.fit((ROWS, names), out=tmp_path / "model")
    loaded = pipeline.load_model(tmp_path / "model")
    assert loaded.classes_.tolist() == ["1.5", "10", "2"]
    pipeline.predict(tmp_path / "model", ROWS, export=tmp_path / "labels.csv")
    expected = [row["label"] for row in read_export(tmp_path / "labels.csv")]
    assert loaded.classes_[loaded.predict_proba(ROWS).argmax(axis=1)].tolist() == expected


def test_a_column_of_intervals_is_categories_for_commands_too(tmp_path):
    random = np.random.default_rng(0)
    ages = random.uniform(1, 90, 120)
    table = pd.DataFrame({"age": pd.cut(ages, [0, 20, 60, 85]), "noise": random.random(120)})
    labels = np.where((ages > 20) & (ages <= 60), "working", "other")
    pipeline.save_model(LLKNNClassifier().fit(table, labels), tmp_path / "saved")
    pipeline.fit((table, labels), out=tmp_path / "fitted")
    for model in ("saved", "fitted"):
        result = pipeline.predict(tmp_path / model, (table, labels), out=tmp_path / f"{model}-run")
        assert result["accuracy"] == 1
