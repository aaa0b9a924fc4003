"""Training texts follow their rows, are shown safely, and can be left out."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import llknn_pipeline as pipeline
from llknn import InputError
from llknn.partitioned import dividing
from llknn_pipeline.stages import memory
from llknn_pipeline.storage import files
from llknn_pipeline.stores import texts as text_arrays
from llknn_pipeline.stores.model import ModelStore
from support.exports import read_export
from support.texts import made_up, save_table

HOSTILE = "=card <b>lost</b>\x1b[2J stolen, pin\n1,2,3 blocked"
TEXTS, LABELS = made_up(45)
TEXTS[3] = HOSTILE
LABELS[6] = "rate"  # A wrong label.
MORE, MORE_LABELS = made_up(15, seed=1)
TEXT_OF = {f"t{row}": text for row, text in enumerate(TEXTS + MORE)}
HERE = {"cluster": "threads"}


def save_rows(path, first, texts, labels):
    ids = [f"t{row}" for row in range(first, first + len(texts))]
    return save_table(path, id=ids, text=texts, label=labels)


@pytest.fixture
def train(tmp_path):
    return save_rows(tmp_path / "train.csv", 0, TEXTS, LABELS)


@pytest.fixture
def more(tmp_path):
    return save_rows(tmp_path / "more.csv", len(TEXTS), MORE, MORE_LABELS)


@pytest.fixture(scope="module")
def model(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    train = save_rows(folder / "train.csv", 0, TEXTS, LABELS)
    return pipeline.fit(train, out=folder / "model", embed=encoder.folder, **HERE)["location"]


def held_texts(location):
    stored = ModelStore.open(str(location))
    rows = np.random.default_rng(0).permutation(stored.n_rows)
    return dict(zip(stored.ids_of(rows).tolist(), stored.texts_of(rows).tolist(), strict=True))


def found_in(folder, texts):
    content = b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
    return [text for text in texts if text.encode() in content]


def test_explain_shows_texts_that_no_terminal_obeys(cli, model, train):
    why = pipeline.explain(model, train, id="t3")
    neighbors = [each for evidence in why["classes"] for each in evidence["neighbors"]]
    assert why["text"] == neighbors[0]["text"] == HOSTILE
    assert all(each["text"] == TEXT_OF[each["id"]] for each in neighbors)
    shown = cli("explain", model, train, "--id", "t3").stdout
    assert shown.count("</b>\\x1b[2J stolen, pin 1,2,3") == 2
    assert "holds its training texts" in cli("info", model).stdout


def test_the_export_and_the_report_show_texts_as_text(model, tmp_path):
    texts = [HOSTILE, *MORE[:4], "rate fee " * 5000]
    new, run = save_table(tmp_path / "new.csv", text=texts), tmp_path / "run"
    result = pipeline.predict(model, new, out=run, export=tmp_path / "x.csv", evidence=2, **HERE)
    assert result["texts_cut_short"] == 1
    first, *rows, long = read_export(tmp_path / "x.csv")
    assert first["text"] == first["evidence_text_1"] == f"'{HOSTILE}"
    assert [row["text"] for row in rows] == MORE[:4]
    assert all(row["evidence_text_1"].lstrip("'") == TEXT_OF[row["evidence_1"]] for row in rows)
    assert len(long["text"]) == 2000
    page = Path(pipeline.write_report(run)).read_text()
    assert "&lt;b&gt;lost" in page and "<b>lost" not in page
    assert rows[0]["text"] in page and rows[0]["evidence_text_1"] in page


def test_a_training_text_is_known_whatever_rows_are_beside_it(model, tmp_path):
    new = save_table(tmp_path / "new.csv", text=[*TEXTS[::5], *MORE, "card " * 30])
    assert pipeline.predict(model, new, out=tmp_path / "run", **HERE)["seen_in_training"] == 9


def test_an_audit_shows_texts_and_its_export_removes_them(cli, model, tmp_path):
    export, edited = tmp_path / "audit.csv", tmp_path / "edited"
    suspect = pipeline.audit(model, export=export, **HERE)["suspects"][0]
    assert (suspect["id"], suspect["text"]) == ("t6", TEXTS[6])
    assert suspect["evidence_text"] == TEXT_OF[suspect["evidence"].split(" | ")[0]]
    assert TEXTS[6] in cli("audit", model, "--cluster", "threads").stdout
    corrected = pd.read_csv(export)
    corrected.assign(flagged=corrected.id == "t6").to_csv(export, index=False)
    pipeline.edit(model, remove=export, out=edited, **HERE)
    kept = held_texts(edited)
    assert len(kept) == 44 and "t6" not in kept and kept.items() <= TEXT_OF.items()
    assert found_in(edited, TEXTS) == [text for text in TEXTS if text in kept.values()]


def test_added_texts_join_the_old_unless_all_are_dropped(model, more, tmp_path):
    pipeline.add(model, more, out=tmp_path / "grown", **HERE)
    assert held_texts(tmp_path / "grown") == TEXT_OF
    info = pipeline.add(model, more, out=tmp_path / "bare", drop_texts=True, **HERE)
    assert not info["holds_texts"] and not found_in(tmp_path / "bare", TEXT_OF.values())


def test_a_model_without_texts_leaves_none_anywhere(encoder, train, more, tmp_path):
    out = tmp_path / "out"
    pipeline.fit(train, out=out / "model", embed=encoder.folder, drop_texts=True, **HERE)
    pipeline.add(out / "model", more, out=out / "grown", **HERE)
    pipeline.predict(out / "model", more, out=out / "run", export=out / "x.csv", evidence=1, **HERE)
    pipeline.write_report(out / "run")
    pipeline.audit(out / "model", export=out / "audit.csv", **HERE)
    assert found_in(out, TEXTS) == found_in(out / "grown", MORE) == []
    assert found_in(out / "run", MORE) == MORE
    with pytest.raises(InputError, match="drop_texts was"):
        pipeline.fit(train, out=out / "model", embed=encoder.folder, **HERE)


def test_a_loaded_model_takes_texts_and_is_saved_with_them(model, more, tmp_path):
    estimator = pickle.loads(pickle.dumps(pipeline.load_model(model)))
    pipeline.predict(model, more, export=tmp_path / "x.csv", **HERE)
    labels = [row["label"] for row in read_export(tmp_path / "x.csv")]
    for given in (MORE, np.array(MORE), pd.read_csv(more), pd.Series(MORE)):
        assert estimator.predict(given).tolist() == labels == MORE_LABELS
    with pytest.raises(InputError, match="row 1: the text is empty"):
        estimator.predict(["card", None])
    estimator.partial_fit(MORE, MORE_LABELS, ids=list(TEXT_OF)[len(TEXTS) :])
    pipeline.save_model(estimator, tmp_path / "saved")
    assert held_texts(tmp_path / "saved") == TEXT_OF
    assert pipeline.explain(tmp_path / "saved", more, id="t45")["label"] == MORE_LABELS[0]


def test_only_the_chunks_of_shown_texts_are_read(encoder, train, tmp_path, monkeypatch):
    monkeypatch.setattr(text_arrays, "_CHUNK_CHARACTERS", 100)
    pipeline.fit(train, out=tmp_path / "model", embed=encoder.folder, **HERE)
    stored, read, paths = ModelStore.open(str(tmp_path / "model")), files.read, []
    monkeypatch.setattr(files, "read", lambda path, *at: paths.append(path) or read(path, *at))
    assert stored.texts_of(np.array([40, 2, 40])).tolist() == [TEXTS[40], TEXTS[2], TEXTS[40]]
    assert sum("/texts/c/" in path for path in paths) == 2


def test_texts_follow_their_rows_through_a_partitioned_model(encoder, more, tmp_path, monkeypatch):
    monkeypatch.setattr(memory.partitioning, "PARTITIONED_BYTES", 1000)
    monkeypatch.setattr(dividing, "PART_BYTES", 20_000)
    texts, labels = made_up(600, seed=2)
    text_of = {f"t{row}": text for row, text in enumerate(MORE + texts, len(TEXTS))}
    train = save_rows(tmp_path / "train.csv", len(TEXTS + MORE), texts, labels)
    model, grown, edited, bare = (tmp_path / name for name in ("model", "grown", "edited", "bare"))
    pipeline.fit(train, out=model, embed=encoder.folder, neighbors=32, **HERE)
    pipeline.add(model, more, out=grown, **HERE)
    assert len(ModelStore.open(str(grown)).partition.id_starts) > 2
    assert held_texts(grown) == text_of

    result = pipeline.predict(grown, more, export=tmp_path / "x.csv", evidence=1, **HERE)
    assert result["seen_in_training"] == len(MORE)
    for row in read_export(tmp_path / "x.csv"):
        assert row["evidence_text_1"] == text_of[row["evidence_1"]]
    for suspect in pipeline.audit(grown, top=5, **HERE)["suspects"]:
        assert suspect["text"] == text_of[suspect["id"]]
    pipeline.edit(grown, remove=save_table(tmp_path / "gone.csv", id=["t99"]), out=edited, **HERE)
    assert not found_in(edited, [text_of.pop("t99")])
    assert held_texts(edited) == text_of
    pipeline.add(model, more, out=bare, drop_texts=True, **HERE)
    assert not found_in(bare, MORE + texts)
