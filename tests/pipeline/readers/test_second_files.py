import numpy as np
import pandas as pd
import pytest

from support.input_files import (
    LABELS,
    NUMBERS,
    ROWS,
    X,
    assert_holds,
    labels_of,
    load,
    refusal,
    save_images,
    saved,
    table,
)


@pytest.fixture
def features(tmp_path):
    np.save(tmp_path / "X.npy", X)
    return tmp_path / "X.npy"


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LABELS),
        "\r\n".join(["Class", *LABELS]).encode("cp1252"),
        table([["", "label"], *([str(row), label] for row, label in enumerate(LABELS))]),
        ",".join(LABELS),
    ],
)
def test_labels_as_text(tmp_path, features, content):
    assert_holds(load(features, labels=saved(tmp_path / "y.txt", content)))


def test_labels_ids_and_groups_each_from_a_file(tmp_path, features):
    np.save(tmp_path / "y.npy", NUMBERS.astype(float))
    ids = saved(tmp_path / "ids.txt", "\n".join("abcdefghijkl"))
    groups = saved(tmp_path / "groups.txt", "site\n" + "\n".join("12" * 6))
    dataset = load(features, labels=tmp_path / "y.npy", ids=ids, groups=groups)
    assert_holds(dataset, X, NUMBERS)
    assert ("".join(dataset.ids()), "".join(dataset.groups())) == ("abcdefghijkl", "12" * 6)


@pytest.mark.parametrize("labels", [LABELS[1:], [*LABELS, "a"]])
def test_a_count_that_differs(tmp_path, labels):
    path = saved(tmp_path / "X.csv", table([row[:3] for row in ROWS]))
    message = refusal(path, labels=saved(tmp_path / "y.txt", "\n".join(labels)))
    assert f"has 12 rows, but {tmp_path}/y.txt has {len(labels)} labels" in message


def test_a_skipped_row_takes_its_label_along(tmp_path):
    path = saved(
        tmp_path / "X.csv", table([row[:3] for row in (*ROWS[:2], ["1", "x", "3"], *ROWS[2:])])
    )
    labels = saved(tmp_path / "y.txt", "\n".join([*LABELS[:2], "gone", *LABELS[2:]]))
    assert_holds(load(path, labels=labels, skip_bad_rows=True))


def test_labels_are_joined_on_ids(tmp_path):
    path = saved(tmp_path / "X.csv", "id,a\n1,0.5\n2,1.5\n3,2.5\n")
    labels = saved(tmp_path / "y.csv", "id,label\n3,c\n1,a\n2,b\n")
    assert labels_of(load(path, labels=labels)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "content", ["id,breed\nc,cat\na,dog\nb,cat\n", "c.png cat\na.png dog\nb.png cat\n"]
)
def test_labels_for_a_flat_image_folder(tmp_path, content):
    folder = save_images(tmp_path / "photos", ["a.png", "b.png", "c.png"])
    assert labels_of(load(folder, labels=saved(tmp_path / "y.csv", content))) == [
        "dog",
        "cat",
        "cat",
    ]


def test_ids_alone_are_not_labels(tmp_path, features):
    labels = saved(tmp_path / "y.csv", "id\n" + "\n".join("abcdefghijkl"))
    assert "no clear column of labels" in refusal(features, labels=labels)


@pytest.mark.parametrize("name", ["meta.csv", "meta.parquet", "meta.jsonl"])
def test_a_column_of_a_table_of_metadata(tmp_path, name):
    cells = pd.DataFrame({"a": X[:, 0]}, index=[f"c{at}" for at in range(12)])
    cells.to_csv(data := tmp_path / "cells.csv")
    meta = pd.DataFrame({"cell_type": LABELS, "batch": NUMBERS, "n_counts": range(500, 512)})
    meta = meta.set_axis(cells.index)[::-1]
    meta.to_csv(tmp_path / "meta.csv")
    meta.to_parquet(tmp_path / "meta.parquet")
    meta.reset_index().to_json(tmp_path / "meta.jsonl", orient="records", lines=True)
    assert labels_of(load(data, labels=f"{tmp_path / name}:Cell_Type")) == LABELS
    chosen = load(data, labels=f"{tmp_path / name}:batch", groups=f"{tmp_path / name}:cell_type")
    assert (labels_of(chosen), chosen.groups().tolist()) == (list(map(str, NUMBERS)), LABELS)
    assert "no column 'kind'" in refusal(data, labels=f"{tmp_path / name}:kind")


def test_the_one_column_of_repeating_words_is_the_labels(tmp_path, features):
    rows = [[str(count), kind] for count, kind in zip(NUMBERS, "abc" * 4, strict=True)]
    labels = saved(tmp_path / "meta.csv", table([["n_counts", "cell_type"], *rows]))
    assert labels_of(load(features, labels=labels)) == list("abc" * 4)


def test_an_empty_cell_is_nobodys_id(tmp_path):
    data = saved(tmp_path / "X.csv", "id,a\nx,0.5\ny,1.5\n")
    meta = saved(tmp_path / "meta.csv", "cell,count,label\ny,,b\nx,7,a\n")
    assert labels_of(load(data, labels=meta)) == ["a", "b"]


def test_a_count_or_a_rank_is_not_taken_for_the_ids(tmp_path):
    data = saved(tmp_path / "X.csv", ",a\n" + "".join(f"{at},0.5\n" for at in range(6)))

    def meta(numbers):
        rows = "".join(f"{kind},{number}\n" for kind, number in zip("aabbcc", numbers, strict=True))
        return f"{saved(tmp_path / 'meta.csv', f'kind,rank{chr(10)}{rows}')}:kind"

    assert labels_of(load(data, labels=meta([900, 3, 70, 1, 55, 812]))) == list("aabbcc")
    assert "'rank' could hold the ids" in refusal(data, labels=meta([5, 3, 0, 1, 4, 2]))


def test_the_bare_na_of_r_is_no_class(tmp_path, features):
    lines = ['"","label"', *(f'"{at}","a"' for at in range(1, 12)), '"12",NA']
    labels = saved(tmp_path / "y.csv", "\n".join(lines))
    assert "the label is missing" in refusal(features, labels=labels)
