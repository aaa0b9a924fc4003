"""npy and npz files."""

import zipfile
from contextlib import ExitStack
from typing import IO

from numpy.lib import format as npy

from llknn.errors import InputError
from llknn_pipeline.readers.raw_array import RawArray
from llknn_pipeline.readers.source import Source


def npy_variables(source: Source, opened: ExitStack) -> dict[str, RawArray]:
    stream = opened.enter_context(source.open())
    return {source.plain_name.stem: _array(stream, source, bool(source.compression))}


def npz_variables(source: Source, opened: ExitStack) -> dict[str, RawArray]:
    archive = opened.enter_context(zipfile.ZipFile(opened.enter_context(source.open())))
    members = {name[:-4]: name for name in archive.namelist() if name.endswith(".npy")}
    if not members:
        raise InputError(f"{source} is an archive with no arrays; unpack it, and give its content")
    return {
        name: _array(opened.enter_context(archive.open(member)), f"{source}, {name!r}", True)
        for name, member in members.items()
    }


def _array(stream: IO[bytes], source: object, is_compressed: bool) -> RawArray:
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    return RawArray(stream, stream.tell(), shape, dtype, source, is_fortran, is_compressed)
