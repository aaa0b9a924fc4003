"""A folder of images: which files are samples, and the class and split of each."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress
from posixpath import commonpath, dirname, splitext

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.readers import names
from llknn_pipeline.readers.reading import NONE, ReadRequest
from llknn_pipeline.readers.source import Source

# By extension, since rejected images that were renamed (`a.pgm.bad`) still open.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".avif", ".tif", ".tiff"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".jp2"),
}
_SPLIT_FOLDERS = {
    "train": ("train", "training", "*[-_ ]train", "train[-_ ]*", "training[-_ ]*"),
    "test": ("test", "testing", "*[-_ ]test", "test[-_ ]*", "testing[-_ ]*"),
    "validation": ("val", "valid", "validation"),
}


@dataclass(frozen=True)
class ImageFolder:
    """`paths` lie below the source and serve as ids; training images come first."""

    paths: list[str]
    labels: list[str] | None
    n_train: int | None

    def taken(self, is_kept: np.ndarray) -> "ImageFolder":
        """These images alone, as one split."""
        labels = self.labels and list(compress(self.labels, is_kept))
        return ImageFolder(list(compress(self.paths, is_kept)), labels, None)


def _is_image(path: str) -> bool:
    return splitext(path)[1].lower() in _SUFFIXES and not names.is_hidden(path)


def holds_images(source: Source) -> bool:
    """A stray figure beside data files does not make an image folder."""
    kinds = Counter(
        "image" if _is_image(path or source.name) else splitext(path)[1] for path in source.listing
    )
    return kinds["image"] > max(kinds[suffix] for suffix in (".parquet", ".npy", ".arrow"))


def root_of(source: Source) -> Source:
    """The folder that the images' ids lie below. The source may be a single image."""
    return source if source.is_folder() else source.parent


def scan(source: Source, request: ReadRequest) -> ImageFolder:
    if "" in source.listing:
        return _labelled({"": [source.name]}, request, source)
    visible = [path for path in source.listing if not names.is_hidden(path)]
    visible.sort(key=names.natural_order)
    images = list(filter(_is_image, visible))
    paths = [path for path in images if not names.is_excluded(path, request.options.exclude)]
    _note_left_out(request, "not images", visible, images)
    _note_left_out(request, "excluded", images, paths)
    if not paths:
        raise InputError(f"--exclude leaves no image in {source}")
    root = _root(paths)
    splits = _splits(paths, root)
    if not splits:
        # Rows that join or test a model may be of one class, whose folder is then no wrapper.
        is_one_class = root and all("/" not in path.removeprefix(root) for path in paths)
        if is_one_class and request.labelled and request.like:
            root = _root([root.rstrip("/")])
        return _labelled({root: paths}, request, source)
    training, test = splits
    if request.options.split:
        request.notes.append(f"split: {request.options.split}")
        folder = test if request.options.split == "test" else training
        splits = {folder: splits[folder]}
    elif request.is_for_training and _has_loose_images(test, splits[test]):
        request.notes.append("the test split has no labels, and is left out")
        splits = {training: splits[training]}
    else:
        request.notes.append("training and test images: " + " and ".join(map(repr, splits)))
        used = [path for part in splits.values() for path in part]
        _note_left_out(request, "in neither split", paths, used)
    return _labelled(splits, request, source)


def _has_loose_images(folder: str, paths: list[str]) -> bool:
    """Whether any lies right in `folder`, and so in no class's."""
    return any("/" not in path.removeprefix(folder) for path in paths)


def _note_left_out(request: ReadRequest, why: str, before: list[str], after: list[str]) -> None:
    kept = set(after)
    if left := [path for path in before if path not in kept]:
        request.notes.append(f"files left out ({why}): {names.listed(left)}")


def _root(paths: list[str]) -> str:
    """The innermost wrapper folder, with its slash. Images right inside it have no class."""
    common = commonpath([dirname(path) for path in paths])
    return f"{common}/" if common else ""


def _splits(paths: list[str], root: str) -> dict[str, list[str]]:
    """The images of the training folder and of the test folder, if there are both."""
    inner = [path.removeprefix(root) for path in paths]
    folders = sorted({path.partition("/")[0] for path in inner if "/" in path})
    found = {
        split: [folder for folder in folders if names.matches(folder, patterns)]
        for split, patterns in _SPLIT_FOLDERS.items()
    }
    pair = [found["train"], found["test"] or found["validation"]]
    # Among many classes, `bullet_train` and `test_tube` are two more.
    n_others = len(folders) - sum(map(len, found.values()))
    if any(len(candidates) != 1 for candidates in pair) or n_others > 2:
        return {}
    parts = [[path for path in paths if path.startswith(f"{root}{name}/")] for (name,) in pair]
    # A wrapper inside each split is dropped, but not the folder of a split's only class.
    wrappers = [_root([dirname(path) for path in part]) for part in parts]
    return {
        max(wrapper, f"{root}{name}/", key=len): part
        for (name,), part, wrapper in zip(pair, parts, wrappers, strict=True)
    }


def _labelled(parts: dict[str, list[str]], request: ReadRequest, source: Source) -> ImageFolder:
    """`parts` maps the folder above the classes to its images."""
    paths = [path for part in parts.values() for path in part]
    n_train = len(next(iter(parts.values()))) if len(parts) == 2 else None
    folders = [dirname(path.removeprefix(root)) for root, part in parts.items() for path in part]
    loose = [path for path, folder in zip(paths, folders, strict=True) if not folder]
    if request.options.labels == NONE or (loose and request.labelled is False):
        return ImageFolder(paths, None, n_train)
    if len(loose) == len(paths) and not request.labelled:
        return ImageFolder(paths, None, n_train)
    if loose:
        advice = "--labels FILE" if len(loose) == len(paths) else "--exclude or --split train"
        raise InputError(
            f"{source}: {loose[0]!r} is in no class's folder, or there is only "
            f"one class; put each class in a subfolder, or give {advice}"
        )
    labels = [folder.partition("/")[0] for folder in folders]
    nested = labels != folders
    request.notes.append(
        "labels: the top folders' names" if nested else "labels: the folders' names"
    )
    return ImageFolder(paths, labels, n_train)
