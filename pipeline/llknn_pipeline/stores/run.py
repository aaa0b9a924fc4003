"""The run store: a plan of splits, units and blocks, then each block's results and the metrics.

A split is one choice of training and test rows. A unit is one fitted model on one split, and its
heads are the points of a sweep that share that fit. A block is one task's run of test rows.
"""

import math
import time
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from llknn.errors import InputError
from llknn.metrics import TOP
from llknn.settings import RULES
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.errors import RunError
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.row_keys import ROW_KEY
from llknn_pipeline.stores.store import Rows, Store, fingerprint, write_group

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

KIND = "run"


@dataclass(frozen=True)
class Unit:
    number: int
    split: int
    points: list[int]
    variants: list[dict[str, Any]]  # For each point, the settings asked for, with any tuned ones.
    model: str  # Its model store: an absolute location, or a name within the run.
    n_train: int
    n_test: int
    block_rows: int

    @property
    def n_blocks(self) -> int:
        return math.ceil(self.n_test / self.block_rows)

    def block(self, block: int) -> slice:
        return slice(block * self.block_rows, min((block + 1) * self.block_rows, self.n_test))

    def marker(self, block: int) -> str:
        return f"block-{self.number}-{block}"


class Run:
    def __init__(self, store: Store) -> None:
        self.store, self.location = store, store.location

    @classmethod
    def open(cls, location: str, *, complete: bool = True) -> "Run":
        return cls(Store.open(location, KIND, complete=complete))

    @classmethod
    def for_task(cls, location: str, identity: str) -> "Run":
        run = cls.open(location, complete=False)
        if run.identity != identity:
            raise RunError(f"{location} holds another run than the one that sent this task")
        return run

    @property
    def request(self) -> dict[str, Any]:
        """What was asked for. The same request resumes the run, and any other is refused."""
        return self.store.manifest["request"]

    @property
    def identity(self) -> str:
        return fingerprint(self.store.manifest.get("request"))

    @cached_property
    def units(self) -> list[Unit]:
        return [Unit(**unit) for unit in self.store.manifest.get("units", [])]

    @cached_property
    def classes(self) -> list[str]:
        """The training classes, then any that only test rows have. Results index this list."""
        return self.store.read("classes").tolist()

    def finishing_time(self) -> dict[str, float]:
        """For the manifest, once the run has its export. It orders runs for later passes.

        It stays when a run is mended, and follows the runs that this one saw, whatever the clock.
        """
        manifest = self.store.manifest
        now = max(time.time(), manifest.get("history_until", 0) + 1e-3)
        return {"finished_at": manifest.get("finished_at", now)}

    def locate(self, name: str) -> str:
        """The absolute location of a store within the run; an absolute one stays as it is."""
        return name if absolute(name) == name else f"{self.location}/{name}"

    def input(self, role: str) -> str:
        """The dataset store of the "train" or "test" rows."""
        return self.locate(self.store.manifest["inputs"][role])

    def rows(self, split: int, role: str, part: Rows = slice(None)) -> np.ndarray:
        """Row numbers in the dataset of that role."""
        return self.store.read(f"splits/{split}/{role}", part)

    def results(self, unit: Unit, name: str, block: int) -> np.ndarray:
        """One array of a finished block."""
        return self.store.read(f"results/{unit.number}/{name}", unit.block(block))

    def has_results(self, unit: Unit, name: str) -> bool:
        return self.store.has(f"results/{unit.number}/{name}")

    def metrics(self) -> dict[str, Any]:
        return self.store.read_json("metrics")

    def codes(self, unit: Unit) -> "csr_matrix":
        import scipy.sparse

        if not self.request["keep_codes"]:
            raise InputError(f"{self.location} holds no codes; predict with --keep-codes")
        parts = [scipy.sparse.csr_matrix((0, unit.n_train))]
        for block in range(unit.n_blocks):
            data, indices, indptr = (
                self.store.read(f"codes/{block}/{name}") for name in ("data", "indices", "indptr")
            )
            shape = (len(indptr) - 1, unit.n_train)
            parts.append(scipy.sparse.csr_matrix((data, indices, indptr), shape=shape))
        return scipy.sparse.vstack(parts, format="csr")

    def write_codes(self, block: int, codes: "csr_matrix") -> None:
        write_group(f"{self.location}/codes/{block}")
        self.store.put(f"codes/{block}/data", codes.data, ("entry",))
        self.store.put(f"codes/{block}/indices", codes.indices, ("entry",))
        self.store.put(f"codes/{block}/indptr", codes.indptr, ("bound",))

    def write_plan(
        self,
        classes: list[str],
        test: Dataset,
        splits: list[dict[str, np.ndarray]],
        units: list[Unit],
    ) -> None:
        """Lay the run out. Doing so again writes the same bytes, and leaves results in place."""
        store = self.store
        store.digests.clear()
        groups = ["splits", "results", "models", "baselines", "codes"]
        groups += [f"splits/{number}" for number in range(len(splits))]
        for group in [*groups, *(f"results/{unit.number}" for unit in units)]:
            write_group(f"{self.location}/{group}")
        # Labels that name no class of the model, such as folders of days, are not the truth.
        matched = match_classes(test.classes if test.has_labels else [], classes)
        if has_truth := (matched >= 0).any():
            unseen = np.flatnonzero(matched < 0)
            matched[unseen] = len(classes) + np.arange(len(unseen))
            classes = [*classes, *(test.classes[index] for index in unseen)]
            store.put("test_classes", matched, ("test_class",))
        store.put("classes", np.array(classes, object), ("class",))
        for number, split in enumerate(splits):
            for role, rows in split.items():
                store.put(f"splits/{number}/{role}", rows.astype(np.int64), (f"{role}_row",))
        for unit in units:
            sizes = {
                "row": unit.n_test,
                "point": len(unit.points),
                "rule": len(RULES),
                "place": TOP,
                "key_part": 2,
            }
            arrays: dict[str, tuple[Any, tuple[str, ...]]] = {
                "label": ("i4", ("row", "point", "rule")),
                "seen": ("bool", ("row",)),
                "gap": ("f8", ("row", "point")),
                "top_class": ("i4", ("row", "point", "place")),
                "top_probability": ("f4", ("row", "point", "place")),
            }
            arrays |= {"truth": ("i4", ("row",))} if has_truth else {}
            arrays |= {"id": (str if test.has_own_ids else "i8", ("row",))} if test.has_ids else {}
            if self.request["task"] == "predict":
                arrays[ROW_KEY] = ("u8", ("row", "key_part"))
            for name, (dtype, axes) in arrays.items():
                shape = tuple(sizes[axis] for axis in axes)
                store.declare(f"results/{unit.number}/{name}", shape, dtype, axes, unit.block_rows)
        store.update(
            units=[asdict(unit) for unit in units], digests=dict(store.digests), complete=False
        )
        self.units, self.classes = units, classes
