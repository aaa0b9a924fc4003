"""HDF5 files, among them netCDF-4."""

import math
import os
from contextlib import ExitStack
from functools import partial

import h5py

from llknn.errors import InputError
from llknn_pipeline.readers.arrays.packing import Unpacked
from llknn_pipeline.readers.source import Source

_ONLY_A_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def open_file(source: Source, opened: ExitStack) -> h5py.File:
    given = source.location if source.is_plain_file else opened.enter_context(source.open())
    return opened.enter_context(h5py.File(given, "r"))


def is_anndata(source: Source) -> bool:
    with ExitStack() as opened:
        return str(open_file(source, opened).attrs.get("encoding-type")) == "anndata"


def variables(source: Source, opened: ExitStack, *, fill_absent: bool) -> dict[str, Unpacked]:
    file = open_file(source, opened)
    names: list[str] = []
    file.visit(names.append)
    return {
        name: Unpacked(node, node.attrs, partial(require_whole, node, source, fill_absent))
        for name in names
        if isinstance(node := file[name], h5py.Dataset) and node.shape is not None
        if not str(node.attrs.get("NAME", "")).lstrip("b'").startswith(_ONLY_A_DIMENSION.decode())
    }


def require_whole(array: h5py.Dataset, source: Source, fill_absent: bool) -> None:
    """HDF5 reads whatever was never written, or cannot be found, as the fill value."""
    if array.is_virtual:
        _require_sources(array, source)
    if not fill_absent and array.size and _has_unwritten_parts(array):
        raise InputError(
            f"{source}: parts of {array.name!r} were never written; if they are meant to hold "
            f"{array.fillvalue}, give --fill-absent-chunks"
        )


def _has_unwritten_parts(array: h5py.Dataset) -> bool:
    if array.is_virtual:
        return (
            sum(each.vspace.get_select_npoints() for each in array.virtual_sources()) < array.size
        )
    if array.chunks is None:
        return not array.external and array.id.get_storage_size() == 0
    sizes = zip(array.shape, array.chunks, strict=True)
    return array.id.get_num_chunks() < math.prod(math.ceil(size / chunk) for size, chunk in sizes)


def _require_sources(array: h5py.Dataset, source: Source) -> None:
    for _, file_name, name, _ in array.virtual_sources():
        if file_name == ".":
            is_there = name in array.file
        else:
            # HDF5 looks beside the virtual file, and in the working folder.
            beside = (file_name, os.path.basename(file_name))
            paths = [*(os.path.join(source.parent.location, each) for each in beside), file_name]
            is_there = source.is_plain_file and any(_holds(path, name) for path in paths)
        if not is_there:
            raise InputError(
                f"{source}: {array.name!r} is virtual, and its part {name!r} in {file_name} "
                "cannot be found"
            )


def _holds(path: str, name: str) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return name in file
