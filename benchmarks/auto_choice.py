"""How far `auto` is from the best solver, on other data and settings than the workloads."""

import sys
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from certificate import relative_gaps
from llknn import LLKNNCoder
from llknn.preprocessing.preprocessor import unit_length
from measure import hardware, print_table, timed
from real_data import FASHION, read

_SAMPLES = 128
_SETTINGS = [(0.005, 0.1), (0.05, 0.01), (0.05, 1.0), (0.3, 0.1)]


def problems(data):
    random = np.random.default_rng(0)

    def draw(features, count, centre=True):
        rows = features[random.permutation(len(features))[: count + _SAMPLES]]
        rows = unit_length(rows - rows.mean(axis=0) * centre)
        return rows[:count], rows[count:]

    caltech = np.sqrt(read(data / "caltech101_resnet50.npz")[0])
    usps = read(data / "usps.h5")[0]
    yield "letter 8,000 x 16", draw(read(data / "letter-recognition.csv")[0], 8000)
    yield "USPS 4,000 x 256", draw(usps, 4000)
    training, samples = draw(usps, 400)
    yield "USPS 400 x 256, each row 8 times", (np.repeat(training, 8, axis=0), samples)
    yield "Fashion 3,000 x 784, uncentred", draw(read(FASHION)[0], 3000, centre=False)
    yield "Yale B 1,200 x 1,024, uncentred", draw(read(data / "YaleB_32x32.mat")[0], 1200, False)
    yield "Caltech 2,000 x 4,096", draw(np.hstack([caltech, caltech**2]), 2000)


def main(data):
    rows = []
    for name, (training, samples) in problems(data):
        for lam, alpha in _SETTINGS:
            settings, times = {"lam": lam, "alpha": alpha, "beta": 1.5, "sigma": 1.0}, {}
            auto = LLKNNCoder(**settings).fit(training)
            codes = auto.transform(samples).toarray()
            for solver in ("working-set", "admm", "fista"):
                # A solver that is still going after 300 batched iterations is not the best.
                cap = {} if solver in (auto.solver_, "working-set") else {"max_iter": 300}
                engine = LLKNNCoder(**settings, solver=solver, **cap).fit(training)._engine
                seconds, result = timed(engine.solve, samples)
                times[solver] = 1000 * seconds / _SAMPLES if result.gap.max() <= 1e-6 else np.inf
            gap = relative_gaps(training, samples, codes, **settings).max()
            ratio = times[auto.solver_] / min(times.values())
            figures = (f"{value:.2f}" for value in (*times.values(), ratio))
            rows.append([name, lam, alpha, auto.solver_, *figures, f"{gap:.1e}"])
    print(hardware(), "\n")
    print_table(["data", "lam", "alpha", "auto", *times, "auto / best", "largest gap"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
