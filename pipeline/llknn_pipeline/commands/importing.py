"""`import`: a file or folder into a dataset store."""

from functools import partial
from typing import Any

from llknn.errors import InputError
from llknn_cluster import ClusterOptions
from llknn_pipeline.arguments import Data, Location, Progress, no_progress, report_reading
from llknn_pipeline.commands.held_data import with_locations
from llknn_pipeline.commands.inspecting import dataset_info
from llknn_pipeline.commands.keywords import reading_and_cluster
from llknn_pipeline.commands.lazy_cluster import lazy_cluster
from llknn_pipeline.readers.images.image_folder import holds_images
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import Source
from llknn_pipeline.results import DatasetInfo
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.store import read_manifest


def import_data(
    source: Data, out: Location, *, on_progress: Progress | None = None, **options: Any
) -> DatasetInfo:
    """Read `source` into a store at `out`, and describe what was read and inferred."""
    source, options = with_locations(source, options)
    read, cluster = reading_and_cluster(options, ReadOptions, ClusterOptions)
    origin = Source.at(source)
    names_a_cluster = cluster.cluster != "threads" or cluster.workers
    if names_a_cluster and origin.kind and not (read.embed or holds_images(origin)):
        raise InputError(
            f"only images, and texts to --embed, are imported on a cluster, and {origin} holds "
            "none; leave out --cluster and --workers"
        )
    was_there = read_manifest(absolute(out)) is not None
    with lazy_cluster(cluster) as runner:
        dataset = ingest(
            source,
            absolute(out),
            read,
            labelled=None,
            intake=Intake(runner, partial(report_reading, on_progress or no_progress)),
        )
    if dataset.location != absolute(out):
        raise InputError(f"{dataset.location} is a dataset store already; use it as it is")
    if was_there:
        dataset.store.require_whole()
    return dataset_info(dataset.location)
