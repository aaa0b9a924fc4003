"""`LLKNNClassifierCV` beside `GridSearchCV` over the same candidates, on 3,060 x 2,048.

The whole grid would take hours, so its time is projected from a random sample of candidates.
"""

import sys
from pathlib import Path

import numpy as np
from llknn.tuning.points import TOP_KS, structures
from sklearn.model_selection import GridSearchCV

from llknn import LLKNNClassifier, LLKNNClassifierCV
from llknn.defaults import Profile
from llknn.definitions import values_of
from llknn.settings import RULES, AskedSettings
from llknn.training_set import TrainingSet
from measure import hardware, timed
from workloads import workload

_SAMPLED = 2

work = workload("objects", Path(sys.argv[1]))
seconds, tuned = timed(LLKNNClassifierCV(n_jobs=-1).fit, work.training, work.labels)
rows = TrainingSet.of_array(work.training, work.labels, work.labels.max() + 1)
first_race = structures(Profile(rows), AskedSettings(), frozenset())
drawn = np.random.default_rng(0).permutation(len(first_race))[:_SAMPLED]
values = [values_of(first_race[at]) | {"calibration_rows": 0} for at in drawn]
grid = [{name: [value] for name, value in each.items()} for each in values]
search = GridSearchCV(LLKNNClassifier(), grid, n_jobs=-1, refit=False)
each = timed(search.fit, work.training, work.labels)[0] / _SAMPLED
count = len(first_race) * len(RULES) * len(TOP_KS)
print(hardware())
print(f"LLKNNClassifierCV: {seconds:.0f} s, with the final fit; chose {tuned.best_params_}")
print(f"GridSearchCV: {each:.1f} s a candidate; {each * count:.0f} s projected for the {count}")
print(f"candidates of the first race alone, which is {each * count / seconds:.0f} times as long")
