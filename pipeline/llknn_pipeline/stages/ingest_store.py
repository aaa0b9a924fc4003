"""A dataset store as input. It was read when it was imported, so options cannot change it."""

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.phrases import option_name
from llknn_pipeline.readers.options import ReadOptions
from llknn_pipeline.stores.claim import claim, clear
from llknn_pipeline.stores.dataset import CUT_SHORT, Dataset, DatasetWriter
from llknn_pipeline.stores.manifests import DatasetManifest
from llknn_pipeline.stores.store import Store


def choices(options: ReadOptions) -> dict[str, str]:
    """The options that were given, except `split`, which can still be applied to a store."""
    return {name: str(value) for name, value in options.given().items() if name != "split"}


def ignored_by_store(location: str, options: ReadOptions) -> list[str]:
    """The options that differ from those that the store was imported with."""
    manifest = Dataset.open(location).store.manifest
    asked = choices(options)
    if manifest.format == 1:  # It recorded only these, and knew no `extract`.
        recorded = ("features", "labels", "ids", "groups", "exclude", "image_size", "embed")
        asked = {name: value for name, value in asked.items() if name in (*recorded, "extract")}
    # Its rows are all good, so none need be skipped.
    asked.pop("skip_bad_rows", None)
    return [name for name, value in asked.items() if manifest.choices.get(name) != value]


def from_store(location: str, out: str, options: ReadOptions) -> Dataset:
    """The store itself; or with the `split` option, a copy of that part at `out`."""
    dataset = Dataset.open(location)
    for name in ignored_by_store(location, options):
        raise InputError(
            f"{location} is a dataset store, which {option_name(name)} cannot change; leave "
            "the option out, or import the source again with it"
        )
    if not options.split:
        return dataset
    if not dataset.n_train:
        raise InputError(f"{location} does not hold two splits; leave out --split")
    origin = [dataset.digest, options.split]
    with claim(out, DatasetManifest) as store:
        if not store.complete:
            return _copy_split(dataset, options.split, clear(store), origin)
        if store.manifest.origin != origin:
            raise InputError(f"{out} holds other data than {location}; give another --out")
        return Dataset(store)


def _copy_split(
    dataset: Dataset, split: str, store: Store[DatasetManifest], origin: list[str]
) -> Dataset:
    writer = DatasetWriter(store)
    training, test = np.split(np.arange(dataset.n_rows), [dataset.n_train or 0])
    rows = test if split == "test" else training
    for features in dataset.feature_blocks(rows):
        writer.append(features)
    text: dict = {
        name: dataset.store.read(name, rows).tolist()
        for name in ("ids", "groups")
        if dataset.store.has(name)
    }
    if dataset.has_labels:
        text["labels"] = [dataset.classes[label] for label in dataset.labels(rows)]
    has_files = dataset.store.has("file_digests")
    file_digests = dataset.store.read("file_digests", rows) if has_files else None
    kept = [cells.tolist() for cells in dataset.kept_columns(rows).values()]
    if dataset.has_texts:
        writer.append(features[:0], kept=kept, texts=dataset.texts(rows).tolist(), **text)
        writer.store_texts()
        writer.store_cut_short(dataset.store.read(CUT_SHORT, rows))
    else:
        paths = dataset.image_paths(rows).tolist() if dataset.form.codebook else None
        writer.append(features[:0], file_digests, kept, image_paths=paths, **text)
    store.manifest.origin, store.manifest.image_folder = origin, dataset.image_folder
    store.manifest.ids_are_row_numbers = not dataset.has_own_ids
    return writer.finish(dataset.form, [f"the {len(rows):,} {split} rows of {dataset.location}"])
