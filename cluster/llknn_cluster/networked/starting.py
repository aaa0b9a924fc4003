"""Starting a cluster that others on the machine or the network cannot use."""

import importlib.util
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
from distributed import LocalCluster, Security

from llknn_cluster.errors import ClusterError, ClusterUsageError, one_line
from llknn_cluster.networked.tls import ClusterSecurity, security_of_files
from llknn_cluster.private_folder import private_folder

_LOOPBACK = "127.0.0.1"
_NO_ROUTES: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def started_cluster(
    cluster_class: type, kwargs: dict[str, Any], security: Security | None, dashboard: int | None
) -> Iterator[Any]:
    """An instance of `cluster_class`, with private defaults for what `kwargs` leave open."""
    name = cluster_class.__name__
    if dashboard and not importlib.util.find_spec("bokeh"):
        raise ClusterUsageError("--dashboard needs bokeh: pip install 'bokeh>=3.1'")
    # Dask always opens an HTTP port, on every interface unless it is given an address.
    http = {"dashboard": bool(dashboard), "dashboard_address": f"{_LOOPBACK}:{dashboard or 0}"}
    # To Dask, `security=True` asks for a temporary key.
    with_tls = {"security": security or True} | kwargs
    temporary_key: AbstractContextManager[Security] | None = None
    if issubclass(cluster_class, LocalCluster):
        kwargs = _local_kwargs(with_tls, http)
        temporary_key = _key_in_memory()
    elif hasattr(cluster_class, "job_cls"):
        kwargs = _jobqueue_kwargs(cluster_class, with_tls, http)
        temporary_key = _key_in_files(kwargs["shared_temp_directory"])
    elif dashboard or security:
        raise ClusterUsageError(f"set the dashboard and TLS of {name} in its cluster file")
    with dask.config.set({} if dashboard else _NO_ROUTES), ExitStack() as stack:
        try:
            if temporary_key and kwargs["security"] is True:
                kwargs["security"] = stack.enter_context(temporary_key)
            cluster = cluster_class(**kwargs)
        except (TypeError, ValueError) as error:
            raise ClusterUsageError(f"{name} refuses its kwargs: {one_line(error)}") from error
        except Exception as error:
            raise ClusterError(f"cannot start {name}: {one_line(error)}") from error
        try:
            yield cluster
        finally:
            # Dask asserts here that every job was started, which would hide the run's outcome.
            with suppress(Exception):
                cluster.close()


@contextmanager
def _key_in_memory() -> Iterator[Security]:
    yield ClusterSecurity.temporary()


@contextmanager
def _key_in_files(shared_folder: str) -> Iterator[Security]:
    """A temporary key where jobs can read it. dask-jobqueue's own files outlive a killed driver."""
    with private_folder(os.path.expanduser(os.path.expandvars(shared_folder))) as folder:
        temporary = Security.temporary()
        certificate, key = Path(folder, "cert.pem"), Path(folder, "key.pem")
        certificate.write_text(str(temporary.tls_worker_cert))
        key.write_text(str(temporary.tls_worker_key))
        yield security_of_files(str(certificate), str(certificate), str(key))


def _local_kwargs(kwargs: dict[str, Any], http: dict[str, Any]) -> dict[str, Any]:
    defaults = {
        "host": _LOOPBACK,
        "protocol": "tls" if kwargs["security"] else "tcp",
        "dashboard_address": None,
        "silence_logs": logging.CRITICAL + 1,
    }
    scheduler = http | kwargs.get("scheduler_kwargs", {})
    return (
        defaults | kwargs | {"security": kwargs["security"] or None, "scheduler_kwargs": scheduler}
    )


def _jobqueue_kwargs(
    cluster_class: Any, kwargs: dict[str, Any], http: dict[str, Any]
) -> dict[str, Any]:
    section = kwargs.get("config_name") or cluster_class.job_cls.default_config_name()

    def setting(key: str) -> Any:
        return kwargs.get(key) or dask.config.get(f"jobqueue.{section}.{key}", None)

    scheduler = http | (setting("scheduler_options") or {})
    has_address = setting("interface") or "host" in scheduler or "interface" in scheduler
    if not has_address:
        if cluster_class.__module__ != "dask_jobqueue.local":
            raise ClusterUsageError(
                f"say where {cluster_class.__name__}'s workers reach the scheduler: "
                "set 'interface' or 'scheduler_options.host' in kwargs"
            )
        scheduler["host"] = _LOOPBACK
    worker_flags = ["--no-dashboard", "--dashboard-address", f"{_LOOPBACK}:0"]
    if scheduler.get("host") == _LOOPBACK and not setting("interface"):
        worker_flags += ["--host", _LOOPBACK]
    return kwargs | {
        "security": kwargs["security"] or None,
        "scheduler_options": scheduler,
        "shared_temp_directory": setting("shared_temp_directory") or os.getcwd(),
        "worker_extra_args": worker_flags + (setting("worker_extra_args") or []),
    }
