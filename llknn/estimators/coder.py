"""The codes as a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Any, Self

import scipy.sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from llknn.definitions import values_of
from llknn.devices import open_device
from llknn.docstrings import with_parameters
from llknn.encoding import encode_with, make_engine
from llknn.estimators.checking import CheckingEstimator
from llknn.settings import AskedCoding, ask_coding


@with_parameters(AskedCoding)
@dataclass(kw_only=True, eq=False, repr=False)
class LLKNNCoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CheckingEstimator, AskedCoding):
    """The locally linear code of each sample `x` over the training rows `B`, both taken as given:

        v = argmin |x - Bv|^2 + lam |v|_1 + alpha |v - beta d|^2

    The prior `d` is larger for nearer rows. The defaults suit rows of unit length, and the kernel
    is linear unless `kernel` or `gamma` is given. With a number of `neighbors`, `B` holds just that
    many of each sample's nearest rows.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    solver_ : str
        The solver in use.

    n_iter_ : int
        The iterations that it took on a training row, which `fit` codes to set it up.

    n_features_in_ : int
        The number of columns seen in `fit`.

    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if `X` had names that are all strings.

    Examples
    --------
    >>> from llknn import LLKNNCoder
    >>> coder = LLKNNCoder(lam=0.2).fit([[1.0, 0.0], [0.0, 1.0]])
    >>> coder.transform([[1.0, 0.0]]).toarray().round(2)
    array([[0.95, 0.  ]])
    """

    n_jobs: int | None = None
    device: str = "cpu"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the training rows, and set the solver up.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_training_rows, n_features)
            The rows that the codes combine.

        y : None
            Ignored.

        Returns
        -------
        self : object
        """
        asked = ask_coding(values_of(self, AskedCoding))
        rows = self._training_rows(X).copy()
        self._engine = make_engine(rows, asked, self.device)
        self._n_features_out = len(rows)
        self.solver_ = self._engine.plan.solver
        self.n_iter_ = max(1, int(self._engine.solve(rows[:1]).n_iter[0]))
        return self

    def transform(self, X: Any) -> scipy.sparse.csr_matrix:
        """Code samples. A `ConvergenceWarning` tells if any code missed `tol`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        codes : CSR matrix of shape (n_samples, n_training_rows), float64
        """
        samples = self._new_rows(X)
        self._engine = self._engine.on(open_device(self.device))
        return encode_with(self._engine, samples, self.n_jobs).codes
