"""How the workers will hold a stored model: whole, or a few cells at a time."""

from llknn_cluster import Runner
from llknn_pipeline.commands.workspace import Workspace
from llknn_pipeline.stages import memory
from llknn_pipeline.stages.fit import is_fitted
from llknn_pipeline.stages.partitioned.fit import PartitionedFit
from llknn_pipeline.stages.partitioned.routing import route
from llknn_pipeline.stages.partitioned.source import RunSplit
from llknn_pipeline.stages.solve import Way
from llknn_pipeline.stages.tuning import AskedPoints
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import ModelManifest, Unit
from llknn_pipeline.stores.markers import find_marker
from llknn_pipeline.stores.model import ModelStore
from llknn_pipeline.stores.run import Run
from llknn_pipeline.stores.shuffle import Shuffle, remove_shuffle

# With fewer test rows than this for each training row, most cells are never needed.
_FEW_TEST_ROWS = 1 / 10_000


def need_of(
    stored: ModelStore, runner: Runner, n_test: int, block_rows: int, *, is_alone: bool = True
) -> memory.Need:
    """A model that is not alone in its run leaves room for the others."""
    shape, point = memory.Shape.of_model(stored), stored.points[0]
    if stored.partition is None:
        return memory.need_whole(shape, point, block_rows)
    may_be_whole = is_alone and n_test > _FEW_TEST_ROWS * stored.n_rows
    return memory.need_partitioned(
        shape, point, block_rows, runner.memory(), may_be_whole=may_be_whole
    )


def prepare_partitioned(space: Workspace, run: Run, unit: Unit) -> list[Way]:
    """Do what must come before a partitioned unit's blocks, and return the way of each."""
    location, is_alone = run.locate(unit.model), len(run.units) == 1 and not run.request.compare
    if run.request.task == "evaluate":
        _fit(space, run, unit)
    stored = ModelStore.open(location)
    need = need_of(stored, space.runner, unit.n_test, unit.block_rows, is_alone=is_alone)
    if need.cache is None or (is_alone and unit.n_blocks == 1) or _is_solved(run, unit, stored):
        return [need.cache] * unit.n_blocks
    return list(route(run, unit, stored, need.cache, space.runner, space.on_progress))


def _fit(space: Workspace, run: Run, unit: Unit) -> None:
    location, owner = run.locate(unit.model), (run.identity, unit.settings)
    if not is_fitted(run, unit):
        shuffle, split = (
            Shuffle(location, fingerprint(owner)),
            RunSplit(run.location, run.identity, unit.split),
        )
        fit = PartitionedFit(shuffle, ModelManifest(owner=owner), space.runner, space.on_progress)
        asked = AskedPoints.of(run.request, unit.points, unit.settings)
        fit.fit(run.open_features(unit, "train"), unit.n_train, asked, split)
    remove_shuffle(location)


def _is_solved(run: Run, unit: Unit, stored: ModelStore) -> bool:
    """Then only a damaged block is left to solve, which needs no other."""
    return all(
        find_marker(
            run.store.new_handle(),
            unit.marker(block),
            run.owner_of(unit, stored.digest, block),
            verify=False,
        )
        for block in range(unit.n_blocks)
    )
