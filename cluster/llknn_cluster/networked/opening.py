"""Each way to name a scheduler, opened as a runner."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from distributed import Client, LocalCluster

from llknn_cluster.errors import ClusterUsageError, one_line
from llknn_cluster.networked.connection import check_address, connected
from llknn_cluster.networked.files import ClusterFile, SchedulerFile, read_file
from llknn_cluster.networked.quiet import dask_silenced
from llknn_cluster.networked.runner import ClientRunner, LocalRunner
from llknn_cluster.networked.starting import started_cluster
from llknn_cluster.networked.tls import security_from
from llknn_cluster.networked.upkeep import Upkeep
from llknn_cluster.networked.watch import Watch
from llknn_cluster.options import ClusterOptions
from llknn_cluster.runner import Runner

# No limit for each process, so none pauses: their sum is checked against the machine.
_LOCAL_KWARGS = {"n_workers": 0, "threads_per_worker": 1, "processes": True, "memory_limit": 0}


@contextmanager
def open_networked(options: ClusterOptions) -> Iterator[Runner]:
    if not isinstance(options.cluster, str):
        yield _from_client(options.cluster, options.scheduler_timeout)
        return
    with dask_silenced(), ExitStack() as stack:
        if options.cluster == "local":
            yield _local(stack, options)
        elif options.cluster.startswith(("tcp://", "tls://")):
            yield _from_address(stack, options, options.cluster)
        else:
            file = read_file(options.cluster, options.scheduler_timeout)
            if isinstance(file, SchedulerFile):
                yield _from_address(stack, options, file.address)
            else:
                yield _from_file(stack, options, file)


def _from_client(client: object, timeout: float) -> Runner:
    if not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise ClusterUsageError("cluster must be a string or a running, synchronous Client")
    return ClientRunner(client, Watch(client, timeout, timeout))


def _from_address(stack: ExitStack, options: ClusterOptions, address: str) -> Runner:
    if options.dashboard:
        raise ClusterUsageError("--dashboard is for clusters that llknn starts")
    security, timeout = security_from(options), options.scheduler_timeout
    check_address(address, security)
    return _from_client(stack.enter_context(connected(address, security, timeout)), timeout)


def _start(
    stack: ExitStack, options: ClusterOptions, file: ClusterFile, worker_timeout: float
) -> tuple[Client, Watch, Upkeep]:
    cluster = stack.enter_context(
        started_cluster(file.cluster_class, file.kwargs, security_from(options), options.dashboard)
    )
    client = stack.enter_context(connected(cluster, None, options.scheduler_timeout))
    upkeep = Upkeep(cluster, options.scheduler_timeout)
    return client, Watch(client, options.scheduler_timeout, worker_timeout, upkeep), upkeep


def _local(stack: ExitStack, options: ClusterOptions) -> Runner:
    file = ClusterFile(LocalCluster, _LOCAL_KWARGS, scale=None, adapt=None)
    client, watch, upkeep = _start(stack, options, file, options.scheduler_timeout)
    return LocalRunner(client, watch, upkeep, options.workers)


def _from_file(stack: ExitStack, options: ClusterOptions, file: ClusterFile) -> Runner:
    client, watch, upkeep = _start(stack, options, file, options.queue_timeout)
    if file.scale is not None:
        upkeep.resize(file.scale)
    elif file.adapt is not None:
        try:
            client.cluster.adapt(**file.adapt)
        except (LookupError, TypeError, ValueError) as error:
            raise ClusterUsageError(f"{options.cluster}: bad 'adapt': {one_line(error)}") from None
    elif _is_known_to_be_empty(client.cluster):
        raise ClusterUsageError(f"{options.cluster} asks for no workers: give 'scale' or 'adapt'")
    return ClientRunner(client, watch)


def _is_known_to_be_empty(cluster: object) -> bool:
    """Only some cluster classes list the workers that they will start."""
    return hasattr(cluster, "worker_spec") and not cluster.worker_spec
