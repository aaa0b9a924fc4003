"""Steps 5 and 6 of the model on rows as given: the prior, and the code."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from llknn.defaults import resolve_coding
from llknn.devices import open_device
from llknn.docstrings import with_parameters
from llknn.neighborhoods import AnyEngine, NeighborhoodEngine, cpu_only_note
from llknn.parallel import batches, thread_map
from llknn.precision import is_safe_in_float32
from llknn.settings import ALL, All, AskedCoding, ask_coding
from llknn.solvers.engine import Encoding, Engine, make_dictionary, objective_of
from llknn.solvers.plan import choose_plan
from llknn.training_rows import TrainingRows
from llknn.validation import as_rows


@with_parameters(AskedCoding)
def encode(
    training: Any, samples: Any, *, n_jobs: int | None = None, device: str = "cpu", **settings: Any
) -> Encoding:
    """Code samples over training rows, both taken as given. `LLKNNCoder` is the estimator.

    Parameters
    ----------
    training : array-like of shape (n_training_rows, n_features)
        The rows that the codes combine.

    samples : array-like of shape (n_samples, n_features)
        The rows to code.

    {parameters}

    Returns
    -------
    encoding : Encoding
        Its `codes` are a CSR matrix of shape (n_samples, n_training_rows). `gap` is each
        sample's relative duality gap over the `n_neighbors` rows that it could use, and `n_iter`
        its iterations.

    Examples
    --------
    >>> from llknn import encode
    >>> encoding = encode([[1.0, 0.0], [0.0, 1.0]], [[1.0, 0.0]], lam=0.2)
    >>> encoding.codes.toarray().round(2)
    array([[0.95, 0.  ]])
    """
    checked = ask_coding(settings, "encode")
    rows = as_rows(training, "training")
    samples = as_rows(samples, "samples", rows.shape[1])
    return encode_with(make_engine(rows, checked, device), samples, n_jobs)


def make_engine(rows: np.ndarray, asked: AskedCoding, device: str = "cpu") -> AnyEngine:
    settings, opened = resolve_coding(asked), open_device(device)
    if settings.neighbors != ALL:
        warn_if_on_cpu(device, settings.neighbors)
        is_safe = is_safe_in_float32(max(rows.max(), -rows.min()))
        usable = TrainingRows(rows if is_safe else rows.astype(np.float64))
        return NeighborhoodEngine(usable, None, 1, settings)
    dictionary, objective = make_dictionary(rows, settings, opened), objective_of(settings)
    return Engine(dictionary, objective, choose_plan(dictionary, objective, settings.solver))


def encode_with(engine: AnyEngine, samples: np.ndarray, n_jobs: int | None) -> Encoding:
    parts = batches(samples, engine.batch_rows)
    encoding = Encoding.stack(thread_map(n_jobs, engine.solve, parts))
    warn_if_unconverged(encoding.gap, engine.objective.tol)
    encoding.codes.sort_indices()
    return replace(encoding, residual_drops=None, overlap=None)


def warn_if_on_cpu(device: str, neighbors: int | All) -> None:
    if note := cpu_only_note(device, neighbors):
        warnings.warn(note, stacklevel=4)


def warn_if_unconverged(gap: np.ndarray, tol: float) -> None:
    if missed := np.count_nonzero(gap > tol):
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"{missed} of {len(gap)} samples missed tol={tol:g}; the largest gap is "
            f"{gap.max():.1e}. Raise max_iter, or tol if it is near the limit of float64",
            ConvergenceWarning,
            stacklevel=4,
        )
