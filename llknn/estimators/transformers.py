"""The papers' preprocessing steps as scikit-learn transformers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from llknn.defaults import resolve
from llknn.estimators.checking import CheckingEstimator
from llknn.fitting import require_classes
from llknn.preprocessing.power import shifted_power
from llknn.preprocessing.preprocessor import fit_preprocessor
from llknn.settings import Allowed, MfaSettings, Settings
from llknn.training_set import TrainingSet


@dataclass(eq=False, repr=False)
class ShiftedPowerTransformer(OneToOneFeatureMixin, TransformerMixin, CheckingEstimator):
    """`sign(x + shift) |x + shift|^power` of every value."""

    shift: float = 0.0
    power: float = 0.5

    def fit(self, X: Any, y: Any = None) -> Self:
        Allowed(float).check("shift", self.shift)
        Allowed(float, 0, above=True).check("power", self.power)
        self._training_rows(X)
        return self

    def transform(self, X: Any) -> np.ndarray:
        rows = self._new_rows(X)
        transformed = shifted_power(rows, float(self.shift), float(self.power))
        return rows.copy() if transformed is rows else transformed


@dataclass(kw_only=True, eq=False, repr=False)
class MarginalFisherAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, CheckingEstimator, MfaSettings
):
    """PCA to `mfa_pca` dimensions, then marginal Fisher analysis to `n_components`.

    The parameters are those of docs/settings.md. After `fit`, a row `x` maps to
    `(x - mean_) @ components_.T`, up to one common factor for features of extreme size.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        steps = {"power": 1, "scale": "none", "reduce": "mfa", "lift": False}
        settings = Settings.of(MfaSettings.taken_from(self).as_dict() | steps)
        rows, y = self._labelled_rows(X, y)
        classes, labels = np.unique(y, return_inverse=True)
        require_classes(labels)
        training = TrainingSet.of_array(rows, labels, len(classes))
        self._steps, reduced = fit_preprocessor(training, resolve([settings], training)[0])
        self.mean_, self.components_ = self._steps.offset, np.asarray(self._steps.matrix).T
        self._n_features_out = reduced.shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        rows = self._new_rows(X)
        return self._steps.reduce(rows).astype(rows.dtype, copy=False)
