"""Timing, and the facts of the machine that go with a timing."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import scipy.linalg  # noqa: F401  Its BLAS must be loaded before threads are limited.
import threadpoolctl

ROOT = Path(__file__).parents[1]
_RELEASE = "5ecc6e7"  # 0.2.0


def unpack_release(folder):
    """The model's package as it was released, which a process that starts there imports."""
    archive = subprocess.check_output(["git", "archive", _RELEASE, "llknn"], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)


def timed(function, *arguments, **keywords):
    began = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - began, result


def best_of(count, function, *arguments, **keywords):
    return min(timed(function, *arguments, **keywords)[0] for _ in range(count))


def command(*arguments, env=None):
    """Run llknn; return its seconds, its peak resident GiB, and what it printed."""
    began = time.perf_counter()
    # A forked child starts with its parent's peak, so a small process stands between.
    watcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    llknn = [sys.executable, "-m", "llknn_pipeline", *map(str, arguments)]
    output = subprocess.check_output(
        [sys.executable, "-S", "-c", watcher, *llknn], env=env, text=True
    )
    printed, _, peak = output.strip().rpartition("\n")
    return time.perf_counter() - began, int(peak) / 2**20, printed


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    blas = next(pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    return (
        f"{(names or [platform.processor()])[0]}, {os.cpu_count()} cores, {blas['internal_api']} "
        f"{blas['version']} ({blas.get('architecture')} kernels)"
    )


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def run_parts(parts, by_default=None):
    """For `python script.py DATA [PART ...]`: call each part with the data and a scratch folder."""
    print(hardware(), "\n")
    named = {part.__name__: part for part in parts}
    for part in [named[name] for name in sys.argv[2:]] or by_default or parts:
        print(part.__doc__, "\n")
        with tempfile.TemporaryDirectory() as folder:
            part(Path(sys.argv[1]), Path(folder))
