"""Coding over nearest rows, beside FAISS, release 0.2.0 and all rows.

    python benchmarks/neighborhood_speed.py DATA [PART ...]

The parts `million` and `untuned` need faiss-cpu. Every figure is on one thread, unless it says
otherwise.
"""

import json
import os
import subprocess
import sys

import numpy as np
from threadpoolctl import threadpool_limits

import workloads
from llknn import LLKNNClassifier
from measure import best_of, command, print_table, run_parts, timed, unpack_release
from real_data import FASHION, read

_TIME_A_RELEASE = """
import sys, time, numpy as np
from llknn import LLKNNClassifier
training, labels, test, truth = np.load(sys.argv[1]).values()
model = LLKNNClassifier().fit(training, labels)
began = time.perf_counter()
print(np.mean(model.predict(test) == truth), time.perf_counter() - began)
"""
_OWN_TEST_ROWS = 10_000  # Of `million`.


def _standard_splits(data):
    files = {
        "Banking77": (data / "banking77_minilm.npz", 10_003),
        "CLINC150": (data / "clinc150_minilm.npz", 15_000),
        "Letter": (data / "letter-recognition.csv", 16_000),
        "Fashion-MNIST": (FASHION, 60_000),
    }
    for name, (file, n_train) in files.items():
        features, labels = read(file)
        yield name, (features[:n_train], labels[:n_train], features[n_train:], labels[n_train:])


def _micros(seconds, rows):
    return f"{1e6 * seconds / len(rows):.0f}"


def _percent(labels, truth):
    return f"{100 * np.mean(labels == truth):.2f}"


def million(_data, _scratch):
    """`million`: 100,000 rows labelled, beside each index and its vote of ten."""
    from faiss_peers import tuned_peers

    training, labels, test, truth = workloads.million()
    LLKNNClassifier().fit(training[:30_000], labels[:30_000]).predict(test[:1000])  # Compiles.
    fit_seconds, model = timed(LLKNNClassifier().fit, training, labels)
    own, rows = slice(_OWN_TEST_ROWS), []
    for name, peer in tuned_peers(training, test):
        # In turns, since a shared machine's speed drifts.
        turns = [(timed(peer.predict, test, labels), timed(model.predict, test)) for _ in range(3)]
        theirs, ours = (min(seconds for seconds, _ in side) for side in zip(*turns, strict=True))
        figures = f"{peer.build_seconds:.0f}", f"{peer.recall:.3f}", _micros(theirs, test)
        accuracy = _percent(turns[0][0][1][own], truth[own])
        rows.append([name, peer.setting, *figures, _micros(ours, test), accuracy])
    header = ["index", "setting", "build s", "recall", "µs", "our µs", "accuracy"]
    print_table(header, rows)
    print(
        f"Ours: fit {fit_seconds:.1f} s, accuracy {_percent(model.predict(test[own]), truth[own])}"
    )
    print(model._model.points[0].plan.searches, "\n")


def release(data, scratch):
    """`predict` with the defaults, in 0.2.0 and now."""
    unpack_release(scratch)
    rows, ratios = [], []
    for name, (training, labels, test, truth) in _standard_splits(data):
        np.savez(scratch / "split.npz", training, labels, test, truth)
        printed = subprocess.check_output(
            [sys.executable, "-c", _TIME_A_RELEASE, "split.npz"],
            cwd=scratch,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        old_accuracy, old_seconds = map(float, printed.split())
        model = LLKNNClassifier().fit(training, labels)
        seconds = best_of(2, model.predict, test)
        ratios.append(old_seconds / seconds)
        speeds = _micros(old_seconds, test), _micros(seconds, test), f"{ratios[-1]:.1f}"
        rows.append(
            [name, *speeds, f"{100 * old_accuracy:.2f}", _percent(model.predict(test), truth)]
        )
    print_table(["set", "0.2.0 µs", "µs", "ratio", "0.2.0 accuracy", "accuracy"], rows)
    print(f"Geometric mean {np.exp(np.mean(np.log(ratios))):.1f}\n")


def all_rows(data, _scratch):
    """Accuracy with `neighbors` auto, and with the same settings over all rows."""
    splits = dict(_standard_splits(data))
    del splits["Fashion-MNIST"]  # Its kernel over all rows takes most of a second a sample.
    features, labels = read(data / "usps.h5")
    splits["USPS"] = features[:7291], labels[:7291], features[7291:], labels[7291:]
    splits["Pen digits"] = *read(data / "pendigits"), *read(data / "pendigits.t")
    rows = []
    for name, (training, labels, test, truth) in splits.items():
        row = [name]
        for neighbors in ("auto", "all"):
            chances = LLKNNClassifier(neighbors=neighbors).fit(training, labels).predict_proba(test)
            in_top_5 = (np.argsort(-chances)[:, :5] == truth[:, None]).any(axis=1)
            log_loss = -np.log(chances[np.arange(len(test)), truth]).mean()
            row += [_percent(chances.argmax(axis=1), truth), _percent(in_top_5, True)]
            row.append(f"{log_loss:.3f}")
        rows.append(row)
    measures = ["accuracy", "top 5", "log loss"]
    print_table(["set", *measures, *(f"all rows: {each}" for each in measures)], rows)


def interfaces(_data, scratch):
    """`million` through the estimator and the CLI. The CLI's start-up is timed on a few rows."""
    training, labels, test, _ = workloads.million()
    np.savez(scratch / "train.npz", X=training, y=labels)
    fit_seconds, fit_peak, _ = command("fit", scratch / "train.npz", "--out", scratch / "model")
    print(f"The CLI fits in {fit_seconds:.0f} s and {fit_peak:.1f} GiB\n")
    model = LLKNNClassifier().fit(training, labels)
    rows = [["estimator", "", _micros(best_of(2, model.predict, test), test), ""]]
    del model, training
    for name, part in {"few": test[:256], "all": test}.items():
        np.save(scratch / f"{name}.npy", part)

    def predict(name, *options):
        arguments = scratch / "model", scratch / f"{name}.npy", "--export", scratch / "out.parquet"
        runs = [command("predict", *arguments, *options, "--json") for _ in range(2)]
        return min((json.loads(out)["seconds"]["wall"], whole, peak) for whole, peak, out in runs)

    for cluster in ("threads", "local"):
        for workers in (1, 2):
            options = "--cluster", cluster, "--workers", workers
            # A block for each worker, since each must load the model.
            _, start_up, _ = predict("few", *options, "--block-rows", 64)
            _, seconds, peak = predict("all", *options)
            figures = f"{start_up:.1f}", _micros(seconds - start_up, test), f"{peak:.1f}"
            rows.append([f"CLI, {cluster}, {workers}", *figures])
    print_table(["interface", "start-up s", "µs", "peak GiB"], rows)


def untuned(_data, _scratch):
    """Other sizes and widths of `million`, and noise, beside FAISS's exact search for ten."""
    import faiss

    faiss.omp_set_num_threads(1)
    training, labels, test, truth = workloads.million()
    random, rows = np.random.default_rng(0), []
    for n_rows, width in [(5000, 256), (20_000, 256), (20_001, 256), (200_000, 16), (200_000, 96)]:
        picked = np.sort(random.permutation(len(training))[:n_rows])
        own, samples = training[picked, :width], test[:30_000, :width].copy()
        rows.append([f"{n_rows:,} x {width}", own, labels[picked], samples, truth[:30_000]])
    noise = random.standard_normal((205_000, 200), np.float32)
    classes = random.integers(10, size=len(noise))
    rows.append(
        ["200,000 x 200 of noise", noise[5000:], classes[5000:], noise[:5000], classes[:5000]]
    )

    def figures(name, own, own_labels, samples, answers):
        fit_seconds, model = timed(LLKNNClassifier().fit, own, own_labels)
        seconds, found = timed(model.predict, samples)
        exact = timed(faiss.knn, samples[:2000], np.ascontiguousarray(own), 10)[0]
        one_row = best_of(20, model.predict, samples[:1])
        speeds = _micros(seconds, samples), _micros(exact, samples[:2000]), f"{1e3 * one_row:.1f}"
        return [name, f"{fit_seconds:.1f}", *speeds, _percent(found, answers)]

    header = ["training rows", "fit s", "µs", "exact search µs", "one row ms", "accuracy"]
    print_table(header, [figures(*row) for row in rows])


if __name__ == "__main__":
    with threadpool_limits(1):
        run_parts([million, release, all_rows, interfaces, untuned])
