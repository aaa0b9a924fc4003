"""A codebook within a store: a group with one array for each of its parts."""

from dataclasses import replace
from typing import Any

from llknn_pipeline.features.codebooks import Codebook, CodebookRecipe
from llknn_pipeline.form import Form
from llknn_pipeline.stores.arrays import METADATA
from llknn_pipeline.stores.store import Store, write_group

CODEBOOK = "codebook"


def put_codebook(store: Store, codebook: Codebook, group: str = CODEBOOK) -> None:
    write_group(f"{store.location}/{group}")
    for name, values in codebook.arrays.items():
        axes = tuple(f"{name}_axis_{axis}" for axis in range(values.ndim))
        store.put(f"{group}/{name}", values, axes)


def read_codebook(store: Store, group: str = CODEBOOK) -> Codebook | None:
    before, after = f"{group}/", f"/{METADATA}"
    keys = (key for key in store.digests if key.startswith(before) and key.endswith(after))
    names = [key.removeprefix(before).removesuffix(after) for key in keys]
    return Codebook({name: store.read(before + name) for name in names}) if names else None


def read_form(store: Store, stored: dict[str, Any]) -> Form:
    """From its JSON, and the store's codebook if it has one."""
    form = Form.from_json(stored)
    if not isinstance(form.recipe, CodebookRecipe):
        return form  # Every task opens its stores, so it is spared the search through their files.
    return replace(form, codebook=read_codebook(store))
