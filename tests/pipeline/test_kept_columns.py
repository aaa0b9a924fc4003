"""Input columns that a dataset store keeps as text."""

import pandas as pd
import pytest

import llknn_pipeline as pipeline
from llknn import InputError
from llknn_pipeline.readers import text
from llknn_pipeline.stores.dataset import Dataset
from support.oracles import clustered

ROWS, LABELS = clustered(40, 2)
INBOX = pd.DataFrame(ROWS.round(3), columns=["a", "b"]).assign(
    id=[f"t{row}" for row in range(40)], subject=[f'Re: "{row}", again' for row in range(40)]
)


@pytest.fixture
def model(tmp_path):
    INBOX[["id", "a", "b"]].assign(label=LABELS).to_csv(tmp_path / "train.csv", index=False)
    return pipeline.fit(tmp_path / "train.csv", out=tmp_path / "model")["location"]


def kept_in(run):
    found = Dataset.open(f"{run}/data").kept_columns()
    return {name: cells.tolist() for name, cells in found.items()}


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
@pytest.mark.parametrize("subjects", [INBOX.subject, INBOX.id], ids=["quoted", "plain"])
def test_they_stay_with_their_rows(tmp_path, monkeypatch, model, save, subjects):
    monkeypatch.setattr(text, "_FIRST_PIECE", 10)
    monkeypatch.setattr(text, "_PIECE", 200)
    inbox, path = INBOX.assign(subject=subjects), tmp_path / f"inbox.{save[3:]}"
    inbox.loc[30, "b"] = float("inf")
    options = {"keep_columns": "subject,a", "skip_bad_rows": True}
    getattr(inbox[:10], save)(path, index=False)
    pipeline.predict(model, path, out=tmp_path / "first", **options)
    getattr(inbox, save)(path, index=False)
    pipeline.predict(model, path, out=tmp_path / "next", skip_done=tmp_path / "first", **options)
    new = inbox[10:].drop(30)
    assert kept_in(tmp_path / "next") == {"subject": list(new.subject), "a": list(map(str, new.a))}


def test_an_empty_input_has_them_too(tmp_path, model):
    (tmp_path / "runs").mkdir()
    (path := tmp_path / "inbox.csv").touch()
    options = {"skip_done": tmp_path / "runs", "keep_columns": ["subject"]}
    pipeline.predict(model, path, out=tmp_path / "runs/1", **options)
    assert kept_in(tmp_path / "runs/1") == {"subject": []}


def test_they_must_be_there_and_be_of_use(tmp_path, model):
    with pytest.raises(InputError, match="--keep-columns body is no column"):
        pipeline.predict(model, INBOX, out=tmp_path / "run", keep_columns="body")
    with pytest.raises(InputError, match="--keep-columns is for `predict`"):
        pipeline.evaluate(tmp_path / "train.csv", keep_columns="a")
