"""Steps 5 and 6 of the model on rows as given: the prior, and the code."""

import warnings
from typing import Any

import numpy as np

from llknn.defaults import resolve_coding
from llknn.devices import open_device
from llknn.docstrings import with_parameters
from llknn.parallel import batches, thread_map
from llknn.settings import AskedCoding, ask_coding
from llknn.solvers.engine import Encoding, Engine, make_dictionary, objective_of
from llknn.solvers.plan import choose_plan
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
        sample's relative duality gap, and `n_iter` its iterations.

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


def make_engine(rows: np.ndarray, asked: AskedCoding, device: str = "cpu") -> Engine:
    settings = resolve_coding(asked)
    dictionary = make_dictionary(rows, settings, open_device(device))
    objective = objective_of(settings)
    return Engine(dictionary, objective, choose_plan(dictionary, objective, settings.solver))


def encode_with(engine: Engine, samples: np.ndarray, n_jobs: int | None) -> Encoding:
    parts = batches(samples, engine.batch_rows)
    encoding = Encoding.stack(thread_map(n_jobs, engine.solve, parts))
    warn_if_unconverged(encoding.gap, engine.objective.tol)
    return encoding


def warn_if_unconverged(gap: np.ndarray, tol: float) -> None:
    if missed := np.count_nonzero(gap > tol):
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"{missed} of {len(gap)} samples missed tol={tol:g}; the largest gap is "
            f"{gap.max():.1e}. Raise max_iter, or tol if it is near the limit of float64",
            ConvergenceWarning,
            stacklevel=4,
        )
