"""One race: a holder and its challengers meet on more and more held-out rows.

They are compared row by row, so what makes a row hard for all cancels. A challenger leaves once
it is clearly behind, and wins only with a lead that chance would seldom give.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from llknn.model import is_balanced
from llknn.parallel import Map
from llknn.settings import Settings
from llknn.tuning.trials import Trials

# With this many standard errors more than a race's patience, a lead decides at once.
_DECISIVE = 0.5
_FEWEST_ROWS_TO_LEAVE, _LEAST_SHARE_TO_LEAVE = 40, 0.15
# A lead counts for no less noise than this, in errors. So a holder that makes none is kept.
_LEAST_NOISE = 0.05


@dataclass(frozen=True)
class Race:
    trials: Trials
    spread: Map  # Runs the trials of one round.
    # A challenger stays while luck of this many standard errors could still bring it its lead.
    patience: float

    def winner(self, holder: Settings, challengers: list[Settings], lead: float) -> Settings:
        """The best challenger if it has this `lead`, in standard errors, and else the holder."""
        alive = [each for each in dict.fromkeys(challengers) if each != holder]
        parts = self.trials.parts
        for n_parts in range(1, len(parts) + 1 if alive else 0):
            list(self.spread(partial(self.trials.marks, part=n_parts - 1), [holder, *alive]))
            rows = np.concatenate([part.rows for part in parts[:n_parts]])
            losses = {each: self._losses(each, n_parts, rows) for each in (holder, *alive)}
            leader = min(losses, key=lambda each: losses[each].sum())
            leads = {each: self._lead(losses[each], losses[holder], rows) for each in losses}
            if n_parts == len(parts):
                return leader if leads[leader] > lead else holder
            done = len(rows) / sum(len(part.rows) for part in parts)
            if len(rows) < _FEWEST_ROWS_TO_LEAVE or done < _LEAST_SHARE_TO_LEAVE:
                continue
            least_lead = lead * math.sqrt(done) - self.patience * math.sqrt(1 - done)
            alive = [
                each
                for each in alive
                if leads[each] > least_lead
                and self._lead(losses[leader], losses[each], rows) < self.patience + _DECISIVE
            ]
            if not alive or (
                alive == [leader] and leads[leader] > lead + self.patience + _DECISIVE
            ):
                return leader if alive else holder
        return holder

    def merit(self, candidate: Settings) -> float:
        return self.trials.judge.merit(self._marks(candidate, len(self.trials.parts)))

    def _marks(self, candidate: Settings, n_parts: int) -> np.ndarray:
        return np.concatenate([self.trials.marks(candidate, part) for part in range(n_parts)])

    def _losses(self, candidate: Settings, n_parts: int, rows: np.ndarray) -> np.ndarray:
        labels, weights = self.trials.labels[rows], np.ones(len(rows))
        if is_balanced(candidate):
            weights = 1 / np.bincount(labels)[labels]
        return self.trials.judge.losses(self._marks(candidate, n_parts), weights / weights.mean())

    def _lead(self, first: np.ndarray, second: np.ndarray, rows: np.ndarray) -> float:
        """In standard errors. The rows of one family tell much the same, and count as one."""
        by_family = np.bincount(self.trials.families.of_row[rows], second - first)
        return float(by_family.sum() / np.hypot(np.linalg.norm(by_family), _LEAST_NOISE))
