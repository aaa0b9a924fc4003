"""The accuracy suite: defaults and `--tune` beside tuned baselines, on the same splits.

Runs are kept in --out, so the script resumes where it stopped.
"""

import argparse
from pathlib import Path

import numpy as np

from llknn_pipeline import evaluate
from measure import hardware, print_table
from real_data import suite

BASELINES = ("knn", "logreg", "svm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--no-tune", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rows, figures = [], []
    for name, keywords in suite(options.data, options.out).items():
        if options.only and name not in options.only:
            continue
        plain = evaluate(**keywords, compare=BASELINES, out=options.out / f"{name}-default")
        tuned = (
            plain
            if options.no_tune
            else evaluate(**keywords, tune=True, out=options.out / f"{name}-tuned")
        )
        accuracies = [each["accuracy"] for each in (*plain["baselines"].values(), plain, tuned)]
        figures.append(100 * np.array(accuracies))
        errors = [f"{100 * each['calibration_error']:.1f}" for each in (plain, tuned)]
        seconds = tuned["seconds"].get("tune", 0) / len(tuned["splits"])
        rows.append(
            [
                name,
                plain["n_test"],
                *(f"{a:.2f}" for a in figures[-1]),
                " / ".join(errors),
                f"{seconds:.0f}",
            ]
        )
        print(*rows[-1], flush=True)
    table = np.array(figures)
    knn, best, plain, tuned = table[:, 0], table[:, :3].max(axis=1), table[:, 3], table[:, 4]
    rows.append(["mean", "", *(f"{a:.2f}" for a in table.mean(axis=0)), "", ""])
    print(hardware(), "\n")
    print_table(["set", "test rows", *BASELINES, "defaults", "tuned", "ECE %", "tuning s"], rows)
    print(f"defaults less kNN: mean {np.mean(plain - knn):+.2f}, worst {np.min(plain - knn):+.2f}")
    lead = tuned - best
    print(f"tuned less the best baseline: mean {lead.mean():+.2f}, each {lead.round(2)}")
    print(f"tuned, error below kNN's: {100 * np.mean((tuned - knn) / (100 - knn)):.1f}%")


if __name__ == "__main__":
    main()
