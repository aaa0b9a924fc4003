"""Which of a folder's files are the data, and which split each belongs to."""

import json
import re
from dataclasses import dataclass
from posixpath import dirname

from llknn.errors import InputError
from llknn_pipeline.readers import names, signatures
from llknn_pipeline.readers.source import Source

Files = dict[str, Source]  # By their paths within the folder.

# Tables whose folders also hold the files of earlier versions. Only their logs tell which count.
_LOGGED_TABLES = {
    r"(^|/)_delta_log/": "a Delta table",
    r"(^|/)metadata/[^/]*\.metadata\.json$": "an Iceberg table",
    r"(^|/)\.hoodie/": "a Hudi table",
    r"(^|/)_versions/[^/]*\.manifest$": "a Lance dataset",
}
_TEXT_SUFFIXES = (".csv", ".tsv")


@dataclass(frozen=True)
class Folder:
    """`kind` is the format of all its files, "arrays", or None for a pair of any formats."""

    kind: str | None
    parts: dict[str, Files]  # Under "train" and "test"; or, with no splits, under "".
    left_out: list[str]

    @property
    def files(self) -> Files:
        return {path: file for part in self.parts.values() for path, file in part.items()}


def survey(source: Source, exclude: tuple[str, ...]) -> Folder:
    for pattern, what in _LOGGED_TABLES.items():
        if any(re.search(pattern, path) for path in source.listing):
            raise signatures.not_read(source, what)
    files = {
        path: source / path
        for path in sorted(source.listing, key=names.natural_order)
        if not names.is_hidden(path) and not names.is_bookkeeping(path)
        if not names.is_excluded(path, exclude)
    }
    kind, parts = _choose(source, files)
    chosen = {path for part in parts.values() for path in part}
    return Folder(kind, parts, [path for path in files if path not in chosen])


def _choose(source: Source, files: Files) -> tuple[str | None, dict[str, Files]]:
    def of_format(kind: str) -> Files:
        return {path: f for path, f in files.items() if signatures.format_by_suffix(f) == kind}

    if found := of_format("Parquet"):
        return "Parquet", _by_split(found)
    if found := of_format("Arrow"):
        return "Arrow", _by_split(_without_caches(source, found))
    idx_files = {path: file for path, file in files.items() if re.search(r"[-.]idx\d?\b", path)}
    if found := of_format("npy") | idx_files:
        return "arrays", {"": found}  # Their names tell the splits, as those of variables do.
    if len(pair := _by_split(files)) == 2 and all(len(part) == 1 for part in pair.values()):
        return None, pair
    text = {path: file for path, file in files.items() if file.suffix in _TEXT_SUFFIXES}
    numbered = {path: file for path, file in files.items() if re.match(r"part\b|\d", file.name)}
    for found in (of_format("JSON Lines"), text, numbered):
        parts = _by_split(found)
        if found and all(map(_are_numbered_alike, parts.values())):
            kind = signatures.format_of_file(_first_with_content(source, found))
            if kind in ("Parquet", "Arrow", "JSON Lines", "text"):
                return kind, parts
    advice = f"; give one of its files: {names.listed(list(files))}" if files else ""
    raise InputError(
        f"{source} holds no images, numbered parts of a table, arrays or pair of train and test "
        f"files{advice}"
    )


def _first_with_content(source: Source, files: Files) -> Source:
    filled = (file for file in files.values() if not file.is_empty())
    if (file := next(filled, None)) is None:
        raise InputError(f"{source} has no rows")
    return file


def _without_caches(source: Source, files: Files) -> Files:
    """A Hugging Face data set lists its own files, beside which it may have cached others."""
    kept = dict(files)
    for folder in {dirname(path) for path in files}:
        if (state := f"{folder}/state.json".lstrip("/")) in source.listing:
            listed = json.loads((source / state).content()).get("_data_files", [])
            own = {entry["filename"] for entry in listed}
            others = [p for p, f in files.items() if dirname(p) == folder and f.name not in own]
            kept = {path: kept[path] for path in kept if not own or path not in others}
    return kept


def _by_split(files: Files) -> dict[str, Files]:
    """With no test files, validation files take their place."""
    split_of = {path: names.split_of(_without_partitions(path)) for path in files}
    found = {
        split: {path: file for path, file in files.items() if split_of[path] == split}
        for split in ("train", "test", "validation")
    }
    parts = {"train": found["train"], "test": found["test"] or found["validation"]}
    return parts if all(parts.values()) else {"": files}


def _without_partitions(path: str) -> str:
    """The value of a Hive folder, such as `label=test_tube`, is data, and names no split."""
    return re.sub(r"(?i)(?<![^/])(?!(split|subset|set)=)[^/=]*=[^/]*/", "", path)


def _are_numbered_alike(files: Files) -> bool:
    """Such as `part-0.csv` and `part-1.csv`, and not `features.csv` and `labels.csv`."""
    numbers = r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d+"
    return len({re.sub(numbers, "#", _without_partitions(path)) for path in files}) == 1
