"""Zarr v2 and v3 arrays and groups that other programs wrote."""

import json
import math
from base64 import b64decode
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import zarr

from llknn.errors import InputError
from llknn_pipeline.readers.arrays.packing import Unpacked
from llknn_pipeline.readers.arrays.zarr_store import SourceStore
from llknn_pipeline.readers.names import listed
from llknn_pipeline.readers.source import Source


def open_group(source: Source) -> zarr.Group:
    return zarr.open_group(SourceStore(source), mode="r", use_consolidated=False)


def is_anndata(source: Source) -> bool:
    return not _is_array(source) and open_group(source).attrs.get("encoding-type") == "anndata"


def variables(source: Source, *, fill_absent: bool) -> dict[str, Unpacked]:
    if _is_array(source):
        nodes = {"": zarr.open_array(SourceStore(source), mode="r")}
    else:
        members = sorted(open_group(source).members(max_depth=None))
        nodes = {name: node for name, node in members if isinstance(node, zarr.Array)}
    return {
        name or source.plain_name.stem: Unpacked(
            node, _attributes(node), partial(require_whole, node, source, name, fill_absent)
        )
        for name, node in nodes.items()
    }


def _attributes(array: zarr.Array) -> dict[str, Any]:
    """With xarray's `_FillValue` as a number, wherever and however it was stored."""
    attributes: dict[str, Any] = array.attrs.asdict()
    if array.metadata.zarr_format == 2:
        follows_netcdf = attributes.keys() & {"_ARRAY_DIMENSIONS", "scale_factor", "add_offset"}
        if follows_netcdf and array.metadata.fill_value is not None:
            attributes.setdefault("_FillValue", array.metadata.fill_value)
    if isinstance(coded := attributes.get("_FillValue"), str) and array.dtype.kind == "f":
        is_spelled = coded in ("NaN", "Infinity", "-Infinity")
        attributes["_FillValue"] = float(coded) if is_spelled else np.frombuffer(b64decode(coded))
    return attributes


def require_whole(array: zarr.Array, source: Source, name: str, fill_absent: bool) -> None:
    """Zarr reads a lost chunk as the fill value."""
    shown = source / name if name else source
    if "pickle" in repr((array.filters, array.compressors)).lower():
        raise InputError(f"{shown} is stored as pickles, which are never loaded")
    if fill_absent:
        return
    sizes = zip(array.shape, array.shards or array.chunks, strict=True)
    grid = product(*(range(math.ceil(size / chunk)) for size, chunk in sizes))
    keys = map(array.metadata.encode_chunk_key, grid)
    if absent := [key for key in keys if f"{name}/{key}".lstrip("/") not in source.listing]:
        raise InputError(
            f"{shown} lacks the chunks {listed(absent)}; if they were omitted for "
            f"holding only {array.fill_value}, and not lost, give --fill-absent-chunks"
        )


def _is_array(source: Source) -> bool:
    if ".zarray" in source.listing or "zarr.json" not in source.listing:
        return ".zarray" in source.listing
    with (source / "zarr.json").open() as stream:
        return json.load(stream).get("node_type") == "array"
