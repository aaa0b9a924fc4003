"""From options to an open cluster. Dask is imported only here, on use."""

from collections.abc import Iterator
from contextlib import contextmanager

from llknn_cluster.options import ClusterOptions
from llknn_cluster.runner import Runner
from llknn_cluster.signals import sigterm_as_interrupt


@contextmanager
def open_cluster(options: ClusterOptions) -> Iterator[Runner]:
    """Start or connect to a cluster, and on leaving stop only what was started.

    In the main thread, SIGTERM meanwhile raises `KeyboardInterrupt`, so that `with` blocks end.
    """
    with sigterm_as_interrupt():
        if options.cluster == "threads":
            from llknn_cluster.threads import ThreadRunner

            yield ThreadRunner(options.workers)
        else:
            from llknn_cluster.networked.opening import open_networked

            with open_networked(options) as runner:
                yield runner
