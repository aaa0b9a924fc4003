"""`auto` beside every peer on the five workloads, on one thread, at a float64 gap of 1e-6."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from certificate import relative_gaps
from llknn import LLKNNCoder
from measure import best_of, hardware, print_table, timed
from peers import PEERS, TOL, can_run
from workloads import NAMES, workload

_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}


def time_ours(training, samples, settings):
    LLKNNCoder(**settings).fit(training).transform(samples[:2])  # Compiles.
    setup, coder = timed(LLKNNCoder(**settings).fit, training)
    seconds, codes = timed(coder.transform, samples)
    gaps = [
        relative_gaps(training, samples[at : at + 256], codes[at : at + 256].toarray(), **settings)
        for at in range(0, len(samples), 256)
    ]
    result = {"setup": setup, "seconds": seconds / len(samples), "gaps": np.concatenate(gaps)}
    return result | {"solver": coder.solver_, "support": codes.nnz / len(samples)}


def time_peer(python, peer, file, seconds):
    """The peer's last word before it ended or was stopped; None if it finished no sample."""
    script = Path(__file__).with_name("peers.py")
    try:
        output = subprocess.check_output(
            [python, script, peer, file, str(seconds)],
            env=os.environ | _ONE_THREAD,
            timeout=seconds + 25,
        )
    except subprocess.TimeoutExpired as stopped:
        output = stopped.output or b""
    return json.loads(output.splitlines()[-1]) if output else None


def is_solved(result):
    return np.median(result["gaps"]) <= TOL


def cell(result):
    if not result:
        return "not run"
    return f"{'' if is_solved(result) else 'over '}{1000 * result['seconds']:.3g}"


def plot(results, file):
    axes = Figure(figsize=(8, 3.6), layout="constrained").add_subplot()
    for side, marker in zip(["llknn", *PEERS], "os^v<DPX", strict=True):
        shown = [
            (at, r[side]) for at, r in enumerate(results.values()) if r[side] and is_solved(r[side])
        ]
        style = {"color": "#1f5fa8", "markersize": 11} if side == "llknn" else {"alpha": 0.8}
        times = [1000 * result["seconds"] for _, result in shown]
        axes.plot(times, [at for at, _ in shown], marker, label=side, **style)
    axes.set_yticks(range(len(results)), list(results))
    axes.set(
        xscale="log",
        xlabel="milliseconds a sample, to a gap of 1e-6",
        ylim=(len(results) - 0.5, -0.5),
    )
    axes.grid(alpha=0.3)
    axes.figure.legend(loc="outside right center", frameon=False)
    axes.figure.savefig(file, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="the Python of an environment with peers.txt installed")
    parser.add_argument("--seconds", type=float, default=10, help="each peer's time on a workload")
    parser.add_argument("--samples", type=int, default=2048, help="most test rows for llknn")
    parser.add_argument("--only", nargs="*", default=NAMES)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    results, context = {}, {}
    for name in options.only:
        work = workload(name, options.data)
        training, samples = work.preprocessed()
        samples = samples[: options.samples]
        with threadpool_limits(1), tempfile.NamedTemporaryFile(suffix=".npz") as file:
            results[name] = {"llknn": time_ours(training, samples, work.coding)}
            knn = NearestNeighbors(n_neighbors=5, algorithm="brute").fit(training)
            context[name] = [
                best_of(2, function, *arguments) / len(arguments[0])
                for function, *arguments in [
                    (knn.kneighbors, samples),
                    (np.matmul, samples[:256], training.T),
                ]
            ]
            np.savez(
                file.name,
                training=training,
                samples=samples[:256],
                support=results[name]["llknn"]["support"],
                **work.coding,
            )
            for peer in PEERS:
                runs = options.peers and can_run(peer, len(training))
                results[name][peer] = runs and time_peer(
                    options.peers, peer, file.name, options.seconds
                )

    def row(title, describe):
        return [title, *map(describe, results)]

    def lead(name):
        timings = [results[name][peer] for peer in PEERS if results[name][peer]]
        fastest = min(
            (result["seconds"] for result in timings if is_solved(result)), default=np.nan
        )
        return f"{fastest / results[name]['llknn']['seconds']:.1f}"

    print(hardware(), "\n")
    sides = ["llknn", *PEERS]
    print_table(
        ["ms a sample", *results],
        [
            *(row(side, lambda name, side=side: cell(results[name][side])) for side in sides),
            row("times the fastest peer", lead),
            row("kNN search", lambda name: f"{1000 * context[name][0]:.2g}"),
            row("one product", lambda name: f"{1000 * context[name][1]:.2g}"),
            row("solver", lambda name: results[name]["llknn"]["solver"]),
            row("non-zeros", lambda name: f"{results[name]['llknn']['support']:.0f}"),
        ],
    )
    for title, describe in [
        ("seconds once a model", lambda result: f"{result['setup']:.2f}"),
        (
            "largest gap (samples)",
            lambda result: f"{max(result['gaps']):.1e} ({len(result['gaps'])})",
        ),
    ]:
        rows = [
            [side, *(describe(r[side]) if r[side] else "" for r in results.values())]
            for side in sides
        ]
        print_table([title, *results], rows)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
