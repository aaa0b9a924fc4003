"""Checking where an export or a report will go, before any work."""

import os
from collections.abc import Iterable

from llknn.errors import InputError
from llknn_pipeline.arguments import Location
from llknn_pipeline.readers.images.image_folder import holds_images
from llknn_pipeline.readers.source import Source
from llknn_pipeline.storage import files
from llknn_pipeline.storage.export_parts import SUCCESS, is_export_part
from llknn_pipeline.storage.location import absolute, is_remote, lies_in
from llknn_pipeline.stores.store import read_manifest

_EXPORT_ENDINGS = (".csv", ".parquet", ".jsonl")


def checked_export(
    target: Location | None,
    inputs: Iterable[object],
    out: Location | None = None,
    *,
    may_be_folder: bool = True,
) -> str | None:
    """The absolute location of a file, or of a folder of parts with a slash at its end."""
    if target is None:
        return None
    location = absolute(target)
    is_named_as_file = location.lower().endswith(_EXPORT_ENDINGS)
    is_folder = os.fspath(target).endswith("/") or (
        not is_named_as_file and os.path.isdir(location)
    )
    if not (is_folder and may_be_folder):
        if may_be_folder and not is_named_as_file:
            raise InputError(
                f"{location} must end in {' or '.join(_EXPORT_ENDINGS)}, or in / for a folder "
                "of Parquet parts"
            )
        return checked_file(target, _EXPORT_ENDINGS, inputs)
    if out is not None and lies_in(absolute(out), location):
        raise InputError(
            f"the folder {location} is for the export's parts alone; give an --out outside it"
        )
    inputs = list(inputs)
    checked_file(f"{location}/{SUCCESS}", ("",), inputs)
    for source in _sources(inputs):
        if lies_in(source.location, location):
            raise InputError(f"{source} is an input; writing to {location} would destroy it")
    if others := [name for name in files.names_in(location) if not is_export_part(name)]:
        raise InputError(
            f"{location} holds other files, such as {others[0]}; give a new or empty folder"
        )
    return f"{location}/"


def is_taken(export: str) -> bool:
    """Whether writing this export would replace another."""
    return bool(
        files.names_in(export.rstrip("/")) if export.endswith("/") else files.kind_of(export)
    )


def _sources(inputs: Iterable[object]) -> list[Source]:
    return [each if isinstance(each, Source) else Source.at(str(each)) for each in inputs if each]


def checked_file(target: Location, endings: tuple[str, ...], inputs: Iterable[object]) -> str:
    """The absolute location of a file to write, refused now if writing would fail or do harm."""
    location = absolute(target)
    if not location.lower().endswith(endings):
        raise InputError(f"{location} must end in {' or '.join(endings)}")
    for source in _sources(inputs):
        _require_apart(location, source)
    if not is_remote(location):
        folder = os.path.dirname(location)
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        if os.path.isdir(location) or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
            raise InputError(f"cannot write a file at {location}")
    return location


def _require_apart(location: str, source: Source) -> None:
    is_within = lies_in(location, source.location)
    if is_within and lies_in(source.location, location):
        raise InputError(f"{location} is an input; writing there would destroy it")
    could_be_linked = os.path.isfile(location) and os.path.exists(source.location)
    if not (is_within or could_be_linked):
        return
    # Among images, or in one of our stores, a table is never read.
    if source.is_folder() and (read_manifest(source.location) or holds_images(source)):
        return
    if is_within:
        raise InputError(
            f"{location} lies in the input {source}, whose files it would replace or join; give "
            "a place outside it"
        )
    paths = (os.path.join(source.location, path).rstrip("/") for path in source.listing)
    if any(os.path.exists(path) and os.path.samefile(path, location) for path in paths):
        raise InputError(f"{location} is an input; writing there would destroy it")
