"""The options that choose a cluster, shared by every command that runs tasks."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from llknn_cluster import ClusterOptions, ClusterUsageError
from llknn_cluster.options import QUEUE_TIMEOUT, SCHEDULER_TIMEOUT
from llknn_pipeline.cli.help import RUNNING, options_under

_option = options_under(RUNNING)
_PEM_FILE = click.Path(exists=True, dir_okay=False)

_OPTIONS = [
    _option(
        "--cluster",
        default="threads",
        show_default=True,
        metavar="WHERE",
        help="threads, local (processes), a tcp:// or tls:// address, a scheduler file or a "
        "cluster file.",
    ),
    _option("--workers", type=int, help="Size of threads and local.  [default: the usable cores]"),
    _option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"How long to wait for a scheduler, a worker or an object store.  "
        f"[default: {SCHEDULER_TIMEOUT:g}; {QUEUE_TIMEOUT:g} for a cluster file's workers]",
    ),
    _option(
        "--dashboard",
        type=int,
        metavar="PORT",
        help="Serve the Dask dashboard of local or a cluster file on this loopback port.",
    ),
    _option("--tls-ca-file", type=_PEM_FILE, help="Authority of a tls:// scheduler."),
    _option("--tls-cert", type=_PEM_FILE, help="Certificate to show to the scheduler."),
    _option("--tls-key", type=_PEM_FILE, help="Its key, if that is a separate file."),
]


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to `command`, which receives them as one keyword, `cluster`."""

    @wraps(command)
    def with_cluster(*arguments: Any, **keywords: Any) -> Any:
        chosen = {field.name: keywords.pop(field.name) for field in fields(ClusterOptions)}
        try:
            cluster = ClusterOptions(**chosen)
        except ClusterUsageError as error:
            raise click.UsageError(str(error)) from None
        return command(*arguments, cluster=cluster, **keywords)

    for option in reversed(_OPTIONS):
        option(with_cluster)
    return with_cluster
