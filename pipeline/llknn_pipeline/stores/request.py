"""What a store was asked to hold. The same request resumes it, and any other is refused."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from llknn.definitions import spell, values_of
from llknn.settings import AUTO, AskedSettings
from llknn_pipeline.point import Point
from llknn_pipeline.protocol import Protocol

# A request of format 1 holds these where the command named no value.
_FORMAT_1_DEFAULTS = (("alpha", 0.1), ("beta", 1.5))
_PLAIN_OPTIONS = (
    *("tune", "compare", "block_rows", "skip_done"),
    *("keep_codes", "probabilities", "evidence", "drop_texts"),
)


class DataIdentity(Struct, frozen=True):
    """All that makes a dataset the same input."""

    digest: str
    form: str  # A fingerprint of how it was read.


class RequestedPoint(Struct):
    settings: AskedSettings
    protocol: Protocol
    fixed: list[str] | None  # Under tuning, the settings that it leaves alone.

    @classmethod
    def of(cls, point: Point, *, tune: bool) -> "RequestedPoint":
        return cls(
            point.settings, point.protocol, sorted(point.fixed_for_tuning()) if tune else None
        )


class Request(Struct, kw_only=True):
    task: Literal["evaluate", "predict", "fit", "add", "edit"]
    points: list[RequestedPoint] = []
    tune: bool = False
    compare: list[str] = []
    block_rows: int | None = None
    keep_codes: bool = False
    probabilities: bool = False
    evidence: int = 0  # The training rows to name for each label.
    drop_texts: bool = False  # The model is to hold no training text.
    skip_done: list[str] = []
    model: str | None = None  # The digest of the model that predicts, or that is changed.
    edits: str | None = None  # A fingerprint of the rows to remove and to relabel.
    # A request is first checked without its data, before the time that reading takes.
    train: DataIdentity | None = None
    test: DataIdentity | None = None


def differences(stored: Request, asked: Request, stored_format: int) -> list[str]:
    """In words. Data that `asked` does not name yet is not compared."""
    return list(dict.fromkeys(_differences(stored, asked, stored_format)))


def _differences(stored: Request, asked: Request, stored_format: int) -> Iterator[str]:
    if stored.task != asked.task:
        yield from _change("task", stored.task, asked.task)
        return
    if stored.model != asked.model:
        yield "the model differs"
    if stored.edits != asked.edits:
        yield "the edits differ"
    if len(stored.points) != len(asked.points):
        yield "the sweep differs"
    else:
        for old, new in zip(stored.points, asked.points, strict=True):
            old_values = values_of(old.settings) | values_of(old.protocol)
            for name, value in (values_of(new.settings) | values_of(new.protocol)).items():
                was_default = stored_format == 1 and (name, old_values[name]) in _FORMAT_1_DEFAULTS
                if not (was_default and value == AUTO):
                    yield from _change(name, old_values[name], value)
            yield from _change("fixed", old.fixed, new.fixed)
    for name in _PLAIN_OPTIONS:
        yield from _change(name, getattr(stored, name), getattr(asked, name))
    if asked.train not in (None, stored.train):
        yield "the train data differs"
    if asked.test not in (None, stored.test):
        yield "the test data differs"


def _change(name: str, old: object, new: object) -> Iterator[str]:
    if old != new:
        yield f"{name} was {spell(old)}, and is now {spell(new)}"
