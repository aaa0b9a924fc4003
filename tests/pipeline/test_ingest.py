import os
import subprocess
import sys

import click
import fsspec
import numpy as np
import pytest
from click.testing import CliRunner

from llknn.errors import InputError
from llknn_pipeline.cli.read_options import read_options
from llknn_pipeline.readers import formats, reading
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stores.dataset import DatasetWriter
from support.input_files import (
    HEADER,
    LABELS,
    ROWS,
    X,
    assert_holds,
    labels_of,
    load,
    refusal,
    saved,
    table,
)


@pytest.fixture
def data(tmp_path):
    return saved(tmp_path / "data.csv", table())


def run(source, out, **options):
    return ingest(str(source), str(out), ReadOptions(**options), labelled=True)


def versions(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_notes_say_what_was_read(data):
    assert load(data).notes == [
        "12 rows x 3 features, 5 classes",
        "text table, separated by ','",
        "labels: column 'label'",
        "features: 3 columns: 'length', 'width', 'mass'",
    ]


def test_our_own_store_is_not_copied(data, tmp_path):
    first = run(data, tmp_path / "first")
    assert run(first.location, tmp_path / "second").location == first.location
    assert not (tmp_path / "second").exists()


def test_an_unchanged_source_is_not_read_again(data, tmp_path, monkeypatch):
    run(data, tmp_path / "out")
    monkeypatch.delattr(formats, "read")
    assert_holds(run(data, tmp_path / "out"))


def test_a_touched_source_is_compared_by_content(data, tmp_path):
    run(data, out := tmp_path / "out")
    before = versions(out)
    os.utime(data, (0, 0))
    assert_holds(run(data, out))
    with pytest.raises(InputError, match="holds other data"):
        run(saved(data, table([HEADER, *ROWS[::-1]])), out)
    assert versions(out) == before


def test_a_changed_labels_file_is_noticed(tmp_path):
    np.save(features := tmp_path / "X.npy", X)
    labels = saved(tmp_path / "y.txt", "\n".join(LABELS))
    run(features, tmp_path / "out", labels=labels)
    with pytest.raises(InputError, match="holds other data"):
        run(features, tmp_path / "out", labels=saved(labels, "a\nb\n" * 6))


def test_an_interrupted_import_is_redone(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(AttributeError):
        patch.delattr(DatasetWriter, "finish")
        run(data, tmp_path / "out")
    assert_holds(run(data, tmp_path / "out"))


def test_a_folder_with_a_training_and_a_test_file(tmp_path):
    (folder := tmp_path / "data").mkdir()
    saved(folder / "train.csv", "a,b,label\n1,2,1\n3,4,2\n")
    saved(folder / "test.csv", "label,b,a\n2.0,6,5\n")
    dataset = load(folder)
    assert_holds(dataset, [[1, 2], [3, 4], [5, 6]], [1, 2, 2])
    assert dataset.n_train == 2
    assert labels_of(load(folder, split="test")) == ["2.0"]


def test_progress_counts_rows_from_the_start(data, tmp_path, monkeypatch):
    def steps_of(source):
        steps = []
        intake = Intake(on_progress=lambda *step: steps.append(step))
        ingest(str(source), f"{source}.zarr", ReadOptions(), labelled=None, intake=intake)
        return steps

    assert steps_of(data) == [(0, 0), (12, 0)]  # A text table does not tell its length.
    monkeypatch.setattr(reading, "_MAX_BLOCK_ROWS", 5)
    np.save(array := tmp_path / "X.npy", X)
    assert steps_of(array) == [(0, 0), (0, 12), (5, 12), (10, 12), (12, 12)]


def test_a_url(tmp_path):
    with fsspec.open(
        url := f"memory://{tmp_path.name}/data.csv.gz", "wb", compression="gzip"
    ) as file:
        file.write(table().encode())
    assert_holds(run(url, tmp_path / "out"))


def test_what_cannot_be_a_source(data, tmp_path):
    assert "no file or folder" in refusal(tmp_path / "absent.csv")
    assert "does not hold two splits" in refusal(data, split="test")
    with pytest.raises(InputError, match="lies in the input"):
        run(tmp_path, tmp_path / "out")


def test_a_small_table_loads_no_other_formats_library(data, tmp_path):
    script = (
        "import sys\n"
        "from llknn_pipeline.readers.options import ReadOptions\n"
        "from llknn_pipeline.stages.ingest import ingest\n"
        "ingest(*sys.argv[1:], ReadOptions(), labelled=True)\n"
        "print(*sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, data, tmp_path / "out"], text=True
    )
    assert not {"sklearn", "pandas", "pyarrow", "h5py", "PIL", "scipy"} & set(printed.split())


def test_command_line_options_arrive_as_one_keyword():
    @click.command()
    @read_options
    def command(read):
        return read

    arguments = ["--no-header", "--delimiter", "tab", "--exclude", "a", "--exclude", "b"]
    result = CliRunner().invoke(command, arguments, standalone_mode=False)
    assert result.return_value == ReadOptions(header=False, delimiter="\t", exclude=("a", "b"))
