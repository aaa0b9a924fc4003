"""How unlike the training rows a sample is, and whether a batch holds too many such samples.

Three cues come with every code. A familiar sample has a large vote for one class, and a large
overlap with its reconstruction; each is standardised on held-out rows, and the two are summed.
Unit length hides a sample that is merely far out, so its length counts too, once that is beyond
nearly all held-out rows'. No cue looks at a held-out row's own label.
"""

from dataclasses import dataclass, replace

import numpy as np

# The columns of an array of cues. A blank sample's remoteness is infinite.
BEST_VOTE, OVERLAP, REMOTENESS = range(3)
# A sample is novel if a larger share of the held-out rows than this looks more familiar.
NOVEL_ABOVE = 0.99
_KEPT_QUANTILES = 501
_LEAST_SPREAD = 1e-3  # Less than this is rounding.
# Drift is this many times the usual share of novel rows, and this unlikely by chance.
_DRIFT_FACTOR, _DRIFT_CHANCE = 3, 1e-3


@dataclass(frozen=True)
class Drift:
    """The novel rows among some samples, against the share that training rows would have."""

    n_novel: int
    n_samples: int
    usual_share: float
    has_drifted: bool  # Far more are novel, so a promised precision may no longer hold.


@dataclass(frozen=True)
class Familiarity:
    """What the cues of `n_rows` held-out training rows looked like."""

    n_rows: int
    spreads: list[float]  # Of each cue.
    remote_from: float  # The remoteness from which it counts.
    quantiles: list[float]  # Of their strangeness, evenly spaced from the least to the most.

    @classmethod
    def of(cls, cues: np.ndarray) -> "Familiarity | None":
        """From held-out rows' `cues` (rows, 3), unless they are too few to have a spread."""
        cues = cues[np.isfinite(cues).all(axis=1)]
        if len(cues) < 2:
            return None
        spreads = np.maximum(cues.std(axis=0), _LEAST_SPREAD).tolist()
        scales = cls(len(cues), spreads, float(np.quantile(cues[:, REMOTENESS], NOVEL_ABOVE)), [])
        shares = np.linspace(0, 1, min(len(cues), _KEPT_QUANTILES))
        return replace(scales, quantiles=np.quantile(scales._strangeness(cues), shares).tolist())

    def novelty(self, cues: np.ndarray) -> np.ndarray:
        """For each sample, the share of held-out rows that look more familiar.

        It is interpolated between those rows, so that rounding cannot move it by a whole step.
        """
        values, n_below = np.unique(self.quantiles, return_index=True)
        strangeness = np.nan_to_num(self._strangeness(cues), nan=np.inf)
        return np.interp(strangeness, values, n_below / (len(self.quantiles) - 1), right=1.0)

    def drift(self, n_novel: int, n_samples: int) -> Drift:
        """Judge `n_novel` samples for which `is_novel` holds, among `n_samples`."""
        from scipy.special import betaln

        # The limit is a rank among few rows, so the true share beyond it has a beta distribution.
        beyond = 1 + (1 - NOVEL_ABOVE) * (self.n_rows - 1)
        within, usual_share = self.n_rows + 1 - beyond, beyond / (self.n_rows + 1)
        has_drifted = n_novel > _DRIFT_FACTOR * usual_share * n_samples
        if has_drifted:  # Then the beta-binomial tail. SciPy's takes a second to import.
            novel = np.arange(n_novel, min(n_samples, n_novel + 1_000_000) + 1)
            others = n_samples - novel
            ways = -np.log(n_samples + 1) - betaln(novel + 1, others + 1)
            chances = np.exp(
                ways + betaln(novel + beyond, others + within) - betaln(beyond, within)
            )
            has_drifted = bool(chances.sum() < _DRIFT_CHANCE)
        return Drift(n_novel, n_samples, usual_share, bool(has_drifted))

    def _strangeness(self, cues: np.ndarray) -> np.ndarray:
        excess = np.maximum(cues[:, REMOTENESS] - self.remote_from, 0)
        return (
            excess / self.spreads[REMOTENESS]
            - cues[:, BEST_VOTE] / self.spreads[BEST_VOTE]
            - cues[:, OVERLAP] / self.spreads[OVERLAP]
        )


def is_novel(novelty: np.ndarray) -> np.ndarray:
    """Whether each is more novel than nearly all known rows. An unknown novelty, NaN, is not."""
    return novelty > NOVEL_ABOVE


def remoteness_of(lifts: np.ndarray) -> np.ndarray:
    """About the logarithm of unit rows' former length, from what is left of their lift column."""
    return -np.log(np.maximum(lifts, np.finfo(np.float32).tiny), dtype=np.float64)
