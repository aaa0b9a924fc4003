"""The classifier that chooses its own settings."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from llknn.definitions import Allowed, values_of
from llknn.docstrings import with_parameters
from llknn.errors import InputError
from llknn.estimators.classifier import LLKNNClassifier
from llknn.estimators.scoring import ScorerJudge
from llknn.fitting import require_classes
from llknn.parallel import thread_map
from llknn.settings import AUTO, AskedSettings, ask_again, ask_settings, fixed_for_tuning
from llknn.splits import Split
from llknn.training_set import TrainingSet
from llknn.tuning.choosing import Chooser, Search


@with_parameters(AskedSettings)
@dataclass(kw_only=True, eq=False, repr=False)
class LLKNNClassifierCV(LLKNNClassifier):
    """`LLKNNClassifier`, with the settings that are left at "auto" tuned on the training rows.

    Every fit races a short list of candidates on held-out rows. This one races a long list, on
    more rows, and also chooses `lam`, `rule` and `top_k`. The winner is fitted on all rows.

    Parameters
    ----------
    cv : int, cross-validation splitter, iterable of splits or None, default=None
        How rows are held out, of a sample of at most 16,384. None takes up to five folds, and an
        int is a number of stratified folds. Both keep groups and identical rows together. A
        splitter is given the `groups` of `fit`.

    scoring : str, callable or None, default=None
        What to maximise, as in `GridSearchCV`. None is accuracy. A callable
        `scoring(estimator, X, y)` may call `predict`, `decision_function` and `predict_proba`
        on that `X`, which is an array, or a sparse one for wide sparse rows.

    {parameters}

    Attributes
    ----------
    best_params_ : dict
        The chosen values, ready for `LLKNNClassifier(**best_params_)`.

    best_score_ : float
        Their score on held-out training rows, which the choice flatters a little.

    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    settings_, solver_, n_iter_, n_features_in_, feature_names_in_
        As in `LLKNNClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from llknn import LLKNNClassifierCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LLKNNClassifierCV(kernel="linear", cv=3, scoring="balanced_accuracy").fit(X, y)
    >>> model.best_score_ > 0.9
    True
    """

    top_k: Any = AUTO
    rule: Any = AUTO
    cv: Any = None
    scoring: Any = None

    def _choose_settings(
        self, training: TrainingSet, classes: np.ndarray, groups: Any
    ) -> AskedSettings:
        given = {
            name: value
            for name, value in values_of(self, AskedSettings).items()
            if str(value) != AUTO
        }
        asked = ask_settings(given)
        search = Search(
            is_tuning=True,
            spread=partial(thread_map, self.n_jobs),
            folds=self._folds(training, classes, groups),
        )
        if self.scoring not in (None, "accuracy"):
            if not (isinstance(self.scoring, str) or callable(self.scoring)):
                raise InputError(f"scoring must be one name or a callable, not {self.scoring!r}")
            search = replace(search, judge=ScorerJudge(get_scorer(self.scoring), classes))
        require_classes(training.labels)
        fixed = fixed_for_tuning(asked, frozenset(given))
        tuned = Chooser(training, asked, self.device, search).choose(asked, fixed)
        self.best_params_, self.best_score_ = tuned.chosen, tuned.merit
        return ask_again(asked, tuned.chosen)

    def _folds(
        self, training: TrainingSet, classes: np.ndarray, groups: Any
    ) -> int | list[Split] | None:
        if self.cv is None or isinstance(self.cv, Integral):
            return Allowed(int, 2, words=(None,)).check("cv", self.cv)
        y, positions = classes[training.labels], np.arange(len(training))
        splits = check_cv(self.cv, y, classifier=True).split(training.load(), y, groups)
        return [(positions[train], positions[test]) for train, test in splits]
