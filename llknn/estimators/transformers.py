"""The papers' preprocessing steps as scikit-learn transformers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from llknn.defaults import resolve
from llknn.definitions import Allowed, values_of
from llknn.docstrings import with_parameters
from llknn.estimators.checking import CheckingEstimator
from llknn.fitting import require_classes
from llknn.preprocessing.fit import fit_preprocessor
from llknn.preprocessing.power import shifted_power
from llknn.settings import AskedReduction, ask_settings
from llknn.training_set import TrainingSet


@dataclass(eq=False, repr=False)
class ShiftedPowerTransformer(OneToOneFeatureMixin, TransformerMixin, CheckingEstimator):
    """The shifted power transform: `sign(x + shift) |x + shift|^power` of every value.

    Parameters
    ----------
    shift : float, default=0.0
        Added to each value first.

    power : float above 0, default=0.5
        The exponent. Below 1 it evens out the skew of pixels and counts.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen in `fit`.

    Examples
    --------
    >>> from llknn import ShiftedPowerTransformer
    >>> ShiftedPowerTransformer().fit_transform([[4.0, -9.0]])
    array([[ 2., -3.]])
    """

    shift: float = 0.0
    power: float = 0.5

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters and `X`, of shape (n_rows, n_features). Nothing is learnt."""
        Allowed(float).check("shift", self.shift)
        Allowed(float, 0, above=True).check("power", self.power)
        self._training_rows(X)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The transformed values of `X`, in its shape (n_samples, n_features)."""
        rows = self._new_rows(X)
        transformed = shifted_power(rows, float(self.shift), float(self.power))
        return rows.copy() if transformed is rows else transformed


@with_parameters(AskedReduction, solves=False)
@dataclass(kw_only=True, eq=False, repr=False)
class MarginalFisherAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, CheckingEstimator, AskedReduction
):
    """PCA to `mfa_pca` dimensions, then marginal Fisher analysis (Yan et al., 2007).

    It finds directions that keep each row near its neighbours of the same class, and pull the
    closest pairs of different classes apart. A row `x` maps to `(x - mean_) @ components_.T`, up
    to one common factor for features of extreme size.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The directions, best first.

    mean_ : ndarray of shape (n_features,)
        The training rows' mean.

    n_features_in_ : int
        The number of columns seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from llknn import MarginalFisherAnalysis
    >>> X, y = load_iris(return_X_y=True)
    >>> MarginalFisherAnalysis(n_components=2).fit_transform(X, y).shape
    (150, 2)
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Find the directions from `X`, (n_rows, n_features), and its labels `y`, (n_rows,)."""
        steps = {"power": 1, "scale": "none", "reduce": "mfa", "lift": False}
        asked = ask_settings({**values_of(self, AskedReduction), **steps})
        rows, y = self._labelled_rows(X, y)
        classes, labels = np.unique(y, return_inverse=True)
        require_classes(labels)
        training = TrainingSet.of_array(rows, labels, len(classes))
        self._steps, reduced = fit_preprocessor(training, resolve(asked, len(rows), len(classes)))
        self.mean_, self.components_ = self._steps.offset, np.asarray(self._steps.matrix).T
        self._n_features_out = reduced.shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """`X`, (n_samples, n_features), along the directions: (n_samples, n_components)."""
        rows = self._new_rows(X)
        return self._steps.reduce(rows).astype(rows.dtype, copy=False)
