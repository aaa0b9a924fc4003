"""Choosing every setting that is left open: first the preprocessing, and then the coding.

Naming a setting at the value that it would have got must change nothing. So each half runs first
as if none of its settings were named, and again, bound by them, only if that winner differs from
one. The preprocessing is chosen with no regard to the coding, so a sweep over that can share it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from llknn.defaults import resolve
from llknn.definitions import SettingValue
from llknn.errors import InputError
from llknn.parallel import Map
from llknn.settings import (
    AUTO,
    MFA,
    PREPROCESSING,
    AskedSettings,
    Settings,
    keeps_zeros,
    names_under,
)
from llknn.splits import Split
from llknn.training_set import TrainingSet
from llknn.tuning.candidates import Candidates, Step
from llknn.tuning.judge import Judge, SoftErrors
from llknn.tuning.race import Race
from llknn.tuning.trials import Trials

# Where no row can be held out, no column may drown the others, and there is no metric to learn.
_UNRACED = {"scale": "robust", "within_ridge": None, "between_power": 0.0}
# No candidate names these, but their `auto` follows from a setting that candidates do name.
_FOLLOWER_OF = {"scale": "lift", "n_components": "mfa_pca"}
_READOUT = ("rule", "top_k")  # These have no `auto`, so only tuning chooses them.


class _Effort(NamedTuple):
    judged_share: float  # Of the training rows, but within the next two.
    fewest_judged: int
    most_judged: int
    patience: float


_DEFAULT_EFFORT, _TUNING_EFFORT = _Effort(0.2, 600, 3000, 1.0), _Effort(0.8, 400, 6400, 1.7)


@dataclass(frozen=True)
class Search:
    """How candidates are compared."""

    is_tuning: bool = False  # Whether the long list is raced.
    spread: Map = map
    judge: Judge = field(default_factory=SoftErrors)
    folds: int | Sequence[Split] | None = None  # A number of them, or given splits.


@dataclass(frozen=True)
class Choice:
    settings: Settings
    chosen: dict[str, SettingValue]  # Naming these too gives the same settings, with no race.
    merit: float | None  # Under tuning: the judge's. Being the best of many, it is a little high.
    n_tried: int


def choose_settings(
    training: TrainingSet, asked: Sequence[AskedSettings], device: str
) -> list[Settings]:
    """By the short list, for points that agree in `preprocessing_key`."""
    chooser = Chooser(training, asked[0], device)
    return [chooser.choose(each).settings for each in asked]


class Chooser:
    """For one training set, and points that agree with the `first` in `preprocessing_key`."""

    def __init__(
        self, training: TrainingSet, first: AskedSettings, device: str, search: Search | None = None
    ) -> None:
        self._training, self._first, self._device = training, first, device
        self._search, self._n_rows = search or Search(), training.n_all_rows or len(training)
        self._is_linear = self._resolve(first).kernel == "linear"

    def choose(self, asked: AskedSettings, fixed: frozenset[str] = frozenset()) -> Choice:
        """Tuning leaves `rule` and `top_k` alone if they are among the `fixed`."""
        base = replace(asked, **self._preprocessing)
        raced = ["alpha", "beta"] + ["gamma"] * (not self._is_linear)
        if self._search.is_tuning:
            raced += ["lam", *_READOUT]
        elif self._is_linear:
            raced = []
        left_open = [name for name in raced if name in _READOUT or getattr(asked, name) == AUTO]
        left_open = [name for name in left_open if name not in fixed]
        # A plain fit judges by the plain vote, so that a sweep over the readout shares its solves.
        judged = base if self._search.is_tuning else replace(base, rule="vote", top_k=None)
        coding = self._bound_winner(judged, raced, left_open, attrgetter("for_coding"))
        settings, chosen = self._resolve(replace(base, **coding)), self._preprocessing | coding
        if not self._search.is_tuning:
            return Choice(settings, chosen, None, 0)
        if not self._race.trials.parts:
            raise InputError(
                "no training row can be held out to choose settings: a class needs rows that are "
                "neither identical nor all of one group"
            )
        return Choice(settings, chosen, self._race.merit(settings), self._race.trials.n_tried)

    @cached_property
    def _preprocessing(self) -> dict:
        first, raced = self._first, ["power", "scale"]
        if self._search.is_tuning or not self._is_linear:
            raced += ["n_components"] * (first.reduce != "none")
            raced += ["within_ridge", "between_power"] * (first.reduce in ("pca", AUTO))
        raced += ["lift"] * self._search.is_tuning
        left_open = [name for name in raced if getattr(first, name) == AUTO]
        own: dict = {name: getattr(first, name) for name in names_under(PREPROCESSING, MFA)}
        base = AskedSettings(**own, kernel="linear" if self._is_linear else "rbf")
        steps_of = attrgetter("for_preprocessing")
        chosen = self._bound_winner(base, raced, left_open, steps_of, provisional=("alpha", "beta"))
        if left_open and not self._race.trials.parts:
            unraced = _UNRACED | ({"scale": chosen.get("scale")} if self._are_sparse else {})
            chosen |= {name: unraced[name] for name in left_open if name in unraced}
        return chosen

    def _bound_winner(
        self,
        base: AskedSettings,
        raced: list[str],
        left_open: list[str],
        steps_of: Callable[[Candidates], list[Step]],
        provisional: Sequence[str] = (),
    ) -> dict:
        """Values for those of the `raced` settings that `base` has `left_open`.

        Candidates may change the `provisional` ones too, but only for the time of this race.
        """
        if not left_open:
            return {}
        steps = steps_of(self._candidates) if self._race.trials.parts else []
        named = [name for name in raced if name not in left_open]
        named += [_FOLLOWER_OF[name] for name in raced if name in _FOLLOWER_OF]
        named = [name for name in named if getattr(base, name) != AUTO]
        unnamed = replace(base, **{name: getattr(AskedSettings, name) for name in named})
        winner = self._winner(unnamed, [*raced, *provisional], steps)
        if any(getattr(winner, name) != getattr(base, name) for name in named):
            winner = self._winner(base, [*left_open, *provisional], steps)
        return {name: getattr(winner, name) for name in left_open}

    def _winner(self, asked: AskedSettings, free: list[str], steps: list[Step]) -> Settings:
        if asked.scale == AUTO and self._are_sparse:
            asked = replace(asked, scale=self._candidates.sparse_scale)
        holder = self._resolve(asked)
        for step in steps:
            askings = {holder: asked}
            for changes in step.changes(holder):
                own: dict = {name: value for name, value in changes.items() if name in free}
                changed = replace(asked, **own)
                askings.setdefault(self._resolve(changed), changed)
            holder = self._race.winner(holder, list(askings), step.lead)
            asked = askings[holder]
        return holder

    def _resolve(self, asked: AskedSettings) -> Settings:
        return resolve(asked, self._n_rows, self._training.n_classes, self._device)

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates.of(
            self._race.trials.encoded_rows(),
            self._n_rows,
            is_long=self._search.is_tuning,
            is_linear=self._is_linear,
            are_sparse=self._are_sparse,
            may_be_counts=not (self._first.shift or self._training.categorical),
        )

    @property
    def _are_sparse(self) -> bool:
        return keeps_zeros(self._first) and self._training.is_sparse

    @cached_property
    def _race(self) -> Race:
        search = self._search
        share, fewest, most, patience = _TUNING_EFFORT if search.is_tuning else _DEFAULT_EFFORT
        n_judged = min(max(int(share * self._n_rows), fewest), most)
        trials = Trials(
            self._training,
            n_judged,
            search.judge,
            search.folds,
            self._first.seed,
            are_sparse=self._are_sparse,
        )
        return Race(trials, search.spread, patience)
