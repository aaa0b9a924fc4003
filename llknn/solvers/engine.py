"""Coding samples over one dictionary: precision, batches, and finishing what a solver leaves."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from llknn.devices.cpu import CPU, Device
from llknn.precision import is_safe_in_float32
from llknn.settings import CodingSettings
from llknn.solvers.admm import Admm
from llknn.solvers.dictionary import Dictionary
from llknn.solvers.fista import Fista
from llknn.solvers.lockstep import BLOCK_BYTES, Lockstep
from llknn.solvers.plan import Plan
from llknn.solvers.problem import Objective, Solution, pose
from llknn.solvers.working_set import WorkingSet

# Solvers aim this far below `tol`, so that a gap recomputed in another order still meets it.
GAP_MARGIN = 0.9
# Up to this many elements float64 costs nothing, and hides a batch's effect on rounding.
_TINY = 4096
# No solver holds more arrays of a batch's size than this.
_BATCH_ARRAYS = 14


@dataclass(frozen=True)
class Encoding:
    """Codes, with the certificate of each."""

    codes: scipy.sparse.csr_matrix  # (samples, training rows), float64
    gap: np.ndarray  # The duality gap over P(v). A sample is solved where it is at most `tol`.
    n_iter: np.ndarray  # Iterations, or sweeps of the working set.
    nearest: np.ndarray  # The nearest training row's number.
    n_neighbors: np.ndarray  # The rows that the code could use, and that its gap covers.
    # The mean rule's term for each entry of `codes.data`, where the solver has found them.
    residual_drops: np.ndarray | None = None
    overlap: np.ndarray | None = None  # Each sample's `x.Bv`, likewise.

    @classmethod
    def stack(cls, parts: list["Encoding"]) -> "Encoding":
        if len(parts) == 1:
            return parts[0]
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name, value in vars(parts[0]).items()
            if isinstance(value, np.ndarray)
        }
        return cls(scipy.sparse.vstack([part.codes for part in parts], format="csr"), **arrays)

    def take(self, samples: np.ndarray) -> "Encoding":
        """These samples, in this order."""
        codes, lengths = self.codes, np.diff(self.codes.indptr)[samples]
        bounds = np.r_[0, np.cumsum(lengths)]
        entries = np.repeat(codes.indptr[samples] - bounds[:-1], lengths) + np.arange(bounds[-1])
        taken = codes.data[entries], codes.indices[entries], bounds
        return Encoding(
            scipy.sparse.csr_matrix(taken, (len(samples), codes.shape[1])),
            self.gap[samples],
            self.n_iter[samples],
            self.nearest[samples],
            self.n_neighbors[samples],
            None if self.residual_drops is None else self.residual_drops[entries],
            None if self.overlap is None else self.overlap[samples],
        )


def objective_of(settings: CodingSettings) -> Objective:
    return Objective(
        lam=settings.lam,
        alpha=settings.alpha,
        beta=settings.beta,
        sigma=settings.sigma,
        normalize_prior=settings.normalize_prior,
        tol=settings.tol,
        max_iter=settings.max_iter,
    )


def dictionary_form(rows: np.ndarray, settings: CodingSettings) -> tuple[float | None, type]:
    """The `gamma` and precision of the dictionary that these settings need."""
    gamma = settings.gamma if settings.kernel == "rbf" else None
    # The lasso's gap is first order in rounding errors, so float32 cannot certify it.
    return gamma, np.float64 if settings.alpha == 0 or rows.size <= _TINY else np.float32


def make_dictionary(rows: np.ndarray, settings: CodingSettings, device: Device) -> Dictionary:
    gamma, dtype = dictionary_form(rows, settings)
    if not is_safe_in_float32(max(rows.max(), -rows.min())):
        dtype = np.float64
    return Dictionary(rows, gamma, dtype, device)


def _working_set(dictionary: Dictionary, use_gram: bool) -> WorkingSet | Lockstep:
    return (WorkingSet if dictionary.device is CPU else Lockstep)(dictionary, use_gram)


class Engine:
    """Holds what a solver sets up once a model. `solve` may be called from many threads."""

    def __init__(self, dictionary: Dictionary, objective: Objective, plan: Plan) -> None:
        self.dictionary, self.objective, self.plan = dictionary, objective, plan
        self.batch_rows = dictionary.device.batch_rows(dictionary.size)
        self._solver: Admm | Fista | WorkingSet | Lockstep
        if plan.solver == "admm":
            self._solver = Admm(dictionary, objective.alpha, plan.rho)
        elif plan.solver == "fista":
            self._solver = Fista(dictionary)
        else:
            use_gram = plan.use_gram if dictionary.device is CPU else dictionary.can_store_gram
            self._solver = _working_set(dictionary, use_gram)

    def __reduce__(self) -> tuple[type, tuple]:
        return Engine, (self.dictionary, self.objective, self.plan)

    def on(self, device: Device) -> "Engine":
        is_there = device is self.dictionary.device
        return self if is_there else Engine(self.dictionary.on(device), self.objective, self.plan)

    def solve(
        self,
        samples: np.ndarray,
        *,
        start: scipy.sparse.csr_matrix | None = None,
        forbidden: np.ndarray | None = None,
    ) -> Encoding:
        """Code `samples` (samples, n), from the codes `start`, each without its `forbidden` row.

        `start` is (samples, m), and zeros by default. `forbidden` has a row number, or -1, for
        each sample.
        """
        dictionary, device = self.dictionary, self.dictionary.device
        if start is None:
            start = scipy.sparse.csr_matrix((len(samples), dictionary.size))
        forbidden = np.full(len(samples), -1) if forbidden is None else forbidden.astype(np.int64)
        bytes_a_row = _BATCH_ARRAYS * dictionary.size * dictionary.dtype.itemsize + BLOCK_BYTES
        parts, first = [], 0
        with device.turn():
            batch_size = device.rows_that_fit(self.batch_rows, bytes_a_row)
            while first < len(samples):
                part = slice(first, first + batch_size)
                warm = start if len(samples) <= batch_size else start[part]
                try:
                    parts.append(self._solve_batch(samples[part], warm, forbidden[part]))
                    first += batch_size
                except device.out_of_memory:  # Another process took what was free.
                    batch_size = min(batch_size, len(samples) - first) // 2
                    if batch_size == 0:
                        raise
        return Encoding.stack(parts)

    def _solve_batch(
        self, samples: np.ndarray, start: scipy.sparse.csr_matrix, forbidden: np.ndarray
    ) -> Encoding:
        aim = replace(self.objective, tol=GAP_MARGIN * self.objective.tol)
        # Whatever overflows float32 gets no certificate, and is solved again below.
        with np.errstate(over="ignore", invalid="ignore"):
            problem = pose(self.dictionary, aim, samples, forbidden)
            found = self._solver.solve(problem, start)
        nearest = problem.nearest
        del problem  # Frees its arrays before `_finish` makes its own.
        is_solved, has_steps_left = found.gap <= self.objective.tol, found.n_iter < aim.max_iter
        unfinished = np.flatnonzero(~is_solved & has_steps_left)
        if len(unfinished):
            remaining = aim.after(found.n_iter[unfinished])
            finished, nearest[unfinished] = self._finish(
                remaining, samples[unfinished], found.codes[unfinished], forbidden[unfinished]
            )
            found = found.continued(unfinished, finished)
        found.codes.sort_indices()
        n_usable = self.dictionary.size - (forbidden >= 0)
        gap = np.nan_to_num(found.gap, nan=np.inf)
        return Encoding(found.codes, gap, found.n_iter, nearest, n_usable)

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
        return _working_set(precise, use_gram=False).solve(problem, start), problem.nearest
