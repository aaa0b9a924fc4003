"""The run store: a plan of splits, units and blocks, then each block's results and the metrics.

A split is one choice of training and test rows. A unit is one fitted model on one split. A block
is one task's share of a unit's test rows.
"""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from llknn.errors import InputError
from llknn_pipeline.class_names import match_classes
from llknn_pipeline.errors import RunError
from llknn_pipeline.results import RunResult
from llknn_pipeline.storage.location import absolute
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.digests import fingerprint
from llknn_pipeline.stores.manifests import RunManifest, Unit
from llknn_pipeline.stores.request import Request
from llknn_pipeline.stores.result_arrays import RESULT_ARRAYS, RunContents
from llknn_pipeline.stores.store import Rows, Store, open_store, write_group

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Role = Literal["train", "test"]


class Run:
    def __init__(self, store: Store[RunManifest]) -> None:
        self.store, self.location, self.manifest = store, store.location, store.manifest

    @classmethod
    def open(cls, location: str, *, complete: bool = True) -> "Run":
        return cls(open_store(location, RunManifest, complete=complete))

    @classmethod
    def for_task(cls, location: str, identity: str) -> "Run":
        run = cls.open(location, complete=False)
        if run.identity != identity:
            raise RunError(f"{location} holds another run than the one that sent this task")
        return run

    @property
    def request(self) -> Request:
        assert self.manifest.request, "the run has not begun"
        return self.manifest.request

    @property
    def identity(self) -> str:
        return self.manifest.identity

    @property
    def units(self) -> list[Unit]:
        return self.manifest.units

    @property
    def units_of_first_point(self) -> list[Unit]:
        """Exports, and the details of a report, are of these."""
        return [unit for unit in self.units if unit.points[0] == 0]

    @cached_property
    def classes(self) -> list[str]:
        """The training classes, then any that only test rows have. Results index this list."""
        return self.store.read("classes").tolist()

    def note_finishing_time(self) -> None:
        """In the manifest, once the run has its export. It orders runs for later passes.

        It stays when a run is mended, and follows the runs that this one saw, whatever the clock.
        """
        if self.manifest.finished_at is None:
            self.manifest.finished_at = max(time.time(), (self.manifest.history_until or 0) + 1e-3)

    def locate(self, name: str) -> str:
        """The absolute location of a store within the run; an absolute one stays as it is."""
        return name if absolute(name) == name else f"{self.location}/{name}"

    def open_data(self, role: Role) -> Dataset:
        """The dataset store that holds its rows of that role."""
        name = self.manifest.inputs.train if role == "train" else self.manifest.inputs.test
        assert name, f"the run has no {role} data"
        return Dataset.open(self.locate(name))

    def was_made_on(self, test: Dataset) -> bool:
        return self.request.test is not None and self.request.test.digest == test.digest

    def open_test_data(self) -> Dataset:
        dataset = self.open_data("test")
        if not self.was_made_on(dataset):
            raise RunError(f"the data at {dataset.location} was replaced during the run")
        return dataset

    def open_features(self, unit: Unit, role: Role) -> Dataset:
        """The data as that unit's model takes it. Its rows have the same numbers."""
        if unit.data:
            return Dataset.open(self.locate(unit.data))
        return self.open_test_data() if role == "test" else self.open_data(role)

    def owner_of(self, unit: Unit, model_digest: str, *within: int) -> str:
        """What the marker of a unit's work must name for that work to count."""
        test_rows = self.store.digests.get(f"splits/{unit.split}/test/c/0")
        parts = self.identity, model_digest, test_rows, unit.number, unit.block_rows
        return fingerprint([*parts, *within])

    def row_numbers(self, split: int, role: Role, part: Rows = slice(None)) -> np.ndarray:
        """In the dataset of that role."""
        return self.store.read(f"splits/{split}/{role}", part)

    def results(self, unit: Unit, name: str, block: int | None = None) -> np.ndarray:
        """One of `RESULT_ARRAYS`, for a finished block or for all."""
        part = slice(None) if block is None else unit.block(block)
        return self.store.read(f"results/{unit.number}/{name}", part)

    def has_results(self, unit: Unit, name: str) -> bool:
        return self.store.has(f"results/{unit.number}/{name}")

    def write_results(self, unit: Unit, name: str, block: int, values: np.ndarray) -> None:
        self.store.write(f"results/{unit.number}/{name}", unit.block(block).start, values)

    def metrics(self) -> RunResult:
        return self.store.read_json("metrics")

    def codes(self, unit: Unit) -> "csr_matrix":
        import scipy.sparse

        if not self.request.keep_codes:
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
        splits: Sequence[Mapping[Role, np.ndarray]],
        units: list[Unit],
    ) -> None:
        """Lay the run out. Doing so again writes the same bytes, and leaves results in place."""
        store = self.store
        store.digests.clear()
        groups = ["splits", "results", "models", "baselines", "codes"]
        groups += [f"splits/{number}" for number in range(len(splits))]
        for group in [*groups, *(f"results/{unit.number}" for unit in units)]:
            write_group(f"{self.location}/{group}")
        n_training_classes = len(classes)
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
        contents = RunContents(
            has_truth=bool(has_truth),
            has_ids=test.has_ids,
            ids_are_text=test.has_own_ids,
            is_prediction=self.request.task == "predict",
            n_classes=n_training_classes,
            has_probabilities=self.request.probabilities,
            n_evidence=self.request.evidence,
        )
        for unit in units:
            for array in RESULT_ARRAYS:
                if array.is_kept(contents):
                    name, shape = f"results/{unit.number}/{array.name}", array.shape(unit, contents)
                    store.declare(
                        name, shape, array.dtype_in(contents), array.axes, unit.block_rows
                    )
        self.manifest.units, self.manifest.digests = units, dict(store.digests)
        self.manifest.complete, self.classes = False, classes
        store.save_manifest()
