"""The memory that each kind of job is projected to need, beside its measured peak.

python benchmarks/memory_projection.py DATA
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from llknn_pipeline import fit
from measure import hardware, print_table
from real_data import FASHION, read

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.memory import projected_and_peak


def jobs(data, folder):
    features, labels = read(FASHION)
    for name, rows in {
        "8k": slice(9000),
        "16k": slice(17_000),
        "more": slice(17_000, 47_000),
    }.items():
        np.savez(folder / f"{name}.npz", X=features[rows], y=labels[rows])
    fit(folder / "16k.npz", out=folder / "model", lam=0.05)
    sweep = folder / "sweep.toml"
    sweep.write_text(f"protocol.test_last = 1000\nsweep.gamma = {list(range(1, 13))}")
    small, large = (["evaluate", folder / f"{n}.npz", "--test-last", 1000] for n in ("8k", "16k"))
    caltech = data / "caltech101_resnet50.npz"
    return {
        "8,000 x 784": small,
        "the same, a sweep of 12 gammas": ["run", sweep, "--data", folder / "8k.npz"],
        "the same, --compare svm": [*small, "--compare", "svm"],
        "the same, --compare knn,logreg,src": [*small, "--compare", "knn,logreg,src"],
        "the same, --tune": [*small, "--tune"],
        "the same, five folds": small[:2],
        "16,000 x 784, --compare svm": [*large, "--compare", "svm"],
        "Letter, --tune": ["fit", data / "letter-recognition.csv", "--tune", "--out", folder / "a"],
        "Caltech-101, MFA": ["fit", caltech, "--reduce", "mfa", "--out", folder / "b"],
        "its audit": ["audit", folder / "b"],
        "add 30,000 rows to 17,000": [
            *("add", folder / "model", folder / "more.npz", "--out", folder / "c")
        ],
    }


def main():
    print(hardware(), "\n")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in jobs(Path(sys.argv[1]), Path(folder)).items():
            over_all = ["--neighbors", "all"] * (arguments[0] not in ("audit", "add"))
            projected, peak = projected_and_peak(*arguments, *over_all, "--workers", 1)
            rows.append([name, f"{projected / 2**30:.2f}", f"{peak / 2**30:.2f}"])
            print(*rows[-1], file=sys.stderr)
    print_table(["Job", "Projected, GiB", "Peak, GiB"], rows)


if __name__ == "__main__":
    main()
