"""How many workers this machine's memory holds."""

from pathlib import Path

import psutil
from dask.system import cpu_count

from llknn_cluster.errors import ClusterError

# Dask pauses a worker at this share of its limit. This machine gets the same margin.
USABLE_SHARE = 0.8


def format_bytes(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.0f} MiB"


def machine_memory(root: Path = Path("/")) -> int:
    """The physical memory, or the tightest limit on this process's control groups.

    Dask reads only the root group, and so misses the limits of Slurm jobs and systemd units.
    """
    limits = [psutil.virtual_memory().total]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        nested = Path(group.lstrip("/"))
        for folder in (nested, *nested.parents):
            file = root / "sys/fs/cgroup" / controller / folder / name
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)


def workers_that_fit(chosen: int | None, *, once_bytes: int = 0, each_bytes: int = 0) -> int:
    """The `chosen` count, or else one for each usable core that fits; refuse what cannot fit."""
    memory = machine_memory()
    fitting = int((memory * USABLE_SHARE - once_bytes) // max(each_bytes, 1))
    least = chosen or 1
    if fitting < least:
        needed = (once_bytes + least * each_bytes) / USABLE_SHARE
        remedy = (
            f"use --workers {fitting}"
            if fitting >= 1
            else "make the job smaller, or use a machine with more memory"
        )
        raise ClusterError(
            f"the run needs {format_bytes(needed)} of memory with {least} worker(s), "
            f"and this machine allows {format_bytes(memory)}: {remedy}"
        )
    return chosen or min(cpu_count(), fitting)
