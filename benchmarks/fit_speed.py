"""What choosing the settings costs: `fit` now and in release 0.2.0, on one thread.

python benchmarks/fit_speed.py DATA [defaults] [tuning]
"""

import os
import subprocess
import sys

import numpy as np
from sklearn.datasets import load_digits, load_wine

from llknn import PerClassSplit
from measure import ROOT, print_table, run_parts, unpack_release
from real_data import FASHION, read

_TIME_A_FIT = """
import sys, time, numpy as np, llknn
rows, labels = np.load(sys.argv[1]).values()
estimator = getattr(llknn, sys.argv[2])
estimator().fit(np.random.default_rng(0).normal(size=(90, 60)), np.arange(90) % 3)  # Warms up.
times = []
while len(times) < 2 and sum(times) < 15:  # The first may still compile.
    began = time.perf_counter()
    estimator().fit(rows, labels)
    times.append(time.perf_counter() - began)
print(min(times))
"""


def _training_sets(data):
    def few(count, rows, labels):
        train, _ = next(PerClassSplit(count).split(rows, labels))
        return rows[train], labels[train]

    def first(count, source):
        return [part[:count] for part in read(source)]

    caltech, banking = (
        read(data / "caltech101_resnet50.npz"),
        first(10_003, data / "banking77_minilm.npz"),
    )
    yield "Wine", load_wine(return_X_y=True)
    yield "Digits", load_digits(return_X_y=True)
    yield "Caltech-101, 5 a class", few(5, *caltech)
    yield "Yale B, 20 a person", few(20, *read(data / "yaleb_48x42.npz"))
    yield "Banking77, 10 a class", few(10, *banking)
    yield "Caltech-101, 30 a class", few(30, *caltech)
    yield "USPS", first(7291, data / "usps.h5")
    yield "Banking77", banking
    yield "Letter", first(16_000, data / "letter-recognition.csv")
    yield "Fashion-MNIST", first(60_000, FASHION)


def _beside_the_release(estimator, data, scratch):
    unpack_release(scratch)
    table, one_thread = [], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    for name, (rows, labels) in _training_sets(data):
        np.savez(scratch / "training.npz", rows, labels)
        program = [sys.executable, "-c", _TIME_A_FIT, scratch / "training.npz", estimator]
        old, new = (
            float(subprocess.check_output(program, cwd=folder, env=one_thread))
            for folder in (scratch, ROOT)
        )
        size = f"{len(rows):,} x {rows.shape[1]:,}"
        table.append([name, size, f"{old:.2f}", f"{new:.2f}", f"{new / old:.2f}"])
    print_table(["set", "training rows", "0.2.0 s", "s", "ratio"], table)


def defaults(data, scratch):
    """`LLKNNClassifier().fit`"""
    _beside_the_release("LLKNNClassifier", data, scratch)


def tuning(data, scratch):
    """`LLKNNClassifierCV().fit`"""
    _beside_the_release("LLKNNClassifierCV", data, scratch)


if __name__ == "__main__":
    run_parts([defaults, tuning])
