"""How many workers this machine's memory holds."""

import math
from pathlib import Path

import psutil
from dask.system import cpu_count
from dask.utils import format_bytes

from llknn_cluster.errors import ClusterError

# Dask pauses a worker at this share of its limit. This machine gets the same margin.
_USABLE_SHARE = 0.8


def machine_memory(root: Path = Path("/")) -> int:
    """The physical memory, or the tightest limit on this process's control groups.

    Dask reads only the root group, and so misses the limits of Slurm jobs and systemd units.
    """
    limits = [psutil.virtual_memory().total]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        # Only version 1 of control groups names a controller.
        name = "memory.limit_in_bytes" if controller else "memory.max"
        nested = Path(group.lstrip("/"))
        for folder in (nested, *nested.parents):
            file = root / "sys/fs/cgroup" / controller / folder / name
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                limits.append(int(limit))
    return min(limits)


def usable(limit: int | None = None) -> int:
    """What tasks may take of a limit, or of this machine's memory."""
    return int((limit or machine_memory()) * _USABLE_SHARE)


def memory_needed(workers: int, once_bytes: int, each_bytes: int) -> int:
    """The smallest limit whose usable share holds `once_bytes`, and `each_bytes` a worker."""
    return math.ceil((once_bytes + workers * each_bytes) / _USABLE_SHARE)


def most_workers(memory: int, once_bytes: int, each_bytes: int) -> int:
    """The inverse of `memory_needed`. Below 1 if not even one worker fits."""
    return int((memory * _USABLE_SHARE - once_bytes) // max(each_bytes, 1))


def workers_that_fit(chosen: int | None, *, once_bytes: int = 0, each_bytes: int = 0) -> int:
    """The `chosen` count, or else one for each usable core that fits; refuse what cannot fit."""
    memory = machine_memory()
    fitting = most_workers(memory, once_bytes, each_bytes)
    least = chosen or 1
    if fitting < least:
        needed = memory_needed(least, once_bytes, each_bytes)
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
