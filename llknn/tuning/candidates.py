"""What is tried. Every fit races the short list, and tuning the long one.

A list is a series of steps. Each step changes a setting or two of the last step's winner.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llknn.defaults import COMPONENTS
from llknn.definitions import SettingValue
from llknn.settings import RULES, Settings

Changes = dict[str, SettingValue]

MORE_COMPONENTS, MOST_COMPONENTS = 512, 768
# With more training rows than this, only tuning may double what the model costs.
MOST_ROWS_FOR_MORE_COMPONENTS = 50_000
# The leads, in standard errors, that a candidate needs: any, and one that makes the model dearer.
_LEAD, _DEAR_LEAD = 1.0, 2.0
_SCALING_LEAD = 0.5  # The first holder has little to speak for it.
_EQUAL_LENGTHS = 1.01


class Step(NamedTuple):
    changes: Callable[[Settings], list[Changes]]  # Of the holder.
    lead: float = _LEAD


@dataclass(frozen=True)
class Candidates:
    is_long: bool
    is_linear: bool  # The papers' model, whose own settings only tuning changes.
    n_rows: int
    width: int
    is_nonnegative: bool
    do_lengths_differ: bool

    @classmethod
    def of(cls, sample: np.ndarray, n_rows: int, *, is_long: bool, is_linear: bool) -> "Candidates":
        lengths = np.einsum("ij,ij->i", sample, sample, dtype=np.float64)
        differ = bool(lengths.max() > _EQUAL_LENGTHS**2 * lengths.min())
        return cls(is_long, is_linear, n_rows, sample.shape[1], bool(sample.min() >= 0), differ)

    @property
    def for_preprocessing(self) -> list[Step]:
        scaling = [Step(self._scalings, _SCALING_LEAD), Step(self._powers, _SCALING_LEAD)]
        if self.is_long:
            metric = [Step(self._ridges), Step(self._stretches)]
            return [*scaling, *metric, Step(self._scales), Step(self._sizes)]
        if self.is_linear:
            return scaling
        return [*scaling, Step(self._metrics), Step(self._sizes, _DEAR_LEAD)]

    @property
    def for_coding(self) -> list[Step]:
        gammas = [] if self.is_linear else [Step(self._gammas)]
        if self.is_long:
            return [
                Step(self._alphas),
                *gammas,
                Step(self._lams),
                *gammas,
                Step(self._rules, _DEAR_LEAD),
            ]
        return [] if self.is_linear else [Step(self._alphas), *gammas]

    def _scalings(self, _: Settings) -> list[Changes]:
        # The square root evens out the skew of pixels, counts and rectified activations.
        power = 0.5 if self.is_nonnegative else 1.0
        scalings = [(power, "common"), (1.0, "robust")]
        scalings += [(power, "unit")] * (power != 1 or self.do_lengths_differ)
        scalings += [(1.0, "learnt")] * self._can_learn_scale
        return [{"power": power, "scale": scale} for power, scale in scalings]

    @property
    def _can_learn_scale(self) -> bool:
        """It is fitted column by column, which is not worth its cost for few rows of many."""
        is_offered = self.is_long or not self.is_linear
        return is_offered and self.width <= max(self.n_rows, COMPONENTS)

    def _powers(self, holder: Settings) -> list[Changes]:
        if not self.is_nonnegative or holder.scale == "learnt":  # It follows ranks.
            return []
        if holder.power == 1:
            return [{"power": 0.5}] * self.is_long
        return [{"power": power} for power in (0.2, 1.0)]

    def _scales(self, _: Settings) -> list[Changes]:
        return [{"scale": scale} for scale in ("common", "unit", "robust")]

    def _metrics(self, _: Settings) -> list[Changes]:
        metrics = [(None, 0.0), (2.0, 0.0), (0.2, 0.0), (0.2, 0.25)]
        return [{"within_ridge": ridge, "between_power": power} for ridge, power in metrics]

    def _ridges(self, holder: Settings) -> list[Changes]:
        more = [(8.0, 0.0), (0.5, 0.0), (0.05, 0.0), (2.0, 0.25), (None, 0.25)]
        return self._metrics(holder) + [{"within_ridge": r, "between_power": p} for r, p in more]

    def _stretches(self, _: Settings) -> list[Changes]:
        return [{"between_power": power} for power in (0.0, 0.1, 0.25, 0.5)]

    def _sizes(self, _: Settings) -> list[Changes]:
        rank = min(self.n_rows, self.width)
        more = [MORE_COMPONENTS] * (self.is_long or self.n_rows <= MOST_ROWS_FOR_MORE_COMPONENTS)
        sizes = more * (rank > COMPONENTS)
        if self.is_long:
            sizes += [size for size in (32, 96) if size < rank]
            sizes += [MOST_COMPONENTS] * (rank > MORE_COMPONENTS)
        return [{"n_components": size} for size in sizes]

    def _alphas(self, _: Settings) -> list[Changes]:
        """Where classes overlap, a code must average its rows, and not interpolate them."""
        pairs = [(0.02, 1.5), (0.6, 0.2), (3.0, 0.2)]
        if self.is_long:
            pairs += [(0.1, 0.0), (10.0, 0.2)]
        return [{"alpha": alpha, "beta": beta} for alpha, beta in pairs]

    def _gammas(self, holder: Settings) -> list[Changes]:
        return [{"gamma": holder.gamma * factor} for factor in (0.5, 2)]

    def _lams(self, holder: Settings) -> list[Changes]:
        return [{"lam": holder.lam * factor} for factor in (0.25, 0.5, 2)]

    def _rules(self, _: Settings) -> list[Changes]:
        return [{"rule": rule, "top_k": top_k} for rule in RULES for top_k in (None, 15, 7, 3)]
