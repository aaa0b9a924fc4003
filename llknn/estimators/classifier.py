"""The classifier as a scikit-learn estimator."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted

from llknn.audit import Audit, audit
from llknn.definitions import Allowed, values_of
from llknn.devices import open_device
from llknn.docstrings import with_parameters
from llknn.encoding import warn_if_on_cpu, warn_if_unconverged
from llknn.errors import InputError
from llknn.estimators.checking import TableEstimator
from llknn.estimators.ids import as_ids, joined_ids, numbered_after
from llknn.explanation import Explanation, explain
from llknn.fitting import fit_model
from llknn.growing import grow_model
from llknn.model import Model
from llknn.parallel import thread_map
from llknn.prediction import Prediction
from llknn.rules import Scores
from llknn.settings import AskedSettings, ask_settings
from llknn.training_set import TrainingSet, text_digests


@with_parameters(AskedSettings)
@dataclass(kw_only=True, eq=False, repr=False)
class LLKNNClassifier(ClassifierMixin, TableEstimator, AskedSettings):
    """The Locally Linear KNN classifier (Liu and Liu, CVPR 2015).

    Rows are preprocessed to unit length. A sample `x` is then coded over the training rows `B`,

        v = argmin |x - Bv|^2 + lam |v|_1 + alpha |v - beta d|^2

    where the prior `d` is larger for nearer rows, and labelled from `v` by a `rule`. In a large
    training set, `B` holds only its nearest rows: see `neighbors`. A setting that is "auto" is
    chosen by a race on held-out training rows. The papers' model is `kernel="linear"`.

    A sparse `X` stays sparse until it is reduced, and counts get scalings of their own.
    `X` may have gaps (NaN), which get the training rows' medians. In a DataFrame, columns of
    strings and of the dtype "category" are categories, and dates and free text are left out.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted. Ties go to the first.

    settings_ : dict
        Every setting, with "auto" resolved.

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
    >>> from sklearn.datasets import load_digits
    >>> from llknn import LLKNNClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = LLKNNClassifier().fit(X[:1500], y[:1500])
    >>> model.predict(X[1500:1505])
    array([1, 7, 4, 6, 3])
    """

    n_jobs: int | None = None
    device: str = "cpu"

    def fit(self, X: Any, y: Any, groups: Any = None, ids: Any = None) -> Self:
        """Fit the preprocessing, set the solver up, and calibrate the probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_training_rows, n_features)
            The training rows.

        y : array-like of shape (n_training_rows,)
            Their labels.

        groups : array-like of shape (n_training_rows,), default=None
            Rows with the same value, such as one patient's, are held out together when the model
            is tuned, calibrated or audited.

        ids : array-like of shape (n_training_rows,), default=None
            Whole numbers or text, by which `explain` and `audit` name the rows. By default they
            are numbered from 0.

        Returns
        -------
        self : object
        """
        return self._fit(*self._labelled_rows(X, y), groups, ids)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, groups: Any = None, ids: Any = None
    ) -> Self:
        """Add rows, of old or new classes, and calibrate again as they grow.

        The preprocessing is fitted again too, until a fit has had 2,048 rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            More training rows.

        y : array-like of shape (n_rows,)
            Their labels.

        classes : array-like of shape (n_classes,), default=None
            On the first call, labels to list in `classes_` although `y` lacks them.

        groups, ids : array-like of shape (n_rows,), default=None
            As in `fit`. Rows without ids are numbered after the old ones.

        Returns
        -------
        self : object
        """
        if not hasattr(self, "classes_"):
            return self._fit(*self._labelled_rows(X, y), groups, ids, classes)
        rows, y = self._labelled_rows(X, y, reset=False)
        known = unique_labels(self.classes_, y)
        old_labels = np.searchsorted(known, self.classes_)[self._model.labels]
        added = self._training_set(rows, y, known, groups)
        new_ids = numbered_after(self._ids, len(y)) if ids is None else as_ids(ids, len(y))
        grown = grow_model(self._model.on(self.device), old_labels, added)
        return self._adopt(grown, known, joined_ids([self._ids, new_ids]))

    def predict(self, X: Any) -> np.ndarray:
        """Label samples. A `ConvergenceWarning` tells if any code missed `tol`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The class with the largest score.
        """
        labels = self._predict(X).chosen.labels
        return self.classes_[labels]

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's score under the `rule`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            For two classes, the second's score less the first's.
        """
        return decision_values(self._predict(X).chosen.scores)

    @available_if(lambda self: self.calibration_rows != 0)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, calibrated on held-out training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`. The most probable class is the predicted one.
        """
        probabilities = self._predict(X).chosen.probabilities()
        if probabilities is None:
            raise InputError(
                "this model has no probabilities: to calibrate them, a class needs rows that are "
                "neither identical nor all of one group. decision_function gives the scores"
            )
        return probabilities

    def novelty(self, X: Any) -> np.ndarray:
        """How unlike the training rows each sample is.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        novelty : ndarray of shape (n_samples,)
            The share of held-out training rows that look more familiar, from 0 to 1. It is NaN
            where the fit could hold out no row.
        """
        return self._predict(X).novelty

    def accepts(self, X: Any) -> np.ndarray:
        """Which samples' labels can be relied on.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        accepted : ndarray of shape (n_samples,), bool
            Whether a sample is not novel, and its confidence reaches the threshold that
            `min_precision` needs, if that is set.
        """
        prediction = self._predict(X)
        point = self._model.points[0]
        level, found = point.settings.min_precision, point.acceptance
        if level is not None and (found is None or found.threshold is None):
            reachable = f"; they support {found.reachable:.3g}" if found else ""
            warnings.warn(
                f"no sample is accepted, as the held-out training rows do not support "
                f"min_precision {level:g}{reachable}",
                stacklevel=2,
            )
        return prediction.accepted

    def explain(self, X: Any, top: int = 3) -> list[Explanation]:
        """The training rows behind each sample's label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples.

        top : int, default=3
            How many classes to explain.

        Returns
        -------
        explanations : list of n_samples Explanation
            Each has the `label`, and `classes` by falling `score`. A class lists its `neighbors`:
            a training row's `id`, `coefficient`, `similarity` and `contribution`.
        """
        rows, top = self._new_rows(X), Allowed(int, 1).check("top", top)
        model = self._on_device()
        samples = model.preprocess(rows)
        return explain(model, samples, self.classes_.tolist(), top, self._ids.__getitem__)

    def audit(self) -> Audit:
        """Rank the training rows by how strongly the others contradict their labels.

        Returns
        -------
        audit : Audit
            Arrays of shape (n_training_rows,), most suspect first: the row's `id`, its
            `label`, the `suggested` one, and the `suspicion`, which is above 0 where that outvotes
            the given one. `evidence` names the rows behind each suggestion, and `conflicts` the
            identical rows whose labels differ. `flagged` marks the rows worth acting on, and
            `too_rare` those whose class is too small to judge them.
        """
        check_is_fitted(self)
        open_device(self.device)
        model, spread = self._model, partial(thread_map, self.n_jobs)
        return audit(model, self.classes_, self._ids, lambda: model, spread, self.device)

    def _fit(
        self, rows: np.ndarray, y: np.ndarray, groups: Any, ids: Any, classes: Any = None
    ) -> Self:
        open_device(self.device)  # Before the long steps.
        ids = np.arange(len(y)) if ids is None else as_ids(ids, len(y))
        known = np.unique(y) if classes is None else unique_labels(y, classes)
        training = self._training_set(rows, y, known, groups).with_digests()
        asked = self._choose_settings(training, known, groups)
        self._provenance: object = None  # See `FittedClassifier`.
        return self._adopt(fit_model(training, [asked], self.device), known, ids)

    def _training_set(
        self, rows: np.ndarray, y: np.ndarray, classes: np.ndarray, groups: Any
    ) -> TrainingSet:
        if groups is not None:
            names = np.asarray(groups)
            if names.shape != y.shape:
                raise InputError(f"groups must have the shape of y, {y.shape}, not {names.shape}")
            groups = text_digests(names.tolist())
        labels = np.searchsorted(classes, y)
        return TrainingSet.of_array(rows, labels, len(classes), groups, self._columns.categorical)

    def _choose_settings(
        self, training: TrainingSet, classes: np.ndarray, groups: Any
    ) -> AskedSettings:
        return ask_settings(values_of(self, AskedSettings))

    def _adopt(self, model: Model, classes: np.ndarray, ids: np.ndarray) -> Self:
        # Coding one row sets every solver up, so that the first prediction does not pay for it.
        trial = model.predict(model.rows.gather(np.array([0])))[0]
        self._model, self._ids, point = model, ids, model.points[0]
        self.classes_, self.settings_ = classes, values_of(point.settings)
        self.solver_, self.n_iter_ = point.plan.solver, max(1, int(trial.n_iter[0]))
        return self

    def _on_device(self) -> Model:
        model = self._model.on(self.device)
        warn_if_on_cpu(self.device, model.points[0].settings.neighbors)
        return model

    def _predict(self, X: Any) -> Prediction:
        rows = self._new_rows(X)
        model, settings = self._on_device(), self._model.points[0].settings
        prediction = model.predict(rows, are_raw=True, rules=[settings.rule], n_jobs=self.n_jobs)[0]
        warn_if_unconverged(prediction.gap, settings.tol)
        return prediction


def decision_values(scores: Scores) -> np.ndarray:
    """Scores in the shape that scikit-learn expects of `decision_function`."""
    dense = scores.toarray()
    return dense[:, 1] - dense[:, 0] if dense.shape[1] == 2 else dense
