"""Telling a source's format from its content, and handing it to that format's reader.

Each reader is imported only when it is needed: together their libraries take seconds to load.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

from llknn.errors import InputError
from llknn_pipeline.readers import arrays, delimited, idx, names, numpy_files, text
from llknn_pipeline.readers.reading import Reading, Request
from llknn_pipeline.readers.source import Source
from llknn_pipeline.readers.splits import join_splits

_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"MATLAB": "MATLAB",
    b"\x89HDF": "HDF5",
    b"PAR1": "Parquet",
    b"PK\x03\x04": "npz",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"\x80": "pickle",
}
_SUFFIXES = {
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".ods"),
    "MATLAB": (".mat",),
    "HDF5": (".h5", ".hdf5"),
    "Parquet": (".parquet", ".pq"),
    "pickle": (".pkl", ".pickle", ".joblib", ".pt", ".pth"),
    "archive": (".tar", ".tgz", ".7z", ".rar"),
}
ARRAY_FORMATS = ("npy", "npz", "IDX", "MATLAB", "HDF5", "Zarr")
_ZARR_METADATA = {"zarr.json", ".zgroup", ".zarray"}
_LIBSVM_START = re.compile(r"\s*([^\s:]+\s+)?(qid:\d+\s+)?\d+:[^\s:,;]+(\s+\d+:|\s*$|\s*#)")


def format_of(source: Source) -> str:
    if source.is_folder():
        return "Zarr" if source.listing.keys() & _ZARR_METADATA else "folder"
    by_suffix = (kind for kind, suffixes in _SUFFIXES.items() if source.suffix in suffixes)
    head = source.head(8)
    by_content = (kind for start, kind in _SIGNATURES.items() if head.startswith(start))
    return next(chain(by_suffix, by_content), "IDX" if idx.is_idx(head) else "text")


def read(source: Source, request: Request, opened: ExitStack) -> Reading:
    """The blocks are read lazily, from files that `opened` closes."""
    kind = format_of(source)
    if kind == "pickle":
        raise InputError(f"{source} is a pickle, which is never loaded; save it with numpy.savez")
    if kind == "archive":
        raise InputError(f"{source} is an archive; unpack it, and give its content")
    if kind == "folder":
        return _read_folder(source, request, opened)
    if kind == "text":
        return _read_text(source, request)
    if kind == "workbook":
        from llknn_pipeline.readers import spreadsheet

        return spreadsheet.read(source, request)
    if kind == "Parquet":
        return _read_parquet({"": source}, request, source)
    request.notes.append(kind)
    found = dict(variables(source, kind, request, opened))
    if kind == "IDX" and not request.options.labels and (labels := idx.labels_beside(source)):
        found |= idx.variables(labels, opened)
    return arrays.read(found, request, source, rows_first=kind != "MATLAB")


def variables(source: Source, kind: str, request: Request, opened: ExitStack) -> arrays.Variables:
    if kind == "MATLAB":
        from llknn_pipeline.readers import matlab

        return matlab.variables(source)
    if kind == "HDF5":
        from llknn_pipeline.readers import hdf5

        return hdf5.variables(source, opened)
    if kind == "Zarr":
        from llknn_pipeline.readers import foreign_zarr

        return foreign_zarr.variables(source, fill_absent=request.options.fill_absent_chunks)
    readers = {"npy": numpy_files.npy_variables, "npz": numpy_files.npz_variables}
    return readers.get(kind, idx.variables)(source, opened)


def _read_text(source: Source, request: Request) -> Reading:
    pieces = text.pieces(source, request.options.encoding, request.notes)
    line, first = next(pieces, (1, ""))
    again: Iterator[tuple[int, str]] = chain([(line, first)], pieces)
    # A libsvm row of zeros is its label alone, which says nothing about the format.
    lines = [line for line in first.split("\n")[:200] if len(line.partition("#")[0].split()) > 1]
    if 2 * sum(bool(_LIBSVM_START.match(line)) for line in lines) > len(lines):
        from llknn_pipeline.readers import libsvm

        return libsvm.read(source, request, again)
    return delimited.read(source, request, again)


def _read_parquet(parts: dict[str, Source], request: Request, source: Source) -> Reading:
    from llknn_pipeline.readers import parquet

    return parquet.read(parts, request, source)


def _read_folder(source: Source, request: Request, opened: ExitStack) -> Reading:
    """Parquet parts, or one array a file, or a training file and a test file."""
    files = {
        path: source / path
        for path in sorted(source.listing, key=names.natural_order)
        if not names.is_hidden(path) and not path.rpartition("/")[2].startswith("_")
        if not names.is_excluded(path, request.options.exclude)
    }
    parts = {path: file for path, file in files.items() if file.suffix in _SUFFIXES["Parquet"]}
    loose = {
        path: file
        for path, file in files.items()
        if file.suffix == ".npy" or re.search(r"[-.]idx\d?\b", path)
    }
    chosen = parts or loose or files
    splits = {
        split: {path: file for path, file in chosen.items() if names.split_of(path) == split}
        for split in ("train", "test")
    }
    has_splits = all(splits.values())
    if has_splits and not loose:
        chosen = splits["train"] | splits["test"]
    if others := [path for path in files if path not in chosen]:
        request.notes.append(f"files left out: {names.listed(others)}")
    if parts and has_splits:
        return join_splits(
            splits, lambda part, asked: _read_parquet(part, asked, source), request, source
        )
    if parts:
        return _read_parquet(parts, request, source)
    if loose:
        found: dict[str, arrays.Array] = {}
        for path, file in loose.items():
            for name, array in variables(file, format_of(file), request, opened).items():
                if (name := path.removesuffix(file.name) + name) in found:
                    request.notes.append(f"file left out (a second {name}): {path!r}")
                found.setdefault(name, array)
        return arrays.read(found, request, source, rows_first=True)
    if has_splits and len(chosen) == 2:
        pair = {split: next(iter(part.values())) for split, part in splits.items()}
        return join_splits(pair, lambda file, asked: read(file, asked, opened), request, source)
    raise InputError(
        f"{source} holds no images, Parquet parts, arrays or pair of train and test files"
        + f"; give one of its files: {names.listed(list(files))}" * bool(files)
    )
