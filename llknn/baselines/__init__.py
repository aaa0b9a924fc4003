"""Other classifiers, tuned in earnest, for honest comparisons on the same splits.

Each is a file with `fit(training, seed)`. It chooses its parameters on held-out folds of at most
10,000 training rows, and is then fitted on all of them.
"""

from importlib import import_module

from llknn.baselines.baseline import Baseline
from llknn.training_set import TrainingSet


def fit_baseline(name: str, training: TrainingSet, seed: int) -> Baseline:
    # Parts of scikit-learn are slow to import, so each is loaded only by its own baseline.
    return import_module(f"{__name__}.{name}").fit(training, seed)
