"""The classifier that chooses its own settings."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from llknn.estimators.classifier import LLKNNClassifier
from llknn.parallel import thread_map
from llknn.settings import AUTO, Settings
from llknn.training_set import TrainingSet
from llknn.tuning.search import tune


@dataclass(kw_only=True, eq=False, repr=False)
class LLKNNClassifierCV(LLKNNClassifier):
    """`LLKNNClassifier`, with every setting that is left at `auto` tuned on the training rows.

    After `fit`, `best_params_` holds the chosen values, ready for `LLKNNClassifier(**...)`, and
    `best_score_` their accuracy on held-out training rows, which the choice flatters a little.
    """

    beta: Any = AUTO
    top_k: Any = AUTO
    rule: Any = AUTO

    def _choose_settings(self, training: TrainingSet) -> Settings:
        values = {each.name: getattr(self, each.name) for each in fields(Settings)}
        tuned = tune(training, values, partial(thread_map, self.n_jobs), self.device)
        self.best_params_, self.best_score_ = tuned.chosen, tuned.accuracy
        return Settings.of(values | tuned.chosen)
