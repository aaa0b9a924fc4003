import numpy as np
import pandas as pd
import pytest
import zarr

import llknn_pipeline as pipeline
from llknn import fitting
from llknn_pipeline.stages import memory
from support.oracles import clustered
from support.runs import contents

NAMES = np.array(["ant", "=bee", "cat", "dog"])
FLIPPED = ["007", "=x", "r50"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, labels = clustered(200, 12, spread=0.3)
    ids = ["007", "=x", *(f"r{row}" for row in range(2, 200))]
    true = pd.DataFrame(rows).add_prefix("f").assign(id=ids, label=NAMES[labels])
    wrong = np.where(true.id.isin(FLIPPED), NAMES[(labels + 1) % 4], true.label)
    true.assign(label=wrong).to_csv("train.csv", index=False)
    pipeline.fit("train.csv", out="model")
    return true


def labels_in(model):
    store = zarr.open_group(model, mode="r")
    return dict(zip(store["ids"][:], store["classes"][:][store["labels"][:]], strict=True))


@pytest.mark.parametrize("export", ["audit.csv", "audit.parquet", "audit.jsonl"])
def test_an_audits_export_relabels_or_removes_its_flagged_rows(cli, table, export):
    before, found = contents("model"), cli.json("audit", "model", "--export", export)
    assert sorted(each["id"] for each in found["suspects"] if each["flagged"]) == FLIPPED
    assert "3 relabelled" in cli("edit", "model", "--relabel", export, "--out", "mended").stdout
    assert labels_in("mended") == dict(zip(table.id, table.label, strict=True))
    assert cli.json("edit", "model", "--remove", export, "--out", "less")["n_rows"] == 197
    assert set(table.id) - set(labels_in("less")) == set(FLIPPED)
    assert contents("model") == before


@pytest.mark.parametrize(
    "text",
    ["r5,eel\n7,cat\n", "Fixes\n\nID;Label\nr5;eel\n;\n007;cat\n", "label\tid\neel\tr5\ncat\t7\n"],
)
def test_labels_as_people_type_them_may_make_a_new_class(table, tmp_path, text):
    (tmp_path / "fixes.csv").write_text(text)
    found = pipeline.edit("model", relabel="fixes.csv", out="new")
    assert labels_in("new") == labels_in("model") | {"r5": "eel", "007": "cat"}
    assert "new classes: 'eel'" in found["notes"]


@pytest.mark.parametrize("kind", ["small", "settled", "partitioned"])
def test_nothing_of_a_removed_row_is_left(table, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(fitting, "SETTLED_ROWS", 2048 if kind == "small" else 0)
    monkeypatch.setattr(
        memory.partitioning, "PARTITIONED_BYTES", 0 if kind == "partitioned" else 1 << 28
    )
    pipeline.fit("train.csv", out="old", neighbors=32)
    gone = table[(table.label == "dog") & ~table.id.isin(FLIPPED)].id
    gone = sorted({*gone, *FLIPPED})
    (tmp_path / "gone.txt").write_text("\n".join(gone))
    found = pipeline.edit("old", remove="gone.txt", out="new")
    assert found["classes"] == ["=bee", "ant", "cat"]
    kept = table[~table.id.isin(gone)]
    assert labels_in("new") == dict(zip(kept.id, kept.label, strict=True))
    for _, array in zarr.open_group("new", mode="r").members(max_depth=None):
        if "row" in (getattr(array.metadata, "dimension_names", None) or ()):
            assert array.shape[0] == len(kept)
    again = pipeline.predict("new", "train.csv", export="again.csv")
    assert again["seen_in_training"] == len(kept)


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--remove", "r5\nnobody\n", "no training row for 1 of the ids in edits.csv: 'nobody'"),
        ("--remove", "id,flagged\nr5,maybe\n", "true or false, not 'maybe'"),
        ("--remove", "r3,r5,r7\nr9,r11,r13\n", "3 columns and no header"),
        ("--relabel", "r5\nr6\n", "one column of labels"),
        ("--relabel", "r5,ant\nr5,cat\n", "'r5' two labels"),
        ("--relabel", "id,label\nr5,ant\nr6,\n", "'r6' no label"),
    ],
)
def test_a_bad_file_is_named_and_makes_no_model(cli, table, tmp_path, option, text, cause):
    (tmp_path / "edits.csv").write_text(text)
    assert cause in cli.refusal("edit", "model", option, "edits.csv", "--out", "new")
    assert not (tmp_path / "new").exists()


def test_the_same_edit_is_done_and_another_is_refused(cli, table, tmp_path):
    command = ["edit", "model", "--remove", "gone.txt", "--out", "new"]
    (tmp_path / "gone.txt").write_text("r5\n")
    assert cli.json(*command) == cli.json(*command)
    (tmp_path / "gone.txt").write_text("r6\n")
    assert "the edits differ" in cli.refusal(*command)
    assert "nothing to edit" in cli.refusal("edit", "model", "--out", "other")
    assert "outside it" in cli.refusal(*command[:-1], "model")


def test_one_line_is_one_row_and_a_removed_number_is_not_used_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, labels = clustered(60, 6)
    pipeline.fit((rows, labels), out="model")
    (tmp_path / "one.csv").write_text("59,1\n")
    pipeline.edit("model", relabel="one.csv", out="mended")
    assert labels_in("mended") == labels_in("model") | {59: "1"} != labels_in("model")
    pipeline.edit("model", remove="one.csv", out="less")
    pipeline.add("less", (rows[:2] + 1, labels[:2]), out="more")
    assert list(labels_in("more")) == [*range(59), 60, 61]


def test_a_settled_model_that_an_edit_has_ruined_says_so(table, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "SETTLED_ROWS", 0)
    assert pipeline.fit("train.csv", out="old", within_ridge=2)["warnings"] == []
    shuffled = table.label.sample(frac=1, random_state=0).to_numpy()
    table[["id"]].assign(label=shuffled).to_csv("shuffled.csv", index=False)
    found = pipeline.edit("old", relabel="shuffled.csv", out="new")
    assert "near chance" in found["warnings"][0]
