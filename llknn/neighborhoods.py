"""Coding samples over their nearest training rows: search, solve, and widen where it is close.

Most samples are decided by a few rows, so the first search finds only those. The samples whose
vote is then close are searched again, for the most rows that they may have.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from llknn.devices.cpu import Device
from llknn.parallel import batches
from llknn.settings import ALL, All, CodingSettings
from llknn.solvers.engine import GAP_MARGIN, Encoding, Engine, objective_of
from llknn.solvers.groups import Penalties, Stopping
from llknn.solvers.local_problem import ProblemSettings
from llknn.solvers.plan import Plan
from llknn.solvers.widening import Entries, Ladder, Nearest, Outcomes, solve_neighborhoods
from llknn.training_rows import SearchableRows, TrainingRows

# The sizes below the setting `neighbors` that a neighbourhood goes through, each with the lead at
# which a sample stays. They were chosen by leave-one-out on the training rows of seven data sets.
CLEAR_LEADS = {16: 0.6, 128: 0.2, 512: 0.1}
# From this `alpha` on, a code averages its rows, and the first size would cut that short.
AVERAGING_ALPHA, _AVERAGING_LEADS = 1.0, {128: 0.4, 512: 0.1}
# A search through the index reads much of the model, so it pays to share that among many samples.
_BATCH_ROWS, _INDEXED_BATCH_ROWS = 2048, 32_768
# The most nearest rows, or probed cells, of all samples together that are held at once.
_SEARCHED_AT_ONCE = 1 << 22
# A problem that needs more is so ill-conditioned that rounding may make it diverge.
_FLOAT32_SWEEPS = 2000


def _ladders(most: int, alpha: float, *, widens: bool) -> list[Ladder]:
    """One for each search."""
    leads = CLEAR_LEADS if alpha < AVERAGING_ALPHA else _AVERAGING_LEADS
    sizes = [size for size in leads if widens and size < most]
    whole = Ladder(np.array([*sizes, most]), np.array([*map(leads.get, sizes), 0.0]))
    if not sizes:
        return [whole]
    return [Ladder(*(part[steps] for part in whole)) for steps in (slice(1), slice(1, None))]


def search_counts(settings: CodingSettings) -> list[int]:
    """The rows that each search of a classifier looks for."""
    ladders = _ladders(int(settings.neighbors), settings.alpha, widens=True)
    return [int(ladder.sizes[-1]) for ladder in ladders]


def batch_rows(n_rows: int) -> int:
    """The most samples that are solved together, for this many training rows."""
    return _INDEXED_BATCH_ROWS if TrainingRows.needs_index(n_rows) else _BATCH_ROWS


def working_bytes(n_samples: int, width: int, most: int) -> int:
    """About the most that solving one batch holds at a time, beside its codes."""
    candidates = 3 * 8 * min(n_samples * most, _SEARCHED_AT_ONCE)
    return candidates + 4 * (2 * n_samples * width + 2 * most * (most + width))


def cpu_only_note(device: str, neighbors: int | All) -> str | None:
    if device == "cpu" or neighbors == ALL:
        return None
    return (
        f"a model with neighbors {neighbors} runs on the CPU; for device {device}, fit one with "
        "neighbors all"
    )


class NeighborhoodEngine:
    """The counterpart of `Engine`, for a number of `neighbors`. It runs on the CPU.

    Without `labels` there is no vote to go by, and every sample gets all its neighbours.
    """

    def __init__(
        self,
        rows: SearchableRows,
        labels: np.ndarray | None,
        n_classes: int,
        settings: CodingSettings,
        plan: Plan | None = None,
    ) -> None:
        self._rows, self.objective, self._n_classes = rows, objective_of(settings), n_classes
        self._labels = np.zeros(len(rows), np.uint8) if labels is None else labels
        most = min(int(settings.neighbors), len(rows))
        self._ladders = _ladders(most, settings.alpha, widens=labels is not None)
        self._problem_settings = ProblemSettings(
            gamma=settings.gamma if settings.kernel == "rbf" else 0.0,
            alpha=settings.alpha,
            beta=settings.beta,
            sigma=settings.sigma,
            normalize_prior=settings.normalize_prior,
        )
        self.batch_rows = batch_rows(len(rows))
        if plan is None:
            assert isinstance(rows, TrainingRows)
            searches = rows.measure_probes([int(ladder.sizes[-1]) for ladder in self._ladders])
            plan = Plan("working-set", use_gram=False, rho=1.0, searches=searches)
        self.plan = plan

    def on(self, _device: Device) -> "NeighborhoodEngine":
        return self

    def solve(
        self,
        samples: np.ndarray,
        *,
        start: scipy.sparse.csr_matrix | None = None,
        forbidden: np.ndarray | None = None,
    ) -> Encoding:
        """Code `samples` (samples, n), each without its `forbidden` row. A `start` is not used."""
        forbidden = np.full(len(samples), -1) if forbidden is None else forbidden.astype(np.int64)
        widest = self.plan.searches[-1].n_probes if self.plan.searches else 0
        groups = self._rows.groups(samples, widest)
        solved = [each for group in groups for each in self._widen(samples, forbidden, group)]
        positions, parts = zip(*solved, strict=True)
        return Encoding.stack(list(parts)).take(np.argsort(np.concatenate(positions)))

    def _widen(
        self, samples: np.ndarray, forbidden: np.ndarray, pending: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Encoding]]:
        """The codes of the samples at the positions `pending`, in parts, with their positions."""
        for number, ladder in enumerate(self._ladders):
            n_probes = self.plan.searches[number].n_probes if self.plan.searches else None
            most, still_close = int(ladder.sizes[-1]), [pending[:0]]
            for searched in batches(pending, _SEARCHED_AT_ONCE // max(most, n_probes or 0)):
                own = samples[searched]
                nearest = self._rows.search(own, ladder.sizes, forbidden[searched], n_probes)
                for part in batches(np.arange(len(own)), max(1, self._rows.window_rows // most)):
                    encoding = self._code(own[part], nearest[part], ladder)
                    stays = (encoding.n_neighbors > 0) | (ladder.clear_leads[-1] == 0)
                    yield searched[part][stays], encoding.take(np.flatnonzero(stays))
                    still_close.append(searched[part][~stays])
            pending = np.concatenate(still_close)

    def _code(self, samples: np.ndarray, nearest: np.ndarray, ladder: Ladder) -> Encoding:
        """In the rows' precision, and in float64 where rounding keeps a sample from `tol`."""
        objective = self.objective
        # The lasso's gap is first order in rounding errors, so float32 cannot certify it.
        if objective.alpha == 0 or self._rows.dtype == np.float64:
            return self._code_in(np.float64, samples, nearest, ladder)
        with np.errstate(over="ignore"):  # What overflows gets no certificate.
            found = self._code_in(np.float32, samples, nearest, ladder)
        is_short = found.gap > objective.tol
        if not len(again := np.flatnonzero(is_short & (found.n_iter < objective.max_iter))):
            return found
        order = np.arange(len(samples))
        order[again] = len(samples) + np.arange(len(again))
        precise = self._code_in(np.float64, samples[again], nearest[again], ladder)
        return Encoding.stack([found, precise]).take(order)

    def _code_in(
        self, dtype: type, samples: np.ndarray, nearest: np.ndarray, ladder: Ladder
    ) -> Encoding:
        objective, n_samples = self.objective, len(samples)
        max_sweeps = min(objective.max_iter, _FLOAT32_SWEEPS if dtype == np.float32 else np.inf)
        rows, places = self._rows.window(nearest, dtype)
        outcomes = Outcomes(
            size=np.empty(n_samples, np.int64),
            gap=np.zeros(n_samples),
            sweeps=np.empty(n_samples, np.int64),
            n_entries=np.empty(n_samples, np.int64),
            overlap=np.zeros(n_samples),
        )
        entries = Entries(np.empty(nearest.size, np.int64), *np.empty((2, nearest.size)))
        solve_neighborhoods(
            samples=np.ascontiguousarray(samples, dtype),
            rows=rows,
            nearest=Nearest(places, self._labels[nearest].astype(np.int64), self._n_classes),
            ladder=ladder,
            settings=self._problem_settings,
            penalties=Penalties(objective.lam / 2, objective.alpha),
            stopping=Stopping(GAP_MARGIN * objective.tol, int(max_sweeps), 0.0),
            outcomes=outcomes,
            entries=entries,
        )
        bounds = np.r_[0, np.cumsum(outcomes.n_entries)]
        used, values, drops = (part[: bounds[-1]].copy() for part in entries)
        row_numbers = nearest[np.repeat(np.arange(n_samples), outcomes.n_entries), used]
        return Encoding(
            codes=scipy.sparse.csr_matrix(
                (values, row_numbers, bounds), (n_samples, len(self._rows))
            ),
            gap=np.nan_to_num(outcomes.gap, nan=np.inf),
            n_iter=outcomes.sweeps,
            nearest=np.maximum(nearest[:, 0], 0),
            n_neighbors=outcomes.size,
            residual_drops=drops,
            overlap=outcomes.overlap,
        )


AnyEngine = Engine | NeighborhoodEngine
