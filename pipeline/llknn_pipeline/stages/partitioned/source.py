"""The training rows, in slices that a task can hold once they are preprocessed."""

import math
from dataclasses import dataclass

import numpy as np

from llknn_pipeline.errors import RunError
from llknn_pipeline.form import Form
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.run import Run


@dataclass(frozen=True)
class RunSplit:
    location: str
    identity: str
    split: int


@dataclass(frozen=True)
class TrainingSource:
    data: str
    digest: str
    form: Form  # The model's, whose order of columns holds.
    n_rows: int
    slice_rows: int
    split: RunSplit | None = None  # Without one, the rows are the dataset's first.

    @property
    def slices(self) -> range:
        return range(math.ceil(self.n_rows / self.slice_rows))

    def positions(self, number: int) -> slice:
        return slice(number * self.slice_rows, min((number + 1) * self.slice_rows, self.n_rows))

    def open(self, number: int) -> tuple[Dataset, np.ndarray]:
        """The dataset, and the numbers there of this slice's rows."""
        dataset, positions = Dataset.open(self.data), self.positions(number)
        if dataset.digest != self.digest:
            raise RunError(f"the data at {self.data} was replaced during the fit")
        if self.split is None:
            return dataset, np.arange(positions.start, positions.stop)
        run = Run.for_task(self.split.location, self.split.identity)
        return dataset, run.row_numbers(self.split.split, "train", positions)
