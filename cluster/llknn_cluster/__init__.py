"""Where tasks run: opening a cluster, checking it and running a task graph on it."""

from llknn_cluster.errors import ClusterError, ClusterUsageError
from llknn_cluster.graph import Graph, Step, add_tree_reduction
from llknn_cluster.opening import open_cluster
from llknn_cluster.options import ClusterOptions
from llknn_cluster.private_folder import private_folder
from llknn_cluster.runner import ProcessMemory, Runner
from llknn_cluster.signals import sigterm_as_interrupt
from llknn_cluster.versions import package_versions

__all__ = [
    "ClusterError",
    "ClusterOptions",
    "ClusterUsageError",
    "Graph",
    "ProcessMemory",
    "Runner",
    "Step",
    "add_tree_reduction",
    "open_cluster",
    "package_versions",
    "private_folder",
    "sigterm_as_interrupt",
]
