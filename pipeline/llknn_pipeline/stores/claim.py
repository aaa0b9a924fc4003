"""Taking a destination for a store, without ever touching files that are not ours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from llknn.errors import InputError
from llknn_pipeline.stores.chunks import METADATA
from llknn_pipeline.stores.location import absolute, filesystem, is_remote
from llknn_pipeline.stores.lock import LOCK, locked
from llknn_pipeline.stores.store import MARKERS, Store, read_manifest, write_group


@contextmanager
def claim(location: str, kind: str) -> Iterator[Store]:
    """Lock the store of this kind at `location`, creating it, unfinished, where there is none.

    If the body meets bad input, a store that was created here is removed again, unless it is a
    run that has finished some work.
    """
    location = absolute(location)
    if read_manifest(location) is None:
        _require_vacant(location)
    else:
        Store.open(location, kind, complete=False)
    new_folders = _missing_folders(location)
    is_new = False
    try:
        with locked(location):
            is_new = read_manifest(location) is None
            if is_new:
                Store.new(location, kind).update()
                write_group(f"{location}/{MARKERS}")
            yield Store.open(location, kind, complete=False)
    except InputError:
        if is_new and not (kind == "run" and Store.new(location, kind).sealed_blocks()):
            _remove_entries(location, keep=())
            for folder in new_folders:
                with suppress(OSError):
                    os.rmdir(folder)
        raise


def clear(store: Store) -> Store:
    """Empty a claimed, unfinished store, to begin it again."""
    fresh = Store.new(store.location, store.manifest["kind"])
    fresh.update()
    _remove_entries(store.location, keep=(METADATA, MARKERS))
    _remove_entries(f"{store.location}/{MARKERS}", keep=(METADATA, LOCK.rpartition("/")[2]))
    return fresh


def _require_vacant(location: str) -> None:
    files, path = filesystem(location)
    if files.isfile(path):
        raise InputError(f"{location} is a file; give a new or empty folder for the store")
    for folder, subfolders, names in files.walk(path):
        inner = folder.removeprefix(path).strip("/")
        for name in [*subfolders, *names]:
            entry = f"{inner}/{name}".strip("/")
            # A writer that was killed before its first manifest leaves only these.
            is_ours = entry in (MARKERS, LOCK, "") or (
                entry.startswith("zarr.") and entry.endswith(".partial")
            )
            if not is_ours:
                raise InputError(
                    f"{location} holds other files, such as {entry}; give a new or empty folder"
                )


def _missing_folders(location: str) -> list[str]:
    """The folders that creating `location` will make, innermost first."""
    missing = []
    while not is_remote(location) and not os.path.lexists(location):
        missing.append(location)
        location = os.path.dirname(location)
    return missing


def _remove_entries(location: str, keep: tuple[str, ...]) -> None:
    files, path = filesystem(location)
    if not files.exists(path):
        return
    # The manifest goes last, so that an interrupted removal still leaves a store of ours.
    for entry in sorted(files.ls(path, detail=False), key=lambda name: name.endswith(METADATA)):
        if entry.rstrip("/").rpartition("/")[2] not in keep:
            files.rm(entry, recursive=True)
