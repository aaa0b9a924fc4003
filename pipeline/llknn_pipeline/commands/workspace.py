"""What a command holds while it works: a locked store, and a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Generic, TypeVar

from llknn.errors import InputError
from llknn_cluster import ClusterError, ClusterOptions, Runner, package_versions, private_folder
from llknn_pipeline.arguments import Location, Progress, no_progress
from llknn_pipeline.commands.lazy_cluster import lazy_cluster, worker_fault
from llknn_pipeline.errors import StorageError
from llknn_pipeline.stages.memory import PROCESS_BYTES
from llknn_pipeline.storage import files, remote
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.claim import claim, discard
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import JobManifest, RunManifest
from llknn_pipeline.stores.request import Request, differences
from llknn_pipeline.stores.store import Store

Kind = TypeVar("Kind", bound=JobManifest)
_SHOWN_DIFFERENCES = 5


class Workspace(Generic[Kind]):
    def __init__(
        self, store: Store[Kind], runner: Runner, device: str, on_progress: Progress
    ) -> None:
        self.store, self.manifest, self.runner, self.device = store, store.manifest, runner, device
        # A run may go on on another device, but keeps the blocks that it began with.
        self.first_device = store.manifest.device or device
        self.imported: list[str] = []  # The dataset stores that this command wrote within its own.
        self._on_progress = on_progress

    def on_progress(self, stage: str, done: int, total: int) -> None:
        # While remote workers do the writing, this is where a driver notices a lost lease.
        files.require_lock(f"{self.store.location}/")
        self._on_progress(stage, done, total)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Report a stage that has only one part."""
        self.on_progress(name, 0, 1)
        yield
        self.on_progress(name, 1, 1)

    def refer_to(self, location: str) -> str:
        """A name within this store, so that it can be moved, or else the location itself."""
        return location.removeprefix(f"{self.store.location}/")

    def require_same(self, request: Request) -> None:
        """Refuse to go on in a store that was begun with another request."""
        stored, stored_format = self.manifest.request, self.manifest.format
        if stored and (found := differences(stored, request, stored_format)):
            raise InputError(
                f"{self.store.location} was made with other inputs or settings "
                f"({'; '.join(found[:_SHOWN_DIFFERENCES])}); give another --out, or remove it"
            )

    def begin(self, request: Request) -> None:
        """Save the manifest, with the request and the package versions that answer it."""
        manifest, versions = self.manifest, package_versions()
        begun_by = (manifest.versions or versions)["llknn"]
        if begun_by != versions["llknn"]:
            raise InputError(
                f"{self.store.location} was begun by llknn {begun_by}; finish it with that "
                "release, or give another --out"
            )
        manifest.request, manifest.identity = request, fingerprint(request)
        manifest.versions, manifest.device = versions, self.first_device
        manifest.complete, manifest.failure = False, None
        self.store.save_manifest()

    def check_cluster(
        self, inputs: list[str], shared_bytes: int, task_bytes: int, advice: str = ""
    ) -> None:
        """`advice` is added to a refusal for lack of memory."""
        try:
            self.runner.check(
                probe=partial(worker_fault, self.device, self.store.location, *inputs),
                shared_bytes=PROCESS_BYTES + shared_bytes,
                task_bytes=task_bytes,
            )
        except ClusterError as error:
            if advice and " memory " in str(error):
                raise ClusterError(f"{error}{advice}") from None
            raise


@contextmanager
def workspace(
    out: Location | None,
    kind: type[Kind],
    cluster: ClusterOptions,
    on_progress: Progress | None,
    device: str = "cpu",
) -> Iterator[Workspace[Kind]]:
    """Claim `out`, or without it a temporary store. Bad input leaves `out` as it was."""
    with ExitStack() as stack:
        if out is None:
            if isinstance(cluster.cluster, str) and cluster.cluster not in ("threads", "local"):
                raise InputError("a remote cluster needs --out, on storage that its workers share")
            out = f"{stack.enter_context(private_folder())}/{kind.kind}"
        store = stack.enter_context(claim(absolute(out), kind))
        runner = stack.enter_context(lazy_cluster(cluster, device))
        space = Workspace(store, runner, device, on_progress or no_progress)
        was_begun = store.manifest.request is not None
        try:
            yield space
        except InputError:
            has_just_begun = not was_begun and store.manifest.request is not None
            if not has_just_begun:  # Else the request rests on the copies.
                for location in space.imported:
                    discard(location)
            raise
        except (OSError, RuntimeError, MemoryError) as error:
            _record_failure(store, error)
            raise


def _record_failure(store: Store, error: Exception) -> None:
    """For `status`, if the storage still answers."""
    manifest = store.manifest
    if isinstance(manifest, RunManifest) and (not manifest.complete or manifest.export_pending):
        manifest.failure = str(error)
        with suppress(OSError, StorageError), remote.hurried():
            store.save_manifest()
