"""Telling a file's format, from its name and its first bytes."""

import re

from llknn.errors import InputError
from llknn_pipeline.readers.arrays import idx
from llknn_pipeline.readers.source import Source

ARROW_FORMATS = ("Parquet", "Arrow", "JSON Lines", "ARFF")
ARRAY_FORMATS = ("npy", "npz", "IDX", "MATLAB", "HDF5", "Zarr", "safetensors", "Matrix Market")

_BY_SUFFIX = {
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".ods"),
    "MATLAB": (".mat",),
    "HDF5": (".h5", ".hdf5"),
    "Matrix Market": (".mtx",),
    "Parquet": (".parquet", ".pq"),
    "Arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "JSON Lines": (".jsonl", ".ndjson"),
    "ARFF": (".arff",),
    "safetensors": (".safetensors",),
    "npy": (".npy",),
    "pickle": (".pkl", ".pickle", ".joblib", ".pt", ".pth"),
    "archive": (".tar", ".tgz", ".7z", ".rar"),
    "an R data file": (".rds", ".rda", ".rdata"),
    "a Stata file": (".dta",),
    "a SAS file": (".sas7bdat", ".xpt"),
    "a TFRecord file": (".tfrecord", ".tfrecords"),
    "a file of fvecs or its kin": (".fvecs", ".ivecs", ".bvecs"),
    "a FAISS index": (".faiss",),
}
_BY_CONTENT = {
    b"\x93NUMPY": "npy",
    b"MATLAB": "MATLAB",
    b"\x89HDF": "HDF5",
    b"PAR1": "Parquet",
    b"ARROW1": "Arrow",
    b"FEA1": "Arrow",
    b"\xff\xff\xff\xff": "Arrow",
    b"PK\x03\x04": "npz",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"\x80": "pickle",
    b"ORC\x00": "an ORC file",
    b"ORC\n": "an ORC file",
    b"Obj\x01": "an Avro file",
    b"SQLite format 3": "an SQLite database",
    b"CDF\x01": "a netCDF-3 file",
    b"CDF\x02": "a netCDF-3 file",
    b"$FL2": "an SPSS file",
    b"%%MatrixMarket": "Matrix Market",
    b"%PDF": "a PDF document",
    b"\x28\xb5\x2f\xfd": "a Zstandard-compressed file",
    b"\x1f\x8b": "a gzip file whose name does not end in .gz",
}
_READ = (*ARROW_FORMATS, *ARRAY_FORMATS, "workbook", "text", "libsvm")
_N_PROBED_BYTES = 1 << 20
_LIBSVM_START = re.compile(r"\s*([^\s:]+\s+)?(qid:\d+\s+)?\d+:[^\s:,;]+(\s+\d+:|\s*$|\s*#)")


def format_by_suffix(source: Source) -> str | None:
    return next((kind for kind, ends in _BY_SUFFIX.items() if source.suffix in ends), None)


def format_of_file(source: Source) -> str:
    """A format that we read. Any other is refused by its name."""
    kind = format_by_suffix(source) or _format_by_content(source)
    if kind in ("JSON Lines", "ARFF") and not (head := source.head(64).lstrip()):
        raise InputError(f"{source} has no rows")
    if kind == "JSON Lines" and head.startswith(b"["):
        kind = "a JSON document"
    if kind == "pickle":
        raise InputError(f"{source} is a pickle, which is never loaded; save it with numpy.savez")
    if kind == "archive":
        raise InputError(f"{source} is an archive; unpack it, and give its content")
    if kind not in _READ:
        raise not_read(source, kind)
    return kind


def not_read(source: Source, what: str) -> InputError:
    return InputError(
        f"{source} is {what}, which llknn does not read; save the data as Parquet, CSV, "
        "JSON Lines or npz"
    )


def _format_by_content(source: Source) -> str:
    head = source.head(_N_PROBED_BYTES)
    if kind := next((kind for start, kind in _BY_CONTENT.items() if head.startswith(start)), None):
        return kind
    if idx.is_idx(head):
        return "IDX"
    # Only ASCII marks are looked for, which every encoding but UTF-16 spells alike.
    is_utf_16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if is_utf_16 else "utf-8-sig", "replace").lstrip()
    if "\0\0" in text:
        return "a binary file of no known format"
    lines = [line.strip() for line in text.split("\n", 2000)[:2000] if line.strip()]
    if re.match(r'\{\s*"', text) and len(lines) > 1 and lines[0].endswith("}"):
        return "JSON Lines"
    if re.match(r'\{\s*"|\[\s*[{\[]', text) or (source.suffix == ".json" and lines):
        return "a JSON document"
    if re.match(r"<(\?xml|!doctype|html)", text, re.IGNORECASE):
        return "an XML or HTML document"
    if next((line for line in lines if line[0] != "%"), "").lower().startswith("@relation"):
        return "ARFF"
    # A libsvm row of zeros is its label alone, which says nothing about the format.
    starts = [line[:200] for line in lines[:200] if len(line.partition("#")[0].split(None, 1)) > 1]
    is_libsvm = 2 * sum(bool(_LIBSVM_START.match(start)) for start in starts) > len(starts)
    return "libsvm" if is_libsvm else "text"
