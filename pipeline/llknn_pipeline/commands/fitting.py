"""`fit` and `add`: the commands that make a model store."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from llknn.defaults import planned
from llknn.errors import InputError
from llknn.fitting import require_classes
from llknn.settings import AskedSettings
from llknn_cluster import ClusterOptions, Step, private_folder
from llknn_pipeline.arguments import Data, Location, Progress, report_reading
from llknn_pipeline.commands.held_data import with_locations
from llknn_pipeline.commands.inputs import LeastBytes, read_input
from llknn_pipeline.commands.inspecting import model_info
from llknn_pipeline.commands.keywords import reading_and_cluster
from llknn_pipeline.commands.workspace import Workspace, workspace
from llknn_pipeline.form import Form, column_order
from llknn_pipeline.point import Point
from llknn_pipeline.readers import second_files
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.results import ModelInfo
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.add import add_rows
from llknn_pipeline.stages.fit import fit_kept_model
from llknn_pipeline.stages.ingest import ingest
from llknn_pipeline.stages.intake import Intake
from llknn_pipeline.stages.partitioned.fit import PartitionedFit
from llknn_pipeline.stages.tuning import AskedPoints
from llknn_pipeline.storage.location import absolute, lies_in
from llknn_pipeline.stores.claim import discard
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.manifests import ModelManifest
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.request import Request, RequestedPoint
from llknn_pipeline.stores.shuffle import Shuffle, remove_shuffle
from llknn_pipeline.stores.store import read_manifest


def fit(
    data: Data,
    *,
    out: Location,
    tune: bool = False,
    drop_texts: bool = False,
    device: str = "cpu",
    on_progress: Progress | None = None,
    **options: Any,
) -> ModelInfo:
    """Fit a model on `data` (its training rows, if it holds both splits), store it at `out`.

    `options` are settings, and how to read and where to run; `cluster` may be a
    `distributed.Client`. With `tune`, settings that are not given are tuned. With `drop_texts`,
    a model of texts does not keep them to show as evidence. Returns the model's `info`.
    """
    data, options = with_locations(data, options)
    read, cluster = reading_and_cluster(options, AskedSettings, ReadOptions, ClusterOptions)
    point = Point.of(options)
    points = [RequestedPoint.of(point, tune=tune)]
    request = Request(task="fit", points=points, tune=bool(tune), drop_texts=bool(drop_texts))
    least_bytes = partial(memory.least_fit_bytes, settings=point.settings, device=device)
    with (
        workspace(out, ModelManifest, cluster, on_progress, device) as space,
        _training_data(space, request, data, read, least_bytes) as dataset,
    ):
        if not space.store.complete:
            space.manifest.sources, space.manifest.notes = _sources(data, read), dataset.notes
            n_rows = dataset.n_train or dataset.n_rows
            settings = planned(point.settings, n_rows, len(dataset.classes), device)
            is_large = memory.is_partitioned(n_rows, memory.columns_of(dataset.form), [settings])
            fit_it = _fit_partitioned if is_large else _fit_in_one_task
            fit_it(space, request, dataset, settings)
        remove_shuffle(space.store.location)
    return model_info(absolute(out))


def _fit_in_one_task(
    space: Workspace, request: Request, dataset: Dataset, settings: AskedSettings
) -> None:
    """`settings` are the request's, as planned."""
    require_classes(dataset.labels(slice(dataset.n_train)))
    n_rows, columns = dataset.n_train or dataset.n_rows, memory.columns_of(dataset.form)
    shape = memory.Shape.before_fit(n_rows, columns, settings)
    shape = memory.raced_shape(shape, settings, tune=request.tune)
    fitting = memory.model_bytes(shape, [settings]) + memory.fit_bytes(shape, [settings])
    space.check_cluster([dataset.location], fitting, 0, memory.advice([settings], n_rows, columns))
    space.begin(request)
    # The model keeps what was asked for, so that `neighbors` can change as it grows.
    asked = AskedPoints.of(request, [0], [request.points[0].settings])
    location = space.store.location
    task = partial(fit_kept_model, location, dataset.location, asked, space.device, space.manifest)
    with space.stage("fit"):
        space.runner.run({"fit": Step(task)}, "fit")


def _fit_partitioned(
    space: Workspace, request: Request, dataset: Dataset, settings: AskedSettings
) -> None:
    n_rows, columns = dataset.n_train or dataset.n_rows, memory.columns_of(dataset.form)
    shape = memory.Shape.before_fit(n_rows, columns, settings)
    space.check_cluster([dataset.location], 0, memory.partitioned_fit_bytes(shape, settings))
    space.begin(request)
    _partitioned(space).fit(dataset, n_rows, AskedPoints.of(request, [0], [settings]))


def _partitioned(space: Workspace) -> PartitionedFit:
    shuffle = Shuffle(space.store.location, space.manifest.identity)
    return PartitionedFit(shuffle, space.manifest, space.runner, space.on_progress)


def add(
    model: Location,
    data: Data,
    *,
    out: Location,
    drop_texts: bool = False,
    on_progress: Progress | None = None,
    **options: Any,
) -> ModelInfo:
    """Write a new model at `out`, with the rows of `data` added, and return its `info`.

    A model that was fitted on few rows is fitted again; a larger one keeps its preprocessing, and
    is calibrated again. With `drop_texts`, the new model holds no training text, old or new.
    `options` say how to read and where to run.
    """
    data, options = with_locations(data, options)
    read, cluster = reading_and_cluster(options, ReadOptions, ClusterOptions)
    old = ModelStore.open(absolute(model))
    if lies_in(absolute(out), old.location):
        raise InputError("add leaves the old model untouched: give an --out outside it")
    request = Request(task="add", model=old.digest, drop_texts=bool(drop_texts))

    def least_bytes(n_added: int, _columns: int) -> tuple[int, str]:
        n_held = 0 if old.partition else old.n_rows + (old.n_rows + n_added)
        return memory.bare_rows_bytes(n_held, old.width), ""

    with (
        workspace(out, ModelManifest, cluster, on_progress) as space,
        _training_data(space, request, data, read, least_bytes, old.form) as dataset,
    ):
        if not space.store.complete:
            column_order(dataset.form, old.form, data)
            space.manifest.sources = old.sources + _sources(data, read)
            _add_rows(space, request, old, dataset)
        remove_shuffle(space.store.location)
    return model_info(absolute(out))


def _add_rows(space: Workspace, request: Request, old: ModelStore, dataset: Dataset) -> None:
    n_added, inputs = dataset.n_train or dataset.n_rows, [old.location, dataset.location]
    if old.partition:
        shape = memory.Shape(old.n_rows + n_added, 0, old.width)  # No moments are taken.
        space.check_cluster(inputs, 0, memory.partitioned_fit_bytes(shape, old.points[0].settings))
        space.begin(request)
        _partitioned(space).add(old, dataset, n_added)
        return
    space.check_cluster(inputs, memory.changed_model_bytes(old, n_added), 0)
    space.begin(request)
    locations = space.store.location, old.location, old.digest, dataset.location
    with space.stage("fit"):
        space.runner.run({"add": Step(partial(add_rows, *locations, space.manifest))}, "add")


def _sources(data: str, read: ReadOptions) -> list[str]:
    return [absolute(data), *(file.location for file in second_files.find(read).values())]


@contextmanager
def _training_data(
    space: Workspace,
    request: Request,
    data: str,
    read: ReadOptions,
    least_bytes: LeastBytes,
    like: Form | None = None,
) -> Iterator[Dataset]:
    """The data, named in `request`. A file is kept within the model only until that is made."""
    space.require_same(request)
    copy = f"{space.store.location}/data"
    # A command that was killed at its very end has left the copy, which holds the texts.
    may_be_copied = request.drop_texts or not space.store.complete
    is_copied = may_be_copied and not lies_in(absolute(data), copy)
    with private_folder() as scratch:
        if space.store.complete:  # The data is read only to see that it is the same.
            space.store.require_whole()
            on_progress = partial(report_reading, space.on_progress)
            intake = Intake(on_progress=on_progress, is_for_training=True)
            dataset = ingest(data, scratch, read, labelled=True, like=like, intake=intake)
        else:
            dataset = read_input(
                space, data, "data", read, labelled=True, like=like, least_bytes=least_bytes
            )
        request.train = dataset.identity()
        space.require_same(request)
        yield dataset
    if is_copied and read_manifest(copy):
        discard(copy)
