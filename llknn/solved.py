"""From the codes of a batch of samples to its classes' scores."""

from functools import cached_property

import numpy as np

from llknn.novelty import remoteness_of
from llknn.rules import NO_EVIDENCE, RankedCodes, Scores, mean_terms, rank_codes, with_fallback
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.engine import Encoding
from llknn.solvers.overlap import overlaps


class Solved:
    """One solve of one batch, which serves every `top_k` and both rules."""

    def __init__(
        self,
        dictionary: Dictionary | None,
        samples: np.ndarray,
        encoding: Encoding,
        *,
        labels: np.ndarray,
        class_sizes: np.ndarray,
        is_blank: np.ndarray,
        is_lifted: bool = False,
        is_balanced: bool = False,
    ) -> None:
        """Without a `dictionary`, the `encoding` must hold its residual drops and overlaps."""
        self.encoding, self._dictionary, self._samples = encoding, dictionary, samples
        self.ranked: RankedCodes = rank_codes(encoding.codes, labels, class_sizes)
        # A code with no positive entry supports no class, so the nearest row decides.
        self.by_nearest_row = ~self.ranked.has_positive()
        self.nearest_label = labels[encoding.nearest]
        self._is_blank, self._is_lifted = is_blank, is_lifted
        self._sizes_to_balance = class_sizes if is_balanced else None
        self._mean_terms, self._mean_depth = np.empty(0), 0.0

    def terms(self, rule: str, top_k: int | None) -> np.ndarray:
        """What each ranked entry adds to its class's score, if the cut-off keeps it."""
        terms = self.ranked.value if rule == "vote" else self._residual_drops(top_k)
        if self._sizes_to_balance is not None:
            terms = self.ranked.balanced(terms, top_k, self._sizes_to_balance)
        if self._is_blank.any():
            return terms * np.where(self._is_blank, NO_EVIDENCE, 1)[self.ranked.sample]
        return terms

    def _residual_drops(self, top_k: int | None) -> np.ndarray:
        if self._dictionary is None:
            return np.asarray(self.encoding.residual_drops)[self.ranked.entry]
        if (top_k or np.inf) > self._mean_depth:
            self._mean_terms = mean_terms(self.ranked, self._dictionary, self._samples, top_k)
            self._mean_depth = top_k or np.inf
        return self._mean_terms

    def scores(self, rule: str, top_k: int | None) -> Scores:
        scores = self.ranked.scores(self.terms(rule, top_k), top_k)
        return with_fallback(scores, self.by_nearest_row, self.nearest_label)

    @cached_property
    def cues(self) -> np.ndarray:
        """What `novelty` goes by, (samples, 3)."""
        samples, overlap = self._samples, self.encoding.overlap
        if self._dictionary is not None:
            overlap = overlaps(self._dictionary, samples, self.encoding.codes)
        remoteness = remoteness_of(samples[:, -1]) if self._is_lifted else np.zeros(len(samples))
        remoteness[self._is_blank] = np.inf
        return np.column_stack([self.ranked.best_votes(), np.asarray(overlap), remoteness])
