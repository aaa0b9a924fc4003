"""The real data that the benchmarks use. docs/performance.md says where each file comes from."""

import tarfile
import tempfile
from pathlib import Path

import numpy as np
import sklearn.datasets

from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.stages.ingest import ingest

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist.


def read(source):
    """Features and class indices; training rows come first where there are two splits."""
    with tempfile.TemporaryDirectory() as folder:
        dataset = ingest(str(source), folder, ReadOptions(), labelled=True)
        return dataset.features(), dataset.labels()


def suite(data, scratch):
    """For each set of the accuracy suite, the keywords of `evaluate`."""
    with tarfile.open(data / "orl_faces.tar.xz") as archive:
        archive.extractall(scratch / "orl", filter="data")
    caltech = {"data": data / "caltech101_resnet50.npz", "max_test_per_class": 50, "repeats": 3}
    sets = {
        "fashion": {"data": FASHION},
        "usps": {"data": data / "usps.h5"},
        "letter": {"data": data / "letter-recognition.csv", "test_last": 4000},
        "pendigits": {"data": data / "pendigits", "test": data / "pendigits.t"},
        "yale-b": {"data": data / "yaleb_48x42.npz", "train_per_class": 20, "repeats": 3},
        "orl": {"data": scratch / "orl", "train_per_class": 3, "repeats": 3},
        "caltech-5": caltech | {"train_per_class": 5},
        "caltech-30": caltech | {"train_per_class": 30},
    }
    for name in ("iris", "wine", "breast_cancer"):
        features, labels = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
        np.savez(scratch / f"{name}.npz", X=features, y=labels)
        sets[name] = {"data": scratch / f"{name}.npz"}
    return sets


def wider_suite(data):
    """Texts, and real tables."""
    sets = {}
    for name in ("banking77", "clinc150"):
        sets[name] = {"data": data / f"{name}_minilm.npz"}
        # The few training rows are drawn from the training split, and tested on its other rows.
        few = {"split": "train", "train_per_class": 10, "max_test_per_class": 40, "repeats": 3}
        sets[f"{name}-10"] = sets[name] | few
    sets["adult"] = {"data": data / "adult.csv.xz"}
    sets["mammography"] = {"data": data / "mammography.csv.xz", "labels": "last"}
    sets["vowel"] = {"data": data / "vowel.csv", "groups": "V1"}
    return sets
