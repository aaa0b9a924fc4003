"""Fitting 20,000,000 x 128 rows and labelling 1,000,000, with workers of 1.5 GiB each.

    python benchmarks/large_models.py FOLDER [fashion | clusters]

It needs 45 GB in FOLDER. The data stays there for the next time.
"""

import json
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

import large_data
from measure import hardware, print_table

_CLUSTER = """
class = "distributed.LocalCluster"
kwargs = {{ n_workers = {}, threads_per_worker = 1, memory_limit = "1.5 GiB" }}
"""
_SIZES = {"small": 1_000_000, "large": 20_000_000, "test": 1_000_000}


def watched(*arguments):
    """Run llknn. Returns its result, seconds, the driver's and a worker's peak GiB, and the bytes
    that the workers read."""
    command = [sys.executable, "-m", "llknn_pipeline", *map(str, arguments), "--json"]
    began, peaks, read = time.perf_counter(), defaultdict(int), defaultdict(int)
    with psutil.Popen(command, stdout=subprocess.PIPE) as driver:
        while True:
            with suppress(psutil.Error, OSError, IndexError):  # A process may just have ended.
                for process in (driver, *driver.children(recursive=True)):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[process.pid] = int(status.partition("VmHWM:")[2].split()[0]) / 2**20
                    read[process.pid] = process.io_counters().read_chars * (process != driver)
            with suppress(subprocess.TimeoutExpired):
                printed = driver.communicate(timeout=0.5)[0]
                break
    seconds, own_peak = time.perf_counter() - began, peaks.pop(driver.pid)
    return (
        json.loads(printed),
        seconds,
        own_peak,
        max(peaks.values(), default=0),
        sum(read.values()),
    )


def main(folder, kind="fashion"):
    folder = Path(folder, kind)
    folder.mkdir(parents=True, exist_ok=True)
    rows = []

    def record(job, *arguments, n_rows):
        result, seconds, driver, worker, n_read = watched(*arguments)
        accuracy = f"{100 * result['accuracy']:.2f}" if "accuracy" in result else ""
        figures = (
            f"{seconds:.0f}",
            f"{1e6 * seconds / n_rows:.1f}",
            f"{driver:.2f}",
            f"{worker:.2f}",
        )
        rows.append([job, *figures, f"{n_read / 1e9:.1f}", accuracy])
        print(*rows[-1], result.get("searches", ""), flush=True)

    block = {"fashion": large_data.distorted_fashion, "clusters": large_data.clusters}[kind]()
    for name, n_rows in _SIZES.items():
        if not (folder / name).exists():
            source = folder / f"{name}.zarr"
            if not source.exists():
                large_data.write_zarr(source, block, n_rows, is_test=name == "test")
            record(f"import, {name}", "import", source, folder / name, n_rows=n_rows)
            shutil.rmtree(source)

    alone = [("large", 1)] * (kind == "fashion")  # A fit's time hardly depends on the data.
    for name, n_workers in [("small", 2), *alone, ("large", 2)]:
        (folder / "cluster.toml").write_text(_CLUSTER.format(n_workers))
        cluster, model = ("--cluster", folder / "cluster.toml"), folder / f"{name}-model"
        for old in (model, folder / "run"):
            shutil.rmtree(old, ignore_errors=True)
        fit = "fit", folder / name, "--out", model, "--scale", "unit", *cluster
        record(f"fit, {name}, {n_workers} workers", *fit, n_rows=_SIZES[name])
        if n_workers == 2:
            outputs = "--out", folder / "run", "--export", f"{folder}/labels/"
            predict = "predict", model, folder / "test", *outputs, *cluster
            record(f"predict, {name}, 2 workers", *predict, n_rows=_SIZES["test"])
    shutil.rmtree(folder / "run")
    whole = "predict", folder / "small-model", folder / "test", *outputs, "--cluster", "local"
    record("predict, small, held whole", *whole, "--workers", 2, n_rows=_SIZES["test"])
    print(hardware(), "\n")
    header = ["job", "s", "µs a row", "driver GiB", "worker GiB", "GB read", "accuracy"]
    print_table(header, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
