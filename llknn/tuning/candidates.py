"""What is tried. Every fit races the short list, and tuning the long one.

A list is a series of steps. Each step changes a setting or two of the last step's winner.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from llknn.defaults import COMPONENTS
from llknn.definitions import SettingValue
from llknn.preprocessing.sparse_scaling import are_counts
from llknn.raw_rows import RawRows, held_values, squared_lengths
from llknn.settings import COUNT_SCALES, RULES, Settings

Changes = dict[str, SettingValue]

MORE_COMPONENTS = 512
_COMPONENTS_FOR_CELLS = 50  # The usual number. Further ones are mostly the noise of sampling.
# With more training rows than this, only tuning may double what the model costs.
MOST_ROWS_FOR_MORE_COMPONENTS = 50_000
# The leads, in standard errors, that a challenger needs: as a rule; over a holder with little to
# speak for it, or in tuning; and where it makes the model dearer, or seldom helps.
_LEAD, _SMALL_LEAD, _LARGE_LEAD = 1.0, 0.5, 2.0
_EQUAL_LENGTHS = 1.01
# Where classes overlap, a code must average its rows, and not interpolate them.
_AVERAGING: Changes = {"alpha": 1.0, "beta": 0.2}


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
    are_counts: bool
    are_sparse: bool  # Then every candidate must keep zeros.

    @classmethod
    def of(
        cls,
        sample: RawRows,
        n_rows: int,
        *,
        is_long: bool,
        is_linear: bool,
        are_sparse: bool,
        may_be_counts: bool,
    ) -> "Candidates":
        lengths = squared_lengths(sample, np.float64)
        return cls(
            is_long,
            is_linear,
            n_rows,
            width=sample.shape[1],
            is_nonnegative=not (held_values(sample) < 0).any(),
            do_lengths_differ=bool(
                np.fmax.reduce(lengths) > _EQUAL_LENGTHS**2 * np.fmin.reduce(lengths)
            ),
            are_counts=may_be_counts and are_counts(sample),
            are_sparse=are_sparse,
        )

    @property
    def sparse_scale(self) -> str:
        """The one from which a race of sparse rows starts."""
        return "tfidf" if self.are_counts else "unit"

    @property
    def for_preprocessing(self) -> list[Step]:
        steps = [
            Step(self._scalings, _SMALL_LEAD),
            Step(self._learnt_scale),
            Step(self._powers, _SMALL_LEAD),
        ]
        if self.is_linear and not self.is_long:
            return steps
        # Overlap would drown the differences between metrics. The coding is chosen again later.
        steps.append(Step(lambda _: [_AVERAGING], _LARGE_LEAD))
        steps.append(Step(self._components_for_counts, lead=0))
        if not self.is_long:
            return [*steps, Step(self._metrics), Step(self._more_components, _LARGE_LEAD)]
        refining = self._ridges, self._stretches, self._scales, self._more_components
        steps += [Step(changes, _SMALL_LEAD) for changes in refining]
        return [*steps, Step(self._fewer_components, _LARGE_LEAD)]

    @property
    def for_coding(self) -> list[Step]:
        gammas = [] if self.is_linear else [self._gammas]
        if not self.is_long:
            return [Step(changes) for changes in (self._alphas, *gammas)]
        steps = [Step(each, _SMALL_LEAD) for each in (self._alphas, *gammas, self._lams, *gammas)]
        return [*steps, Step(self._rules, _LARGE_LEAD)]

    def _scalings(self, _: Settings) -> list[Changes]:
        # The square root evens out the skew of pixels, counts and rectified activations.
        power = 0.5 if self.is_nonnegative else 1.0
        if self.are_sparse:
            scalings = [(power, "unit"), (1.0, "standard")]
            scalings += [(power, "none")] * self.do_lengths_differ
        else:
            scalings = [(power, "common"), (1.0, "robust")]
            scalings += [(power, "unit")] * (power != 1 or self.do_lengths_differ)
        if self.are_counts or (self.are_sparse and self.is_nonnegative):
            scalings += [(1.0, scale) for scale in COUNT_SCALES]
        return [{"power": power, "scale": scale} for power, scale in scalings]

    def _learnt_scale(self, _: Settings) -> list[Changes]:
        """It has much freedom, so it must beat the best of the others, and by the usual lead."""
        is_offered = (self.is_long or not self.is_linear) and not self.are_sparse
        # It is fitted column by column, which is not worth its cost for few rows of many.
        is_cheap = self.width <= max(self.n_rows, COMPONENTS)
        return [{"power": 1.0, "scale": "learnt"}] if is_offered and is_cheap else []

    def _powers(self, holder: Settings) -> list[Changes]:
        if not self.is_nonnegative or holder.scale in ("learnt", *COUNT_SCALES):  # Ranks, or logs.
            return []
        if holder.power == 1:
            return [{"power": 0.5}] * self.is_long
        return [{"power": power} for power in (0.2, 1.0)]

    def _scales(self, holder: Settings) -> list[Changes]:
        names = ("unit", "none") if self.are_sparse else ("common", "unit", "robust")
        scales: list[Changes] = [{"scale": scale} for scale in names]
        return [*scales, {"lift": not holder.lift}]

    def _metrics(self, holder: Settings) -> list[Changes]:
        other_ridge = 2.0 if holder.within_ridge is None else 0.2
        return _metric_changes((None, 0.0), (2.0, 0.0), (0.2, 0.0), (other_ridge, 0.25))

    def _ridges(self, holder: Settings) -> list[Changes]:
        return self._metrics(holder) + _metric_changes((8.0, 0.0), (0.05, 0.0))

    def _stretches(self, _: Settings) -> list[Changes]:
        return [{"between_power": power} for power in (0.0, 0.25, 0.5)]

    def _components_for_counts(self, holder: Settings) -> list[Changes]:
        """These are known to suit as a rule, so they need only be no worse."""
        if holder.scale == "tfidf":  # Rare words tell much, and vary little.
            return self._more_components(holder)
        return [{"n_components": _COMPONENTS_FOR_CELLS}] if holder.scale == "cells" else []

    def _more_components(self, holder: Settings) -> list[Changes]:
        if holder.n_components == _COMPONENTS_FOR_CELLS:
            return []
        is_offered = self.is_long or self.n_rows <= MOST_ROWS_FOR_MORE_COMPONENTS
        is_possible = min(self.n_rows, self.width) > COMPONENTS
        return [{"n_components": MORE_COMPONENTS}] if is_offered and is_possible else []

    def _fewer_components(self, _: Settings) -> list[Changes]:
        sizes = (size for size in (32, 96) if size < min(self.n_rows, self.width))
        return [{"n_components": size} for size in sizes]

    def _alphas(self, _: Settings) -> list[Changes]:
        more: list[Changes] = [{"beta": 0.0}, {"alpha": 0.3, "beta": 0.5}]
        return [{"alpha": 0.02}, _AVERAGING, _AVERAGING | {"alpha": 4.0}, *more * self.is_long]

    def _gammas(self, holder: Settings) -> list[Changes]:
        return [{"gamma": holder.gamma * factor} for factor in (0.5, 2)]

    def _lams(self, holder: Settings) -> list[Changes]:
        return [{"lam": holder.lam * factor} for factor in (0.25, 2)]

    def _rules(self, _: Settings) -> list[Changes]:
        return [{"rule": rule, "top_k": top_k} for rule in RULES for top_k in (None, 15, 7, 3)]


def _metric_changes(*metrics: tuple[float | None, float]) -> list[Changes]:
    return [{"within_ridge": ridge, "between_power": power} for ridge, power in metrics]
