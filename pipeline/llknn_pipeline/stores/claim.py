"""Taking a destination for a store, and giving it up, without touching files that are not ours."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from llknn.errors import InputError
from llknn_pipeline.errors import DamagedStoreError, StorageError
from llknn_pipeline.storage import files, lock
from llknn_pipeline.storage.location import absolute, is_remote
from llknn_pipeline.stores.arrays import METADATA
from llknn_pipeline.stores.manifests import RunManifest
from llknn_pipeline.stores.markers import sealed_blocks
from llknn_pipeline.stores.store import MARKERS, Kind, Store, open_store, read_manifest, write_group

# Nothing is ever removed but the files that Zarr keeps within these nodes.
_NODES = (
    *("features", "labels", "classes", "ids", "groups", "skipped", "file_digests"),
    *("data", "test", "test_classes", "splits", "results", "models", "baselines", "codes", MARKERS),
    *("shuffle", "parts", "kept", "texts", "cut_short", "codebook", "image_paths", "feature_rows"),
)
_PARTIAL = rf"[\w-]+\.[0-9a-f]{{32}}\{files.PARTIAL}"
_OWN_FILE = re.compile(
    rf"(({'|'.join(_NODES)})/([\w-]+/)*)?(zarr\.json|{_PARTIAL})"
    rf"|({'|'.join(_NODES)})/([\w-]+/)*c(/\d+)+"
    rf"|((data|test)/)?{MARKERS}/{lock.LOCK}"
)


@contextmanager
def claim(location: str, kind: type[Kind]) -> Iterator[Store[Kind]]:
    """Lock the store of this kind at `location`, creating it, unfinished, where there is none.

    If the body meets bad input, a store that was created here is removed again, unless it is a
    run that has finished some work.
    """
    location = absolute(location)
    if read_manifest(location) is None:
        _require_vacant(location)
    else:
        open_store(location, kind, complete=False)
    new_folders = [f"{location}/{MARKERS}", *_missing_folders(location)]
    is_within_locked_store = files.guard_of(location) is not None
    is_discarded = False
    try:
        with nullcontext() if is_within_locked_store else lock.locked(new_folders[0], location):
            if is_new := read_manifest(location) is None:
                if not is_within_locked_store:
                    _require_vacant(location, is_locked=True)
                Store(location, kind()).save_manifest()
                write_group(f"{location}/{MARKERS}")
            try:
                yield open_store(location, kind, complete=False)
            except InputError:
                if is_new and not (kind is RunManifest and sealed_blocks(location)):
                    discard(location, keep_folder=True)
                    is_discarded = True
                raise
    finally:
        if is_discarded:
            _remove_empty_folders(new_folders)


def clear(store: Store[Kind]) -> Store[Kind]:
    """Empty a claimed, unfinished store, to begin it again."""
    fresh = Store(store.location, type(store.manifest)())
    fresh.save_manifest()
    kept = (METADATA, f"{MARKERS}/{METADATA}", f"{MARKERS}/{lock.LOCK}")
    remove_own_files(store.location, lambda path: path not in kept)
    return fresh


def discard(location: str, *, keep_folder: bool = False) -> None:
    """Remove a store that this process has claimed, or that lies within one."""
    # The manifest goes last, so that an interrupted removal still leaves a store of ours.
    last = (METADATA, f"{MARKERS}/{lock.LOCK}")
    remove_own_files(location, lambda path: path not in last)
    for path in last:
        files.remove(f"{location}/{path}")
    _remove_empty_folders([f"{location}/{MARKERS}", *[location] * (not keep_folder)])


def discard_if_damaged(location: str) -> bool:
    """For a store that can be made again. Returns whether none is left to use or to resume."""
    try:
        manifest = read_manifest(location)
    except DamagedStoreError:
        manifest = None
    if is_lost := manifest is None or bool(Store(location, manifest).damaged()):
        discard(location)
    return is_lost


def remove_own_files(location: str, is_unwanted: Callable[[str], bool]) -> None:
    """Remove those files of a store's layout whose paths within it are unwanted."""
    found = filter(_OWN_FILE.fullmatch, files.paths_below(location))
    paths = list(filter(is_unwanted, found))
    for _ in files.map_requests(location, files.remove, (f"{location}/{path}" for path in paths)):
        pass
    for node in () if is_remote(location) else _NODES:
        _remove_empty_folders([entry[0] for entry in os.walk(f"{location}/{node}", topdown=False)])


def _remove_empty_folders(folders: list[str]) -> None:
    for folder in folders:
        if not is_remote(folder):
            with suppress(OSError):
                os.rmdir(folder)


def _require_vacant(location: str, *, is_locked: bool = False) -> None:
    if not is_locked and files.kind_of(location) == "file":
        raise InputError(f"{location} is a file; give a new or empty folder for the store")
    names = files.names_in(location)
    if is_locked and MARKERS not in names:  # A listing that misses our lock may miss anything.
        raise StorageError(f"storage failed at {location}: its listings leave out files")
    inner = files.names_in(f"{location}/{MARKERS}") if MARKERS in names else []
    # A writer that was killed before its first manifest leaves only its lock and partial files.
    others = [name for name in names if name != MARKERS]
    others += [f"{MARKERS}/{name}" for name in inner if not lock.is_lock_file(name)]
    others = [path for path in others if not re.fullmatch(f"({MARKERS}/)?{_PARTIAL}", path)]
    if others and read_manifest(location) is None:  # Else a rival has just begun a store here.
        raise InputError(
            f"{location} holds other files, such as {others[0]}; give a new or empty folder"
        )


def _missing_folders(location: str) -> list[str]:
    """The folders that creating `location` will make, innermost first."""
    missing = []
    while not is_remote(location) and not os.path.lexists(location):
        missing.append(location)
        location = os.path.dirname(location)
    return missing
