"""npy and npz files."""

import re
import zipfile
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from llknn.errors import InputError
from llknn_pipeline.readers.arrays.array import Variables
from llknn_pipeline.readers.arrays.raw_array import RawArray
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.source import Source

_SPARSE_PLACES = {"indptr", "row", "coords", "offsets"}  # One for each of SciPy's layouts.


def npy_variables(source: Source, opened: ExitStack) -> dict[str, RawArray]:
    stream = opened.enter_context(source.open())
    is_compressed = bool(source.compression or source.member)
    return {source.plain_name.stem: _array(stream, source, is_compressed)}


def npz_variables(source: Source, opened: ExitStack) -> Variables:
    archive = opened.enter_context(zipfile.ZipFile(opened.enter_context(source.open())))
    members = {name[:-4]: name for name in archive.namelist() if name.endswith(".npy")}
    if not members:
        raise InputError(f"{source} is an archive with no arrays; unpack it, and give its content")
    if {"format", "shape", "data"} < members.keys() and members.keys() & _SPARSE_PLACES:
        from llknn_pipeline.readers.arrays import sparse_array

        return sparse_array.npz_variables(source)
    return {
        name: _array(opened.enter_context(archive.open(member)), f"{source}, {name!r}", True)
        for name, member in members.items()
    }


def numbered_parts(files: dict[str, Source], options: ReadOptions) -> dict[str, dict[str, Source]]:
    """The files such as `emb_0.npy` and `emb_1.npy`, under the name that they share."""
    stated = {options.features, options.labels, options.ids, options.groups}
    series: dict[str, dict[str, Source]] = {}
    for path, file in files.items():
        if found := re.fullmatch(r"(.*?)[-_. ]*(\d+|\d+-of-\d+)\.npy", path):
            series.setdefault(found[1] or "parts", {})[path] = file
    # A part that an option names is an array of its own, as `X1` may be beside `X2`.
    return {
        name: parts
        for name, parts in series.items()
        if len(parts) > 1 and not stated & {path.removesuffix(".npy") for path in parts}
    }


class Stacked:
    """npy files, one below the other. Each is open only while it is read: there may be many."""

    def __init__(self, files: list[Source]) -> None:
        self._files, arrays = files, []
        for file in files:
            with file.open() as stream:
                arrays.append(_array(stream, file, False))
            if not arrays[-1].shape or arrays[-1].shape[1:] != arrays[0].shape[1:]:
                raise InputError(
                    f"{file} has the shape {arrays[-1].shape}, which does not continue the "
                    f"{arrays[0].shape} of {files[0]}"
                )
        self._starts = np.cumsum([0, *(array.shape[0] for array in arrays)]).tolist()
        self.shape = (self._starts[-1], *arrays[0].shape[1:])
        self.dtype = np.result_type(*(array.dtype for array in arrays))

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple):
            raise InputError(f"{self._files[0]} and the parts after it must hold samples in rows")
        start, stop, _ = (slice(None) if key is Ellipsis else key).indices(self.shape[0])
        pieces = []
        for file, first, end in zip(self._files, self._starts, self._starts[1:], strict=False):
            if first < stop and start < end:
                with file.open() as stream:
                    pieces.append(_array(stream, file, False)[max(start - first, 0) : stop - first])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _array(stream: IO[bytes], source: object, is_compressed: bool) -> RawArray:
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    return RawArray(stream, stream.tell(), shape, dtype, source, is_fortran, is_compressed)
