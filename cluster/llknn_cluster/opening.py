"""From options to an open cluster. Dask is imported only here, on use."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from llknn_cluster.options import ClusterOptions
from llknn_cluster.runner import Runner


@contextmanager
def open_cluster(options: ClusterOptions) -> Iterator[Runner]:
    """Start or connect to a cluster, and on leaving stop only what was started.

    In the main thread, SIGTERM meanwhile raises `KeyboardInterrupt`, so that `with` blocks end.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        if options.cluster == "threads":
            from llknn_cluster.threads import ThreadRunner

            yield ThreadRunner(options.workers)
        else:
            from llknn_cluster.networked.opening import open_networked

            yield stack.enter_context(open_networked(options))
