"""What the summary says of a source's categories and gaps."""

import numpy as np

from llknn.raw_rows import RawRows
from llknn_pipeline.form import Form

_MOST_COUNTED = 10_000
_N_LISTED = 20


class Census:
    def __init__(self, form: Form) -> None:
        self._columns = form.columns
        self._codes = {at: np.empty(0, np.float32) for at in form.categorical}
        self._n_gaps = np.zeros(form.width, np.int64)

    def count(self, features: RawRows, *, has_gaps: bool) -> None:
        if not isinstance(features, np.ndarray):  # Then it has no categories.
            np.add.at(self._n_gaps, features.indices[np.isnan(features.data)], 1)
            return
        if has_gaps:
            self._n_gaps += np.isnan(features).sum(axis=0)
        for at, seen in self._codes.items():
            if len(seen) <= _MOST_COUNTED:
                codes = np.union1d(seen, features[:, at])
                self._codes[at] = codes[~np.isnan(codes)]

    def notes(self) -> list[str]:
        sizes = {
            at: f"{len(seen):,}" if len(seen) <= _MOST_COUNTED else f"over {_MOST_COUNTED:,}"
            for at, seen in self._codes.items()
        }
        gaps = {at: f"{self._n_gaps[at]:,}" for at in np.flatnonzero(self._n_gaps).tolist()}
        found = {"categories": sizes, "gaps": gaps}
        return [f"{what}: {self._listed(counts)}" for what, counts in found.items() if counts]

    def _listed(self, counts: dict[int, str]) -> str:
        shown = (
            f"{count} in {self._columns[at]!r}" if self._columns else f"{count} in feature {at + 1}"
            for at, count in list(counts.items())[:_N_LISTED]
        )
        n_more = len(counts) - _N_LISTED
        return ", ".join(shown) + (f", and in {n_more:,} more columns" if n_more > 0 else "")
