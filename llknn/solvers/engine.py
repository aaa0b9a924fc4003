"""Coding samples over one dictionary: precision, batches, and finishing what a solver leaves."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from llknn.settings import CodingSettings
from llknn.solvers.admm import Admm
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.fista import Fista
from llknn.solvers.plan import Plan
from llknn.solvers.problem import Objective, Solution, pose
from llknn.solvers.working_set import WorkingSet

# Solvers aim this far below `tol`, so that a gap recomputed in another order still meets it.
_MARGIN = 0.9
# Up to this many elements float64 costs nothing, and hides a batch's effect on rounding.
_TINY = 4096
_SAFE_MAGNITUDES = (1e-6, 1e6)


@dataclass(frozen=True)
class Encoding:
    """Codes, with the certificate of each."""

    codes: scipy.sparse.csr_matrix  # (samples, training rows), float64
    gap: np.ndarray  # The duality gap over P(v). A sample is solved where it is at most `tol`.
    n_iter: np.ndarray  # Iterations, or sweeps of the working set.
    nearest: np.ndarray  # The nearest training row.

    @classmethod
    def stack(cls, parts: list["Encoding"]) -> "Encoding":
        return cls(
            scipy.sparse.vstack([part.codes for part in parts], format="csr"),
            *(
                np.concatenate([getattr(part, name) for part in parts])
                for name in ("gap", "n_iter", "nearest")
            ),
        )


def objective_of(settings: CodingSettings) -> Objective:
    return Objective(
        lam=float(settings.lam),
        alpha=float(settings.alpha),
        beta=float(settings.beta),
        sigma=float(settings.sigma),
        normalize_prior=settings.normalize_prior,
        tol=settings.tol,
        max_iter=settings.max_iter,
    )


def dictionary_form(rows: np.ndarray, settings: CodingSettings) -> tuple[float | None, type]:
    """The `gamma` and precision of the dictionary that these settings need."""
    gamma = float(settings.gamma) if settings.kernel == "rbf" else None
    # The lasso's gap is first order in rounding errors, so float32 cannot certify it.
    return gamma, np.float64 if settings.alpha == 0 or rows.size <= _TINY else np.float32


def make_dictionary(rows: np.ndarray, settings: CodingSettings) -> Dictionary:
    gamma, dtype = dictionary_form(rows, settings)
    smallest, largest = _SAFE_MAGNITUDES
    if not smallest < max(rows.max(), -rows.min()) < largest:
        dtype = np.float64
    return Dictionary(rows, gamma, dtype)


def batch_rows(n_training_rows: int) -> int:
    """Samples solved together. It depends on shape alone, so results repeat to the bit."""
    return min(256, max(128, (1 << 24) // n_training_rows))


class Engine:
    """Holds what a solver sets up once a model. `solve` may be called from many threads."""

    def __init__(self, dictionary: Dictionary, objective: Objective, plan: Plan) -> None:
        self.dictionary, self.objective, self.plan = dictionary, objective, plan
        self._solver: Admm | Fista | WorkingSet
        if plan.solver == "admm":
            self._solver = Admm(dictionary, objective.alpha, plan.rho)
        elif plan.solver == "fista":
            self._solver = Fista(dictionary)
        else:
            self._solver = WorkingSet(dictionary, plan.use_gram)

    def __reduce__(self) -> tuple[type, tuple]:
        return Engine, (self.dictionary, self.objective, self.plan)

    def solve(
        self,
        samples: np.ndarray,
        *,
        start: scipy.sparse.csr_matrix | None = None,
        forbidden: np.ndarray | None = None,
    ) -> Encoding:
        """Code `samples` (samples, n), from the codes `start`, each without its `forbidden` row."""
        if start is None:
            start = scipy.sparse.csr_matrix((len(samples), self.dictionary.size))
        barred = np.full(len(samples), -1) if forbidden is None else forbidden.astype(np.int64)
        step = batch_rows(self.dictionary.size)
        if len(samples) <= step:
            return self._solve_batch(samples, start, barred)
        batches = (slice(first, first + step) for first in range(0, len(samples), step))
        return Encoding.stack([self._solve_batch(samples[b], start[b], barred[b]) for b in batches])

    def _solve_batch(
        self, samples: np.ndarray, start: scipy.sparse.csr_matrix, forbidden: np.ndarray
    ) -> Encoding:
        aim = replace(self.objective, tol=_MARGIN * self.objective.tol)
        # Whatever overflows float32 gets no certificate, and is solved again below.
        with np.errstate(over="ignore", invalid="ignore"):
            problem = pose(self.dictionary, aim, samples, forbidden)
            solution = self._solver.solve(problem, start.astype(self.dictionary.dtype))
        codes, gap, n_iter = solution.codes.astype(np.float64), solution.gap, solution.n_iter
        left = np.flatnonzero(~(gap <= self.objective.tol) & (n_iter < aim.max_iter))
        if len(left):
            budget = replace(aim, max_iter=aim.max_iter - int(n_iter[left].min()))
            finished, problem.nearest[left] = self._finish(
                budget, samples[left], codes[left], forbidden[left]
            )
            order = np.arange(len(samples))
            order[left] = len(samples) + np.arange(len(left))
            codes = scipy.sparse.vstack([codes, finished.codes], format="csr")[order]
            gap[left] = finished.gap
            n_iter[left] += finished.n_iter
        codes.sort_indices()
        return Encoding(codes, np.nan_to_num(gap, nan=np.inf), n_iter, problem.nearest)

    def _finish(
        self,
        objective: Objective,
        samples: np.ndarray,
        start: scipy.sparse.csr_matrix,
        forbidden: np.ndarray,
    ) -> tuple[Solution, np.ndarray]:
        """Where rounding or a stall stopped a solver, the working set goes on in float64."""
        precise = self.dictionary.in_float64
        if not np.isfinite(start.data).all():
            start = scipy.sparse.csr_matrix(start.shape)
        problem = pose(precise, objective, samples, forbidden)
        return WorkingSet(precise, use_gram=False).solve(problem, start), problem.nearest
