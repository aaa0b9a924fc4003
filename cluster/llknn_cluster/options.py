"""Which cluster to use, and how long to wait for it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from llknn_cluster.errors import ClusterUsageError

if TYPE_CHECKING:
    from distributed import Client

SCHEDULER_TIMEOUT = 60.0
QUEUE_TIMEOUT = 3600.0


@dataclass(frozen=True)
class ClusterOptions:
    """The choice of a cluster.

    Attributes
    ----------
    cluster
        `threads`, `local`, a `tcp://` or `tls://` address, the path of a scheduler file or
        a cluster file, or a client, which is left open.
    workers
        The size of `threads` and `local`. By default, the usable cores, or as many of them
        as fit in memory.
    timeout
        Seconds to wait for a scheduler, or for a worker that can take tasks. By default 60,
        and 3600 for the workers of a cluster file, which may sit in a queue.
    dashboard
        A loopback port for the dashboard of `local` or of a cluster file.
    tls_ca_file, tls_cert, tls_key
        PEM files for a `tls://` scheduler. By default, those of Dask's configuration.
    """

    cluster: str | Client = "threads"
    workers: int | None = None
    timeout: float | None = None
    dashboard: int | None = None
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ClusterUsageError(f"--workers must be at least 1, not {self.workers}")
        if self.workers is not None and self.cluster not in ("threads", "local"):
            raise ClusterUsageError("--workers sizes only --cluster threads and local")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise ClusterUsageError(f"--timeout must be positive and finite, not {self.timeout}")
        if self.dashboard is not None and not 0 < self.dashboard < 2**16:
            raise ClusterUsageError(f"--dashboard must be a port number, not {self.dashboard}")
        if self.dashboard is not None and self.cluster == "threads":
            raise ClusterUsageError("--dashboard needs --cluster local or a cluster file")
        if self.has_tls_files and not (self.tls_ca_file and self.tls_cert):
            raise ClusterUsageError("TLS needs both --tls-ca-file and --tls-cert")
        if self.has_tls_files and self.cluster in ("threads", "local"):
            raise ClusterUsageError("the --tls options are for a tls:// scheduler")

    @property
    def has_tls_files(self) -> bool:
        return bool(self.tls_ca_file or self.tls_cert or self.tls_key)

    @property
    def scheduler_timeout(self) -> float:
        return self.timeout or SCHEDULER_TIMEOUT

    @property
    def queue_timeout(self) -> float:
        return self.timeout or QUEUE_TIMEOUT
