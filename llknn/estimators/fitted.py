"""A fitted classifier in parts, for those who store it."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.validation import check_is_fitted

from llknn.definitions import pick, values_of
from llknn.estimators.classifier import LLKNNClassifier
from llknn.estimators.frames import InputColumns
from llknn.model import Model
from llknn.settings import AskedSettings


@dataclass(frozen=True)
class FittedClassifier:
    model: Model
    classes: np.ndarray
    ids: np.ndarray
    n_columns: int  # Of `X`.
    column_names: tuple[str, ...] | None
    columns: InputColumns
    provenance: object = None  # What a store knows of the rows' making. It is only handed back.

    @classmethod
    def of(cls, estimator: LLKNNClassifier) -> "FittedClassifier":
        check_is_fitted(estimator)
        names = getattr(estimator, "feature_names_in_", None)
        return cls(
            estimator._model,
            estimator.classes_,
            estimator._ids,
            estimator.n_features_in_,
            None if names is None else tuple(names),
            estimator._columns,
            estimator._provenance,
        )

    def estimator(self) -> LLKNNClassifier:
        """Its parameters are those that the model was asked for, or else those that it has."""
        values = values_of(self.model.origin.asked or self.model.points[0].settings)
        estimator = LLKNNClassifier(**pick(values, AskedSettings))
        estimator.n_features_in_ = self.n_columns
        if self.column_names is not None:
            estimator.feature_names_in_ = np.array(self.column_names, object)
        estimator._columns, estimator._provenance = self.columns, self.provenance
        return estimator._adopt(self.model, self.classes, self.ids)
