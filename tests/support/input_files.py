"""One small data set, and ways to save and import it."""

import tempfile

import numpy as np
import pytest
from PIL import Image

from llknn.errors import InputError
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.stages.ingest import ingest

X = (np.random.default_rng(0).integers(-999, 9999, (12, 3)) / 100).astype(np.float32)
LABELS = ["007", "-1", "NA", "Größe", "=1+1", "007"] * 2
NUMBERS = np.array([3, 1, 7] * 4)
HEADER = ["length", "width", "mass", "label"]
ROWS = [[*map(str, row), label] for row, label in zip(X, LABELS, strict=True)]


def table(rows=(HEADER, *ROWS), delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load(path, labelled=True, like=None, **options):
    out = tempfile.mkdtemp(dir=path.parent, prefix=".store")
    return ingest(str(path), out, ReadOptions(**options), labelled=labelled, like=like)


def refusal(path, labelled=True, like=None, **options):
    """The message, which must be one line and leave no store."""
    out = path.parent / "refused.zarr"
    with pytest.raises(InputError) as caught:
        ingest(str(path), str(out), ReadOptions(**options), labelled=labelled, like=like)
    assert not out.exists()
    assert "\n" not in str(caught.value)
    return str(caught.value)


def labels_of(dataset):
    return [dataset.classes[index] for index in dataset.labels()]


def assert_holds(dataset, features=X, labels=LABELS):
    np.testing.assert_array_equal(dataset.features(), features)
    assert labels_of(dataset) == list(map(str, labels))


def save_images(folder, paths):
    """Flat grey images: the first of level 10, the next of 20, and so on."""
    for number, path in enumerate(paths, 1):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (20 + number % 7, 30), 10 * number % 256).save(folder / path, "PNG")
    return folder
