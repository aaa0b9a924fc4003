"""What the name of a column, variable or file says about its content."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from llknn_pipeline.form import plain_name

_LABELS = re.compile(
    r"(class|target|true|y)?_?(label|class|classe|target|category|species)s?(_?(id|name|index))?"
    r"|y|gnd|gt|lbl|outcome|diagnosis"
)
_IDS = re.compile(
    r"((sample|row|image|img|file|record)_?)?(id|name)s?"
    r"|uuid|guid|index|idx|row|((file|image)_?)?paths?|files?"
)
_ROW_NUMBERS = re.compile(r"|#|unnamed_\d+|index_level_\d+|null_dask_index|row_?(number|num|nr|no)")
_FEATURES = re.compile(r"x|fea|feats?|features?|data|images?|embeddings?")
_TEXTS = re.compile(
    r"(text|sentence|utterance|message|body|content|document|review|comment|query|question|tweet)s?"
)
_SPLITS = {
    "train": re.compile(r"train(ing)?|(?<![a-z])trn?(?![a-z])|(?<=^[xy])tr$"),
    "test": re.compile(r"(?<!la)test(ing)?|t10k|(?<![a-z])(te|tst)(?![a-z])|(?<=^[xy])te$"),
    "validation": re.compile(r"(?<![a-wz])val(id(ation)?)?(?![a-z])"),
}
_SPLIT_NAMES = re.compile(r"train(ing)?|test(ing)?|val(id(ation)?)?|dev|holdout")
_PEOPLE = re.compile(r"patient|participant|subject|speaker|donor|user|customer|person|session")
_LABEL_WORDS = {"label", "labels", "class", "classes", "target", "y", "outcome", "gt", "truth"}
_SPELLING_WORDS = {"id", "idx", "index", "code", "name", "names", "text", "str", "num", "number"}
_N_LISTED = 8


@lru_cache(64)  # Each name is asked several things in a row.
def _words(name: str) -> str:
    return re.sub(r"[\s_.:-]+", "_", plain_name(name)).strip("_")


def suggests_labels(name: str) -> bool:
    return bool(_LABELS.fullmatch(_words(name)))


def mentions_labels(name: str, label_name: str = "") -> bool:
    """Such as `label_text`, or `speciesName` beside the labels `species_code`."""

    def words(text: str) -> set[str]:
        return set(_words(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)).split("_"))

    stem = words(label_name) - _SPELLING_WORDS
    return suggests_labels(name) or bool(
        words(name) & _LABEL_WORDS or (stem and stem <= words(name))
    )


def suggests_people(name: str) -> bool:
    return bool(_PEOPLE.fullmatch(_words(name)))


def is_a_split(name: str) -> bool:
    return bool(_SPLIT_NAMES.fullmatch(_words(name)))


def suggests_ids(name: str) -> bool:
    return bool(_IDS.fullmatch(_words(name))) or suggests_row_numbers(name)


def means_ids(name: str) -> bool:
    """Such as `id` or `sample_id`, which leaves no doubt."""
    return bool(_IDS.fullmatch(_words(name))) and _words(name).endswith(("id", "ids"))


def suggests_row_numbers(name: str) -> bool:
    """The names that pandas and R give to a saved index."""
    return bool(_ROW_NUMBERS.fullmatch(_words(name)))


def suggests_a_key(name: str) -> bool:
    """Such as `patient_id` or `StoreId`, which may repeat but is no measurement."""
    return _words(name).endswith("_id") or is_camel_case_key(name)


def is_camel_case_key(name: str) -> bool:
    return bool(re.search(r"[a-z]I[dD]$", name.strip()))


def may_name_ids(name: str) -> bool:
    """Also `customerid` or `order_no`. Only their values tell these from `lipid` or `atomic_no`."""
    ending = r"(id|key|_(no|nr|num|number|idx|index))$"
    return suggests_ids(name) or bool(re.search(ending, _words(name)))


def suggests_features(name: str) -> bool:
    return bool(_FEATURES.fullmatch(_words(name)))


def suggests_texts(name: str) -> bool:
    return bool(_TEXTS.fullmatch(_words(name)))


def split_of(name: str) -> str | None:
    found = [split for split, pattern in _SPLITS.items() if pattern.search(name.lower())]
    return found[0] if len(found) == 1 else None


def without_split(name: str) -> str:
    """`X_train` and `train/X` are both `x`."""
    split = split_of(name)
    return (_SPLITS[split].sub("", name.lower()) if split else name.lower()).strip("_-/. ")


def natural_order(path: str) -> list[tuple[str, int]]:
    """A sort key that puts `2.pgm` before `10.pgm`."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", path)] + [
        (path, 0)
    ]


def is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))


def is_bookkeeping(path: str) -> bool:
    """Spark, Dask and Arrow pass over `_SUCCESS` and `_temporary/`, but not `_column=1/`."""
    return any(part.startswith("_") and "=" not in part for part in path.split("/"))


def matches(name: str, patterns: Iterable[str]) -> bool:
    plain = plain_name(name)
    return any(
        plain == pattern or fnmatchcase(plain, pattern) for pattern in map(plain_name, patterns)
    )


def is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches the whole path, the file's name or one of its folders."""
    return bool(patterns) and any(matches(part, patterns) for part in (path, *path.split("/")))


def listed(names: Sequence[str]) -> str:
    """The first few names, quoted, for a message."""
    rest = f" and {len(names) - _N_LISTED:,} more" if len(names) > _N_LISTED else ""
    return ", ".join(map(repr, names[:_N_LISTED])) + rest
