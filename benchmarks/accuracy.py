"""The accuracy suite: defaults and `--tune` beside tuned baselines, on the same splits.

Runs are kept in --out, so the script resumes where it stopped.
"""

import argparse
from pathlib import Path

import numpy as np

from llknn_pipeline import evaluate
from measure import hardware, print_table
from real_data import suite, wider_suite

BASELINES = ("knn", "logreg", "svm")
# An SVM would take hours on Adult.
TABLE_BASELINES, TABLES = ("knn", "logreg", "boosting"), ("adult", "mammography", "vowel")


def results_on(sets, options):
    """For each set, its name and the result of each classifier."""
    for name, keywords in sets.items():
        if options.only and name not in options.only:
            continue
        compare = TABLE_BASELINES if name in TABLES else BASELINES
        plain = evaluate(**keywords, compare=compare, out=options.out / f"{name}-default")
        found = {**plain["baselines"], "defaults": plain}
        if not options.no_tune:
            found["tuned"] = evaluate(**keywords, tune=True, out=options.out / f"{name}-tuned")
        yield name, found


def cell(result):
    auc = f" (AUC {result['auc']:.3f})" if "auc" in result else ""
    return f"{100 * result['accuracy']:.2f}{auc}"


def report(results):
    names = list(dict.fromkeys(name for found in results.values() for name in found))
    rows = []
    for name, found in results.items():
        ours = [found[each] for each in ("defaults", "tuned") if each in found]
        errors = ", ".join(f"{100 * each['calibration_error']:.1f}" for each in ours)
        cells = [cell(found[each]) if each in found else "" for each in names]
        rows.append([name, ours[0]["n_test"], *cells, errors])
    if all(found.keys() == set(names) for found in results.values()):
        means = (np.mean([found[each]["accuracy"] for found in results.values()]) for each in names)
        rows.append(["mean", "", *(f"{100 * mean:.2f}" for mean in means), ""])
    print_table(["set", "test rows", *names, "calibration error %"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--no-tune", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print(hardware(), "\n")
    for sets in suite(options.data, options.out), wider_suite(options.data):
        if results := dict(results_on(sets, options)):
            report(results)


if __name__ == "__main__":
    main()
