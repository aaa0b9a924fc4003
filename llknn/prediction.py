"""What a model makes of some samples. The estimator, the block task and `explain` all read this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from llknn.acceptance import Acceptance
from llknn.calibration import Calibration
from llknn.novelty import Familiarity, is_novel
from llknn.rules import Scores, leading_classes, winners
from llknn.settings import Settings, for_rule
from llknn.solved import Solved


@dataclass(frozen=True)
class Ranking:
    """Each sample's best classes. The arrays are (samples, places)."""

    classes: np.ndarray  # Those with a positive score, best first, padded with -1.
    scores: np.ndarray
    # The label, then the other `classes`. The two differ only where no score is positive.
    places: np.ndarray
    probabilities: np.ndarray | None  # Of `places`, and 0 for the padding.


@dataclass(frozen=True)
class Verdict:
    """One rule's scores, and all that follows from them."""

    scores: Scores
    calibration: Calibration | None  # Without one there are no probabilities.

    @cached_property
    def labels(self) -> np.ndarray:
        """Class indices, (samples,)."""
        return winners(self.scores)

    def probabilities(self) -> np.ndarray | None:
        """Of every class, (samples, classes)."""
        return self.calibration.dense(self.scores) if self.calibration else None

    def ranking(self, n_places: int) -> Ranking:
        if n_places not in self._rankings:
            self._rankings[n_places] = self._rank(n_places)
        return self._rankings[n_places]

    @cached_property
    def _rankings(self) -> dict[int, Ranking]:
        return {}

    def _rank(self, n_places: int) -> Ranking:
        classes, scores = leading_classes(self.scores, n_places)
        places = np.column_stack([self.labels, classes[:, 1:]])
        chances = self.calibration.of_classes(self.scores, places) if self.calibration else None
        return Ranking(classes, scores, places, chances)


@dataclass(frozen=True)
class Prediction:
    """Of one point's settings. Every array and matrix has a row for each sample."""

    rule: str  # The rule that labels.
    verdicts: dict[str, Verdict]  # By rule.
    gap: np.ndarray  # The larger, where the rules' own `beta` needed two solves.
    n_iter: np.ndarray
    n_neighbors: np.ndarray  # The training rows that the code could use, and its gap covers.
    nearest: np.ndarray  # The nearest training row's number.
    nearest_label: np.ndarray  # Its class index.
    by_nearest_row: np.ndarray  # No positive entry in the code, so the nearest row decided.
    activations: Scores  # The code's non-zeros in each class, before the cut-off.
    codes: scipy.sparse.csr_matrix | None
    cues: np.ndarray  # (samples, 3): what the novelty is made of.
    # The share of held-out training rows that look more familiar. NaN if the model has held none
    # out. `novelty.is_novel` tells which are beyond nearly all.
    novelty: np.ndarray
    # Not novel, and with `min_precision` also confident enough.
    accepted: np.ndarray

    @property
    def chosen(self) -> Verdict:
        return self.verdicts[self.rule]

    @classmethod
    def of(
        cls,
        solves: Mapping[str, Solved],
        settings: Settings,
        calibrations: Mapping[str, Calibration],
        *,
        familiarity: Familiarity | None = None,
        acceptance: Acceptance | None = None,
        keep_codes: bool = False,
    ) -> "Prediction":
        """From the solve that each rule reads. The rule of `settings` must be among them."""
        verdicts = {
            rule: Verdict(
                solved.scores(rule, for_rule(settings, rule).top_k), calibrations.get(rule)
            )
            for rule, solved in solves.items()
        }
        chosen = solves[settings.rule]
        gap = np.max([solved.encoding.gap for solved in solves.values()], axis=0)
        novelty = familiarity.novelty(chosen.cues) if familiarity else np.full(len(gap), np.nan)
        accepted = ~is_novel(novelty)
        if settings.min_precision is not None:
            accepted &= _is_confident(verdicts[settings.rule], acceptance)
        return cls(
            rule=settings.rule,
            verdicts=verdicts,
            gap=np.minimum(gap, np.finfo(np.float64).max),  # JSON has no infinity.
            n_iter=chosen.encoding.n_iter,
            n_neighbors=chosen.encoding.n_neighbors,
            nearest=chosen.encoding.nearest,
            nearest_label=chosen.nearest_label,
            by_nearest_row=chosen.by_nearest_row,
            activations=chosen.ranked.scores(np.ones(len(chosen.ranked.value)), None),
            codes=chosen.encoding.codes.copy() if keep_codes else None,
            cues=chosen.cues,
            novelty=novelty,
            accepted=accepted,
        )

    @classmethod
    def stack(cls, parts: Sequence["Prediction"]) -> "Prediction":
        """The samples of `parts`, one after another."""
        first = parts[0]
        if len(parts) == 1:
            return first
        verdicts = {
            rule: replace(verdict, scores=_stacked([part.verdicts[rule].scores for part in parts]))
            for rule, verdict in first.verdicts.items()
        }
        by_sample: dict = {
            name: _stacked([getattr(part, name) for part in parts]) for name in first.by_sample()
        }
        return replace(first, verdicts=verdicts, **by_sample)

    def take(self, samples: np.ndarray) -> "Prediction":
        """These samples, in this order."""
        verdicts = {
            rule: replace(verdict, scores=verdict.scores[samples])
            for rule, verdict in self.verdicts.items()
        }
        by_sample: dict = {name: values[samples] for name, values in self.by_sample().items()}
        return replace(self, verdicts=verdicts, **by_sample)

    def by_sample(self) -> dict[str, np.ndarray | scipy.sparse.csr_matrix]:
        """Its arrays and matrices, but for the verdicts' scores."""
        return {name: value for name, value in vars(self).items() if hasattr(value, "shape")}


def _is_confident(verdict: Verdict, acceptance: Acceptance | None) -> np.ndarray:
    """Nothing is, where no threshold has been proven."""
    if acceptance is None or acceptance.threshold is None or verdict.calibration is None:
        return np.zeros(verdict.scores.shape[0], bool)
    return verdict.calibration.confidence(verdict.scores) >= acceptance.threshold


def _stacked(parts: list) -> np.ndarray | scipy.sparse.csr_matrix:
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts, format="csr")
    return np.concatenate(parts)
