"""The whole product through its interfaces: python pipeline_speed.py DATA [PART ...]."""

import json
import os
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

import llknn_pipeline as pipeline
from llknn import LLKNNClassifier, LLKNNCoder
from llknn.defaults import resolve
from llknn.preprocessing.fit import fit_preprocessor
from llknn.rules import rank_codes, winners
from llknn.settings import ask_settings
from llknn.training_set import TrainingSet
from llknn_pipeline.phrases import as_options
from measure import best_of, command, print_table, run_parts, timed
from real_data import FASHION, read
from workloads import workload

DIGITS = Path(__file__).parents[1] / "data/digits.csv"


def start_up(data, scratch):
    """Seconds from the shell."""
    cold = os.environ | {"NUMBA_CACHE_DIR": str(scratch / "numba")}
    rows = [["digits demo, nothing compiled", command("evaluate", DIGITS, env=cold)[0]]]
    rows.append(["digits demo", min(command("evaluate", DIGITS, env=cold)[0] for _ in range(3))])
    rows.append(["--help", min(command("--help")[0] for _ in range(5))])
    features, labels = read(DIGITS)
    model = LLKNNClassifier().fit(features[:1500], labels[:1500])
    rows.append(["first predict of one digit, Python", timed(model.predict, features[-1:])[0]])
    print_table(["", "seconds"], [[name, f"{seconds:.3g}"] for name, seconds in rows])


def fashion(data, scratch):
    """The main job, from the gzipped files to the metrics."""
    options = as_options(workload("large", data).settings | {"top_k": 15}).split()
    seconds, peak, printed = command("evaluate", FASHION, *options, "--json")
    result = json.loads(printed)
    figures = [result["accuracy"], f"{seconds:.1f}", f"{peak:.2f}", f"{result['max_gap']:.1e}"]
    print_table(["accuracy", "seconds", "peak GiB", "largest gap"], [figures])


def interfaces(data, scratch):
    """Seconds with default settings on all cores, for a fifth of the rows as test rows."""
    rows = []
    (scratch / "sweep.toml").write_text("[sweep]\nlam = [0.02, 0.05, 0.1]\ntop_k = [5, 20]")
    for name in ("myFlower102.mat", "usps.h5", "letter-recognition.csv", "caltech101_resnet50.npz"):
        features, labels = read(data / name)
        order = np.random.default_rng(0).permutation(len(labels))
        tested, trained = np.split(order, [len(order) // 5])
        train, test, model = (scratch / f"{name}-{part}" for part in ("a.npz", "b.npz", "model"))
        np.savez(train, X=features[trained], y=labels[trained])
        np.savez(test, X=features[tested], y=labels[tested])
        estimator = LLKNNClassifier(n_jobs=-1)
        times = [
            timed(estimator.fit, features[trained], labels[trained])[0],
            timed(estimator.predict, features[tested])[0],
            command("import", data / name, scratch / f"{name}-store")[0],
            command("fit", train, "--out", model)[0],
            command("predict", model, test, "--out", scratch / f"{name}-run")[0],
            command("evaluate", train, "--test", test)[0],
            command("evaluate", train, "--test", test, "--cluster", "local")[0],
            command("run", scratch / "sweep.toml", "--data", train, "--test", test)[0],
        ]
        rows.append([name, "{:,} x {:,}".format(*features.shape), *(f"{t:.1f}" for t in times)])
    header = ["estimator's fit", "its predict", "import", "fit", "predict", "evaluate"]
    print_table(["", "shape", *header, "on local", "six-point sweep"], rows)


def long_test_sets(data, scratch):
    """A million test rows against a tenth of that, and the report on them."""
    features, labels = read(data / "pendigits")
    np.savez(scratch / "train.npz", X=features[:500], y=labels[:500])
    pipeline.fit(scratch / "train.npz", out=scratch / "model", lam=0.2)
    random, rows = np.random.default_rng(0), []
    for count in (100_000, 1_000_000):
        drawn = random.integers(len(labels), size=count)
        noisy = features[drawn] + random.normal(0, 3, (count, 16)).astype(np.float32)
        np.savez(scratch / "test.npz", X=noisy, y=labels[drawn])
        test, run = scratch / f"test-{count}", scratch / f"run-{count}"
        pipeline.import_data(scratch / "test.npz", test)
        export = ["--export", scratch / "labels.parquet"]
        seconds, peak, _ = command("predict", scratch / "model", test, "--out", run, *export)
        report = command("report", run)[0], (run / "report.html").stat().st_size / 1e6
        rows.append([count, *(f"{figure:.2f}" for figure in (seconds, peak, *report))])
    print_table(["test rows", "seconds", "peak GiB", "report s", "report MB"], rows)


def preprocessing(data, scratch):
    """Fitting steps 1 to 4 against scikit-learn's fastest `PCA.fit_transform`, on all cores."""
    rows = []
    for name, size in [("large", 200), ("objects", 1000), ("objects", 50), ("faces", 350)]:
        work = workload(name, data)
        training = TrainingSet.of_array(work.training, work.labels, work.labels.max() + 1)
        asked = ask_settings(work.settings | {"power": 1, "project": None, "n_components": size})
        settings = resolve(asked, len(training), training.n_classes)
        ours = best_of(2, fit_preprocessor, training, settings)
        solvers = ["covariance_eigh", "randomized"] + ["full"] * (len(training) < 1000)
        theirs = min(
            best_of(2, PCA(size, svd_solver=s).fit_transform, work.training) for s in solvers
        )
        rows.append(
            [
                f"{work.training.shape} to {size}",
                *(f"{x:.2f}" for x in (ours, theirs, ours / theirs)),
            ]
        )
    print_table(["", "llknn s", "scikit-learn s", "ratio"], rows)


def many_classes(data, scratch):
    """Both rules on the same codes with more and more classes, and the metrics' size."""
    work = workload("large", data)
    training, samples = work.preprocessed()
    codes, rows = LLKNNCoder(**work.coding).fit(training).transform(samples[:512]), []
    for n_classes in (10, 1000, 20_000):
        labels = np.arange(len(training)) % n_classes

        def vote(labels=labels):
            ranked = rank_codes(codes, labels, np.bincount(labels))
            return winners(ranked.scores(ranked.value, 15))

        np.savez(scratch / "many.npz", X=training[:42_000, :32], y=labels[:42_000])
        result = pipeline.evaluate(scratch / "many.npz", test_last=2000, lam=0.2)
        rows.append(
            [
                n_classes,
                f"{1e6 * best_of(3, vote) / 512:.0f}",
                f"{len(json.dumps(result)) / 1e6:.2f}",
            ]
        )
    print_table(["classes", "microseconds a sample", "metrics MB"], rows)


def mfa_sizes(data, scratch):
    """`fit --reduce mfa` at the papers' largest shapes, on random rows with class means."""
    random, rows = np.random.default_rng(0), []
    for count, width, size, n_classes in [
        (5360, 40_960, 2000, 67),
        (15_420, 4096, 1000, 257),
        (60_000, 784, 100, 10),
    ]:
        labels = np.arange(count) % n_classes
        features = random.standard_normal((count, width), np.float32)
        features += 0.2 * random.standard_normal((n_classes, width), np.float32)[labels]
        np.savez(scratch / "wide.npz", X=features, y=labels)
        options = as_options(
            {"reduce": "mfa", "n_components": size, "lam": 0.2, "calibration_rows": 0}
        )
        seconds, peak, _ = command(
            "fit", scratch / "wide.npz", "--out", scratch / f"mfa-{width}", *options.split()
        )
        rows.append([f"{count:,} x {width:,} to {size:,}", f"{seconds:.0f}", f"{peak:.2f}"])
    print_table(["", "seconds", "peak GiB"], rows)


if __name__ == "__main__":
    run_parts(
        [
            start_up,
            fashion,
            interfaces,
            long_test_sets,
            preprocessing,
            many_classes,
            mfa_sizes,
        ]
    )
