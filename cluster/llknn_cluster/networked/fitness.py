"""What a worker must have, checked by the worker before its first step.

Everything reaches a worker as pickled bytes that a standard-library call opens. So the
scheduler needs no llknn, and a worker without it fails one task instead of shutting down.
"""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from dask.utils import format_bytes
from distributed import get_worker

from llknn_cluster.blas import call_with_one_blas_thread
from llknn_cluster.errors import ClusterError, one_line
from llknn_cluster.memory import memory_needed, most_workers
from llknn_cluster.versions import package_versions


def _installed_versions() -> tuple[tuple[str, str], ...]:
    """As pairs, because `Requirements` is the key of a cache and must be hashable."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return (("Python", python), *package_versions().items())


@dataclass(frozen=True)
class Requirements:
    """The driver's versions, a pickled probe of the storage, and the memory of a run."""

    probe: bytes | None = None
    shared_bytes: int = 0
    task_bytes: int = 0
    versions: tuple[tuple[str, str], ...] = field(default_factory=_installed_versions)

    def fault(self, memory_limit: int | None, threads: int) -> str | None:
        """What makes this process unfit, as the rest of a sentence about the worker."""
        return (
            self._version_fault()
            or self._memory_fault(memory_limit, threads)
            or self._probed_fault()
        )

    def _version_fault(self) -> str | None:
        installed = dict(_installed_versions())
        for name, wanted in self.versions:
            if installed.get(name) != wanted:
                return (
                    f"has {name} {installed.get(name)} and the driver has {wanted}: "
                    "install the same version on both"
                )
        return None

    def _memory_fault(self, limit: int | None, threads: int) -> str | None:
        needed = memory_needed(threads, self.shared_bytes, self.task_bytes)
        if not limit or needed <= limit:
            return None
        fitting = most_workers(limit, self.shared_bytes, self.task_bytes)
        return (
            f"has a memory limit of {format_bytes(limit)} and needs {format_bytes(needed)} for "
            f"{threads} thread(s): raise its limit"
            + (f", or give it {fitting} thread(s)" if fitting >= 1 else "")
        )

    def _probed_fault(self) -> str | None:
        if self.probe is None:
            return None
        try:
            found = pickle.loads(self.probe)()
        except ImportError as error:
            return cannot_load(error)
        except Exception as error:
            return (
                f"cannot see the storage ({one_line(error)}): "
                "use a path or URL that the driver and every worker share"
            )
        return found if isinstance(found, str) else None


def cannot_load(error: BaseException) -> str:
    return f"cannot load llknn ({one_line(error)}): install the driver's packages there"


def unfit(name: object, address: str, fault: str) -> ClusterError:
    return ClusterError(f"{worker_label(name, address)} {fault}")


def worker_label(name: object, address: str) -> str:
    return f"worker {address}" if name == address else f"worker {name} ({address})"


def run_step(requirements: Requirements, pickled_function: bytes, *arguments: Any) -> Any:
    """A task on a worker. Checking here means that a late joiner cannot slip in unchecked."""
    _check_once(requirements, get_worker().address)
    function: Callable[..., Any] = pickle.loads(pickled_function)
    return call_with_one_blas_thread(function, *arguments)


@lru_cache(maxsize=32)
def _check_once(requirements: Requirements, address: str) -> None:
    """`address` keeps apart, in the cache, the workers that share a process."""
    worker = get_worker()
    if fault := requirements.fault(worker.memory_manager.memory_limit, worker.state.nthreads):
        raise unfit(worker.name, address, fault)
