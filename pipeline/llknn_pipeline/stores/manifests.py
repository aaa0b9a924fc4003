"""The manifest of each kind of store: the `llknn` attribute of its root group.

Stored manifests must stay readable, so a new field needs a default that is true of older stores.
"""

import math
from typing import Any, ClassVar

import msgspec
from msgspec import Struct, field

from llknn.settings import AskedSettings
from llknn_pipeline.results import Paper, Tuning, Values
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.request import Request

FORMAT = 2


class Manifest(Struct, kw_only=True, tag_field="kind"):
    kind: ClassVar[str]

    format: int = FORMAT
    complete: bool = False
    digests: dict[str, str] = {}  # Of each file, by its path within the store.
    digest: str = ""  # Of the whole, once it is complete.


class LeftOut(Struct, frozen=True):
    """The rows of an input that earlier runs have labelled."""

    n_rows: int
    n_by_another_model: int
    digest: str  # Of their keys, which tells whether they are still the same.


class DatasetManifest(Manifest, kw_only=True, tag="dataset"):
    kind = "dataset"

    # Of the source's names, sizes and times, and of how it is read.
    signature: str | None = None
    choices: dict[str, str] = {}  # The reading options that were given.
    origin: list[str] | None = None  # For a copy of one split: that store's digest, and the split.
    n_rows: int = 0
    n_train: int | None = None  # The first rows, where it holds both splits.
    form: dict[str, Any] = {}  # `Form.to_json`, since only its extractor can read a recipe.
    notes: list[str] = []
    image_folder: str | None = None
    ids_are_row_numbers: bool = False
    left_out: LeftOut | None = None


class JobManifest(Manifest, kw_only=True):
    """Of a store that answers a request."""

    request: Request | None = None
    # The request's fingerprint as it was first stored. Markers name it as their owner.
    identity: str = ""
    versions: dict[str, str] | None = None
    device: str | None = None  # The one that began it, which set the size of its blocks.
    failure: str | None = None


class ModelManifest(JobManifest, kw_only=True, tag="model"):
    kind = "model"

    shape: tuple[int, int] = (0, 0)  # Of the preprocessed rows.
    seconds: float = 0.0
    notes: list[str] = []
    sources: list[str] = []  # The files that it was made from, which no export may overwrite.
    tuned: list[Tuning] = []
    first_free_id: int = 0  # Above the ids that an edit has removed.
    # Within an evaluation: the run's identity, and the settings of the unit that it is for.
    owner: tuple[str, list[AskedSettings]] | None = None

    @property
    def may_hold_texts(self) -> bool:
        """An evaluation's models need none, as its run has the training data."""
        return self.request is not None and not self.request.drop_texts


class Unit(Struct, frozen=True, kw_only=True):
    """One fitted model on one split, with the points of a sweep that share that fit."""

    number: int
    split: int
    points: list[int]  # Their numbers in the run.
    # For each point, with any tuned values. A prediction has its model's instead.
    settings: list[AskedSettings] = field(name="variants")
    model: str  # Its model store: an absolute location, or a name within the run.
    n_train: int
    n_test: int
    block_rows: int
    is_partitioned: bool = False  # Its model.
    # Where its split has a codebook of its own: the dataset store, within the run, of its features.
    data: str | None = None

    def with_own_data(self) -> "Unit":
        return msgspec.structs.replace(self, data=f"splits/{self.split}/data")

    @property
    def n_blocks(self) -> int:
        return math.ceil(self.n_test / self.block_rows)

    def block(self, block: int) -> slice:
        """Its positions among the unit's test rows."""
        return slice(block * self.block_rows, min((block + 1) * self.block_rows, self.n_test))

    def marker(self, block: int) -> str:
        return f"block-{self.number}-{block}"


class PointDescription(Struct, kw_only=True):
    varies: Values = {}
    paper: Paper = {}
    protocol: str  # In words.


class Locations(Struct, kw_only=True):
    train: str | None = None
    test: str | None = None
    model: str | None = None


class RunManifest(JobManifest, kw_only=True, tag="run"):
    kind = "run"

    sources: Locations = field(default_factory=Locations)  # As the user named them.
    inputs: Locations = field(default_factory=Locations)  # Their dataset stores.
    command: str | None = None
    points: list[PointDescription] = []
    units: list[Unit] = []
    export: str | None = None
    export_pending: bool = False
    # For `--skip-done`: where its ids came from, when the last of the runs that it counted had
    # finished, and when it did.
    id_source: str | None = None
    history_until: float | None = None
    finished_at: float | None = None


AnyManifest = DatasetManifest | ModelManifest | RunManifest


def from_json(stored: dict) -> AnyManifest:
    request = stored.get("request")
    if request and "identity" not in stored:
        # Format 1 kept no identity, and each point's settings and protocol in one table.
        points = [
            {"settings": flat, "protocol": flat, "fixed": flat["fixed"]}
            for flat in request.get("points", [])
        ]
        stored = stored | {
            "identity": fingerprint(request),
            "request": request | {"points": points},
        }
    return msgspec.convert(stored, AnyManifest)
