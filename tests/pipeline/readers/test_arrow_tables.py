"""Tables that come as Arrow batches, and what such tables say of themselves."""

import json
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from llknn_pipeline.readers import text
from llknn_pipeline.readers.tables import arrow_parts
from support.input_files import LABELS, NUMBERS, ROWS, X, assert_holds, load, refusal, saved

COLUMNS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "label": LABELS}
SPARK_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 5)


def write_json_lines(table, path):
    saved(path, "".join(json.dumps(row) + "\n" for row in table.to_pylist()))


WRITERS = {
    "parquet": pq.write_table,
    "feather": pyarrow.feather.write_feather,
    "arrow": write_stream,
    "jsonl": write_json_lines,
}


def written(folder, columns, ending="parquet", metadata=None):
    WRITERS[ending](pa.table(columns, metadata=metadata), folder / f"data.{ending}")
    return folder / f"data.{ending}"


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize(
    "columns", [COLUMNS, {"v": X.tolist(), "label": LABELS}], ids=["wide", "lists"]
)
def test_every_format_with_its_name_or_without(tmp_path, ending, columns):
    path = written(tmp_path, columns | {"about": [{"source": "web"}] * 12}, ending)
    assert_holds(load(path))
    assert_holds(load(path.rename(tmp_path / "nameless")))


def spark_vectors():
    dense = [{"type": 1, "values": row} for row in X[:6].tolist()]
    sparse = [
        {"type": 0, "size": 3, "indices": [0, 2], "values": row[::2]} for row in X[6:].tolist()
    ]
    return pa.array(dense + sparse, SPARK_VECTOR), np.r_[X[:6], X[6:] * [1, 0, 1]]


@pytest.mark.parametrize(
    ("vectors", "expected"),
    [
        spark_vectors(),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(12, 1, 3)), X),
        ([[row] for row in X.tolist()], X),
        (pa.FixedSizeListArray.from_arrays(X.astype("f2").ravel(), 3), X.astype("f2")),
        (list(map(str, X.tolist())), X),
    ],
    ids=["spark", "tensor", "nested", "float16", "text"],
)
def test_a_vector_is_the_features_whatever_number_stands_beside_it(tmp_path, vectors, expected):
    dataset = load(written(tmp_path, {"weight": X[:, 0], "v": vectors, "label": LABELS}))
    assert_holds(dataset, expected)
    assert dataset.form.left_out == ("weight",)


def test_a_model_of_plain_columns_passes_over_a_vector(tmp_path):
    path = written(tmp_path, COLUMNS | {"v": [[1.0, 2.0]] * 12})
    like = load(path, features="a,b,c").form
    assert_holds(load(path, like=like))


def test_float16_beside_float32_and_binary_uuids(tmp_path):
    ids = [uuid.UUID(int=(250 - at) << 120) for at in range(12)]
    columns = COLUMNS | {"b": X[:, 1].astype("f2"), "picture": [b"\xff\xd8"] * 12}
    columns["id"] = pa.array([each.bytes for each in ids], pa.binary(16))
    dataset = load(written(tmp_path, columns))
    assert_holds(dataset, np.c_[X[:, 0], X[:, 1].astype("f2"), X[:, 2]])
    assert dataset.ids().tolist() == list(map(str, ids))


@pytest.mark.parametrize(
    "index",
    [pd.Index(np.arange(12) * 7 % 12, name="visit"), pd.RangeIndex(40, 52, name="visit")],
    ids=["stored", "range"],
)
def test_a_named_pandas_index_gives_the_ids(tmp_path, index):
    pd.DataFrame(COLUMNS, index).to_parquet(path := tmp_path / "data.parquet")
    dataset = load(path)
    assert_holds(dataset)
    assert dataset.ids().tolist() == list(map(str, index))


def test_the_index_that_dask_writes_is_no_feature(tmp_path):
    frame = pd.DataFrame(COLUMNS, np.arange(12) // 2)
    dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path / "data")
    assert_holds(load(tmp_path / "data"))


def test_a_hubs_class_names_and_withheld_labels(tmp_path):
    described = {"label": {"names": list("abcdefgh"), "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": described}})}
    path = written(tmp_path, COLUMNS | {"label": NUMBERS}, metadata=metadata)
    assert_holds(load(path), X, "dbh" * 4)
    path = written(tmp_path, COLUMNS | {"label": [-1] * 12}, metadata=metadata)
    assert not load(path, labelled=False).has_labels


def test_json_lines_whose_types_show_only_later(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow_parts, "_JSON_PIECE_BYTES", 1)
    lines = ['{"a": 1, "label": "2024-01-01"}', "", '{"label": "x", "a": 2.5}', '{"label": "x"}']
    path = saved(tmp_path / "data.jsonl", "\ufeff" + "\r\n".join(lines))
    assert_holds(load(path), [[1], [2.5], [np.nan]], ["2024-01-01", "x", "x"])
    assert "line 2" in refusal(saved(path, lines[0] + '\n{"a": 1, "label'))


def test_arff_behind_long_comments(tmp_path):
    head = ["% A note, and a clause, and another"] * 60 + ["@RELATION trees"]
    head += [f"@attribute '{name}' numeric" for name in ("leaf length", "b", "c")]
    head += ["@attribute class {007,-1,NA,Größe,=1+1}", "@data"]
    content = "\n".join([*head, *map(",".join, ROWS)]) + "\n"
    dataset = load(saved(tmp_path / "trees", content))
    assert_holds(dataset)
    assert dataset.form.columns[0] == "leaf length"
    assert "the label is missing" in refusal(saved(tmp_path / "a.arff", content + "1,2,3,?\n"))
    assert "sparse ARFF" in refusal(saved(tmp_path / "b.arff", content + "{0 1, 3 NA}\n"))


def test_arff_in_several_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_FIRST_PIECE", 10)
    monkeypatch.setattr(text, "_PIECE", 100)
    head = "% a note\n" * 30 + "@relation r\n@attribute a real\n@attribute class {x,y}\n"
    rows = "".join(f"{at}.5,{'xy'[at % 2]}\n" for at in range(200))
    dataset = load(saved(tmp_path / "a.arff", head + "@DATA\n" + rows))
    assert_holds(dataset, np.arange(200)[:, None] + 0.5, list("xy" * 100))
    assert "@data" in refusal(saved(tmp_path / "b.arff", head + rows))


def test_a_model_keeps_to_its_column_of_vectors(tmp_path):
    both = {"title": (X + 1).tolist(), "body": X.tolist(), "label": LABELS}
    like = load(written(tmp_path, both), features="body").form
    assert_holds(load(written(tmp_path, both), like=like))
    del both["body"]
    assert "lacks the training column 'body'" in refusal(written(tmp_path, both), like=like)


def test_json_ids_too_long_for_arrow_are_not_rounded(tmp_path):
    lines = [f'{{"id": {2**63 + at}, "a": 0.5, "label": "x"}}\n' for at in range(3)]
    assert "write them as text" in refusal(saved(tmp_path / "data.jsonl", "".join(lines)))
