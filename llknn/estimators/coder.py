"""The codes as a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Any, Self

import scipy.sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from llknn.devices import open_device
from llknn.encoding import encode_with, make_engine
from llknn.estimators.checking import CheckingEstimator
from llknn.settings import CodingSettings


@dataclass(kw_only=True, eq=False, repr=False)
class LLKNNCoder(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, CheckingEstimator, CodingSettings
):
    """Codes samples over the training rows, both taken as given:

        v = argmin |x - Bv|^2 + lam |v|_1 + alpha |v - beta d|^2

    The parameters are the coding settings of docs/settings.md, `n_jobs` threads, and the
    `device`, "cpu" or "cuda". After `fit`, `solver_` names the solver in use, and `n_iter_` is
    the most iterations allowed.
    """

    n_jobs: int | None = None
    device: str = "cpu"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Take `X` (m, n) as the training rows, and set the solver up."""
        settings = CodingSettings.taken_from(self)
        self._engine = make_engine(self._training_rows(X).copy(), settings, self.device)
        self._n_features_out = self._engine.dictionary.size
        self.solver_, self.n_iter_ = self._engine.plan.solver, settings.max_iter
        return self

    def transform(self, X: Any) -> scipy.sparse.csr_matrix:
        """The codes of `X` (t, n), as a (t, m) CSR matrix. Warns if any misses `tol`."""
        samples = self._new_rows(X)
        self._engine = self._engine.on(open_device(self.device))
        return encode_with(self._engine, samples, self.n_jobs).codes
