"""`device="cuda"` beside one CPU core, and beside the papers' FISTA in PyTorch on the same card."""

import argparse
import time
from pathlib import Path

import cupy
import cupyx.scipy.sparse
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from certificate import priors, relative_gaps
from llknn import LLKNNCoder
from measure import hardware, print_table, timed
from peers import TOL
from workloads import NAMES, workload

_CPU_SAMPLES = 512
_FISTA_SAMPLES = 2048


def time_ours(training, samples, settings, device, repeats):
    """Seconds once a model, the median seconds a sample from host to host, and the codes."""
    LLKNNCoder(**settings, device=device).fit(training).transform(samples[:64])  # Compiles.
    setup, coder = timed(LLKNNCoder(**settings, device=device).fit, training)
    runs = [timed(coder.transform, samples) for _ in range(repeats)]
    return setup, np.median([seconds for seconds, _ in runs]) / len(samples), runs[0][1]


def largest_gap(training, samples, codes, settings):
    gaps = []
    for at in range(0, len(samples), 1024):
        dense = cupyx.scipy.sparse.csr_matrix(codes[at : at + 1024]).toarray()
        gaps.append(relative_gaps(training, samples[at : at + 1024], dense, **settings, xp=cupy))
    return float(cupy.concatenate(gaps).max())


def time_fista(training, samples, settings, seconds):
    """Seconds a sample, and the share that reached the gap.

    Each sample is charged only the iterations up to its own gap. The prior, the gap checks and
    the copies to and from the card are not timed.
    """
    lam, alpha, beta = settings["lam"], settings["alpha"], settings["beta"]
    training, samples = cupy.asarray(training, float), cupy.asarray(samples, float)
    step = 1 / float(cupy.linalg.eigvalsh(training.T @ training)[-1] + alpha)
    linear = samples @ training.T + alpha * beta * priors(
        training, samples, settings["sigma"], cupy
    )
    rows, pull = (torch.as_tensor(a, device="cuda").float() for a in (training, step * linear))
    codes, ahead, pace = torch.zeros_like(pull), torch.zeros_like(pull), 1.0
    charged, gaps = np.zeros(len(samples)), np.full(len(samples), np.inf)
    ahead @ rows @ rows.T  # Starts cuBLAS.
    deadline, burst = time.perf_counter() + seconds, 5
    while (gaps > TOL).any() and time.perf_counter() < deadline:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(burst):
            moved = torch.add(pull, ahead, alpha=1 - step * alpha)
            moved.addmm_(ahead @ rows, rows.T, alpha=-step)
            new = torch.nn.functional.softshrink(moved, step * lam / 2)
            last_pace, pace = pace, (1 + (1 + 4 * pace**2) ** 0.5) / 2
            codes, ahead = new, torch.lerp(codes, new, 1 + (last_pace - 1) / pace)
        torch.cuda.synchronize()
        charged[gaps > TOL] += (time.perf_counter() - began) / len(samples)
        gaps = np.minimum(gaps, relative_gaps(training, samples, codes, **settings, xp=cupy).get())
        burst = max(5, int(pace / 8))
    return charged.mean(), np.mean(gaps <= TOL)


def compare(work, seconds):
    training, samples = work.preprocessed()
    setup, gpu, codes = time_ours(training, samples, work.coding, "cuda", 5)
    with threadpool_limits(1):
        _, core, _ = time_ours(training, samples[:_CPU_SAMPLES], work.coding, "cpu", 1)
    fista, solved = time_fista(training, samples[:_FISTA_SAMPLES], work.coding, seconds)
    bound = "" if solved == 1 else "over "
    return {
        "test rows": len(samples),
        "llknn on the GPU, microseconds a sample": f"{1e6 * gpu:.3g}",
        "llknn on one core": f"{1e6 * core:.0f}",
        "the papers' FISTA in PyTorch": f"{bound}{1e6 * fista:.0f}",
        "share that FISTA solved": f"{solved:.2f}",
        "times one core": f"{core / gpu:.0f}",
        "times FISTA": f"{bound}{fista / gpu:.1f}",
        "largest gap, in float64": f"{largest_gap(training, samples, codes, work.coding):.1e}",
        "seconds once a model": f"{setup:.2f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=10, help="FISTA's time on a workload")
    parser.add_argument("--only", nargs="*", default=NAMES[1:])
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}")
    print(hardware(), "\n")
    found = [compare(workload(name, options.data), options.seconds) for name in options.only]
    print_table(["", *options.only], [[row, *(each[row] for each in found)] for row in found[0]])
