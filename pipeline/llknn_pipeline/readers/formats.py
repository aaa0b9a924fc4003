"""Handing a source to the reader of its format.

Each reader is imported only when it is needed: together their libraries take seconds to load.
"""

from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice

from llknn.errors import InputError
from llknn_pipeline.readers import folders, names, signatures, text
from llknn_pipeline.readers.arrays import idx, numpy_files, variables
from llknn_pipeline.readers.arrays.array import Array, Variables
from llknn_pipeline.readers.folders import Files
from llknn_pipeline.readers.images.image_folder import holds_images
from llknn_pipeline.readers.in_memory import HeldSource, held_array
from llknn_pipeline.readers.joining import join_parts, join_splits
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.readers.reading import NONE, Reading, ReadRequest
from llknn_pipeline.readers.signatures import ARRAY_FORMATS, ARROW_FORMATS
from llknn_pipeline.readers.source import Source
from llknn_pipeline.readers.tables import delimited, delimited_texts

_ZARR_METADATA = {"zarr.json", ".zgroup", ".zarray"}
_MOST_PROBED_PARTS = 20
_EITHER_WAY = ("MATLAB", "Matrix Market")  # Their samples are as often columns as rows.
_TABLES = ("text", "workbook", "DataFrame", *ARROW_FORMATS)
_WITH_COLUMNS = (*_TABLES, *ARRAY_FORMATS)
# The options that only some formats have a use for.
_FORMATS_OF_OPTION = {
    "features": (*_WITH_COLUMNS, "AnnData"),
    "exclude": (*_WITH_COLUMNS, "images", "folder"),
    "categories": _TABLES,
    "keep_columns": (*_TABLES, "AnnData"),
    "header": ("text", "workbook"),
    "decimal": ("text", "workbook"),
    "delimiter": ("text",),
    "encoding": ("text", "libsvm", "ARFF"),
    "sheet": ("workbook",),
    "samples_in": (*ARRAY_FORMATS, "array"),
    "first_index": ("libsvm",),
    "fill_absent_chunks": ("Zarr", "HDF5", "AnnData"),
    "fill_absent_columns": _TABLES,
    "image_size": ("images",),
    "extract": ("images",),
    "embed": ("images", *_TABLES),
}
_DESCRIPTIONS = {
    "text": "a text table",
    "workbook": "a workbook",
    "images": "images",
    "array": "an array",
    "DataFrame": "a DataFrame",
}


def format_of(source: Source) -> str:
    if isinstance(source, HeldSource):
        return source.format
    if source.is_folder():
        kind = "Zarr" if source.listing.keys() & _ZARR_METADATA else "folder"
    else:
        kind = signatures.format_of_file(source)
    return "AnnData" if _is_anndata(source, kind) else kind


def _is_anndata(source: Source, kind: str) -> bool:
    if kind == "HDF5":
        from llknn_pipeline.readers.arrays import hdf5

        return hdf5.is_anndata(source)
    if kind == "Zarr":
        from llknn_pipeline.readers.arrays import foreign_zarr

        return foreign_zarr.is_anndata(source)
    return False


def formats_in(source: Source, options: ReadOptions) -> list[str]:
    """The source's format, or those of a folder's files and "folder"."""
    if holds_images(source):
        return ["images"]
    if (kind := format_of(source.unzipped())) != "folder":
        return [kind]
    folder = folders.survey(source, options.exclude)
    if folder.kind is None:
        return [*(format_of(file.unzipped()) for file in folder.files.values()), "folder"]
    return ["npy" if folder.kind == "arrays" else folder.kind, "folder"]


def ignored_options(options: ReadOptions, kinds: list[str]) -> list[str]:
    """The options that were given, and for which none of these formats has a use."""
    return [
        name
        for name in options.given()
        if not set(kinds) & set(_FORMATS_OF_OPTION.get(name, kinds))
        if (name, options.samples_in) != ("samples_in", "rows")  # That is true of every table.
    ]


def describe(kind: str) -> str:
    return _DESCRIPTIONS.get(kind, f"in the {kind} format")


def read(source: Source, request: ReadRequest, opened: ExitStack) -> Reading:
    """The blocks are read lazily, from files that `opened` closes."""
    source = source.unzipped()
    kind = format_of(source)
    if kind == "folder":
        return _read_folder(source, request, opened)
    if kind in ("text", "DataFrame", *ARROW_FORMATS):
        return _read_table(kind, {"": source}, request, source, opened)
    if kind == "libsvm":
        from llknn_pipeline.readers.tables import libsvm

        pieces = text.pieces(source, request.options.encoding, request.notes)
        return libsvm.read(source, request, pieces)
    if kind == "workbook":
        from llknn_pipeline.readers.tables import spreadsheet

        return spreadsheet.read(source, request)
    request.notes.append(kind)
    if kind == "AnnData":
        from llknn_pipeline.readers.arrays import anndata_parts, cells

        return cells.read(anndata_parts.parts_of(source, request, opened), request, source)
    found = dict(variables_of(source, kind, request, opened))
    if kind == "IDX" and not request.options.labels and (labels := idx.labels_beside(source)):
        found |= idx.variables(labels, opened)
    return variables.read(found, request, source, rows_first=kind not in _EITHER_WAY)


def variables_of(source: Source, kind: str, request: ReadRequest, opened: ExitStack) -> Variables:
    fill_absent = request.options.fill_absent_chunks
    if isinstance(source, HeldSource):
        return {"X": held_array(source.values)}
    if kind == "Matrix Market":
        from llknn_pipeline.readers.arrays import sparse_array

        return sparse_array.matrix_market_variables(source)
    if kind == "MATLAB":
        from llknn_pipeline.readers.arrays import matlab

        return matlab.variables(source)
    if kind == "HDF5":
        from llknn_pipeline.readers.arrays import hdf5

        return hdf5.variables(source, opened, fill_absent=fill_absent)
    if kind == "Zarr":
        from llknn_pipeline.readers.arrays import foreign_zarr

        return foreign_zarr.variables(source, fill_absent=fill_absent)
    if kind == "safetensors":
        from llknn_pipeline.readers.arrays import safetensors_file

        return safetensors_file.variables(source, opened)
    readers = {"npy": numpy_files.npy_variables, "npz": numpy_files.npz_variables}
    return readers.get(kind, idx.variables)(source, opened)


def _read_table(
    kind: str, files: Files, request: ReadRequest, source: Source, opened: ExitStack
) -> Reading:
    """One table, from one file or from its parts."""
    if len(files) > 1 and request.options.ids is None and _index_restarts(kind, files, request):
        request = replace(request, options=replace(request.options, ids=NONE))
    if kind != "text":
        from llknn_pipeline.readers.tables import arrow_table

        return arrow_table.read(kind, files, request, source, opened)
    if partitioned := [path for path in files if "=" in path.rpartition("/")[0]]:
        columns = {name.partition("=")[0] for name in partitioned[0].split("/")[:-1] if "=" in name}
        if not all(names.matches(column, ["split", "subset", "set"]) for column in columns):
            raise signatures.not_read(source, "a text table with columns in its folders' names")
    if len(files) > 1:
        request.notes.append(f"{len(files)} parts: {names.listed(list(files))}")
    reader = delimited_texts if request.wants_texts else delimited
    return join_parts(list(files.values()), reader.read, request)


def _index_restarts(kind: str, files: Files, request: ReadRequest) -> bool:
    """Whether the ids would be an index that counts anew in each part, as Dask's often does."""
    seen: set[str] = set()
    for path, file in islice(files.items(), _MOST_PROBED_PARTS):
        first = None
        # A fault in this trial is for the real reading to report.
        with suppress(InputError), ExitStack() as opened:
            asked = replace(request, notes=[], may_be_empty=True)
            reading = _read_table(kind, {path: file}, asked, file, opened)
            first = next(reading.blocks, None)
        if first is None or not len(first.features):
            continue
        if (name := reading.form.id_column) is None or not names.suggests_row_numbers(name):
            return False
        if seen:
            return not seen.isdisjoint(first.text["ids"])
        seen = set(first.text["ids"])
    return False


def _read_folder(source: Source, request: ReadRequest, opened: ExitStack) -> Reading:
    folder = folders.survey(source, request.options.exclude)
    if folder.left_out:
        request.notes.append(f"files left out: {names.listed(folder.left_out)}")
    # A pattern that has left files out need not match a column too.
    used_patterns = [
        pattern
        for pattern in request.options.exclude
        if any(names.is_excluded(path, [pattern]) for path in source.listing)
    ]
    request = request.without_exclusions(used_patterns)
    if folder.kind == "arrays":
        found = _variables_of_files(folder.files, request, opened)
        return variables.read(found, request, source, rows_first=True)

    def read_part(files: Files, asked: ReadRequest) -> Reading:
        if folder.kind is None:
            return read(next(iter(files.values())), asked, opened)
        return _read_table(folder.kind, files, asked, source, opened)

    if "" in folder.parts:
        return read_part(folder.files, request)
    request.notes.append(f"test split: {names.listed(list(folder.parts['test']))}")
    return join_splits(folder.parts, read_part, request, source)


def _variables_of_files(files: Files, request: ReadRequest, opened: ExitStack) -> Variables:
    """Each file's array under its name, and numbered npy files as one array."""
    found: dict[str, Array] = {}
    for name, parts in numpy_files.numbered_parts(files, request.options).items():
        request.notes.append(f"{name}: {len(parts)} parts, {names.listed(list(parts))}")
        found[name] = numpy_files.Stacked(list(parts.values()))
        files = {path: file for path, file in files.items() if path not in parts}
    for path, file in files.items():
        for name, array in variables_of(file, format_of(file), request, opened).items():
            if (name := path.removesuffix(file.name) + name) in found:
                request.notes.append(f"file left out (a second {name}): {path!r}")
            found.setdefault(name, array)
    return found
