"""Tables of texts, as people have them."""

from pathlib import Path

import pandas as pd
import pytest

import llknn_pipeline as pipeline
from llknn_pipeline.stores.claim import discard
from llknn_pipeline.stores.dataset import Dataset
from support.input_files import labels_of, load, refusal, saved
from support.texts import made_up, save_table

ODD = [
    'She said "no, thanks"',
    "two lines,\nand; a\ttab",
    "a table:\n1,2,3\n4,5,6",
    "NA",
    "007",
    "[1, 2]",
    '"all in quotes"',
    "Größe 日本語 🙂",
    "=1+1",
    "NA",
]
PLAIN, TOPICS = made_up(12)
TEXTS, LABELS = [*ODD, *PLAIN], ["x", "y"] * 5 + TOPICS
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv.gz": lambda frame, path: frame.to_csv(path),
    "excel.csv": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=1),
    "headless.csv": lambda frame, path: frame.to_csv(path, index=False, header=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.feather": lambda frame, path: frame.to_feather(path),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture
def like(encoder, tmp_path):
    table = save_table(tmp_path / "train.csv", body=PLAIN, intent=TOPICS)
    return load(table, embed=encoder.folder).form


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_texts_as_written(encoder, tmp_path, name):
    WRITERS[name](pd.DataFrame({"message": TEXTS, "intent": LABELS}), tmp_path / name)
    dataset = load(tmp_path / name, embed=encoder.folder)
    assert (dataset.texts().tolist(), labels_of(dataset)) == (TEXTS, LABELS)


def test_a_workbook_and_a_dataframe(encoder, tmp_path):
    frame = pd.DataFrame({"label": TOPICS, "Anfrage": [*PLAIN[:-1], 42]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    pipeline.import_data(frame, tmp_path / "held", embed=encoder.folder)
    held = Dataset.open(str(tmp_path / "held"))
    for dataset in (held, load(tmp_path / "a.xlsx", embed=encoder.folder)):
        assert (dataset.texts().tolist(), labels_of(dataset)) == ([*PLAIN[:-1], "42"], TOPICS)


def test_a_folder_of_two_splits_and_each_split_of_its_store(encoder, tmp_path):
    save_table(tmp_path / "both/train.csv", text=PLAIN, category=TOPICS)
    save_table(tmp_path / "both/test.csv", category=TOPICS[:3], text=ODD[:3])
    dataset = load(tmp_path / "both", embed=encoder.folder)
    assert (dataset.texts().tolist(), dataset.n_train) == (PLAIN + ODD[:3], 12)
    (tmp_path / "store").symlink_to(dataset.location)
    assert load(tmp_path / "store", split="test").texts().tolist() == ODD[:3]


def test_quotes_that_were_never_meant_as_csv_are_text(encoder, tmp_path):
    texts = ['"Hello, she said', "my card", '"Lost" it is', 'a 5" screen', "the end"]
    content = "text\tlabel\n" + "".join(f"{text}\ta\n" for text in texts)
    assert load(saved(tmp_path / "a.tsv", content), embed=encoder.folder).texts().tolist() == texts


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.txt", "Hi, my card\nWell, the fee\n", ["Hi, my card", "Well, the fee"]),
        ("a.csv", "body\nHi, my card\nWell, the fee\n", ["Hi, my card", "Well, the fee"]),
        ("a.csv", "id,BODY\n7,1\n8,2.50\n", ["1", "2.50"]),
        ("a.csv", "id,Nachricht\n7,my card\n", ["my card"]),
        ("a.csv", "Export of May\n\nsubject,body\nmy new card,help\n", ["help"]),
        ("a.csv", "id,body\n", []),
    ],
)
def test_new_texts(like, tmp_path, name, content, texts):
    assert load(saved(tmp_path / name, content), False, like).texts().tolist() == texts


def test_bad_rows_are_named_or_skipped(encoder, tmp_path):
    content = 'text,label\n"a card\nlost",a\n ,a\nthe fee, too high,b\nthe rate,b\n'
    table = saved(tmp_path / "a.csv", content)
    assert "row 4: the text is empty" in refusal(table, embed=encoder.folder)
    dataset = load(table, embed=encoder.folder, skip_bad_rows=True)
    assert dataset.texts().tolist() == ["a card\nlost", "the rate"]
    assert dataset.ids().tolist() == [0, 3]


def test_of_two_columns_of_text_one_is_named_and_the_other_is_no_id(encoder, tmp_path):
    table = save_table(tmp_path / "a.csv", subject=PLAIN[::-1], body=PLAIN, intent=TOPICS)
    assert "give --features COLUMN" in refusal(table, embed=encoder.folder)
    dataset = load(table, embed=encoder.folder, features="body")
    assert (dataset.texts().tolist(), dataset.has_ids) == (PLAIN, False)
    new = save_table(tmp_path / "new.csv", id=range(12), subject=PLAIN)
    assert "lacks the training column 'body'" in refusal(new, False, dataset.form)


def test_a_discarded_store_leaves_no_text_behind(like, tmp_path):
    table = save_table(tmp_path / "new.csv", subject=TOPICS, body=PLAIN)
    dataset = load(table, False, like, keep_columns="subject")
    discard(dataset.location)
    assert not Path(dataset.location).exists()
