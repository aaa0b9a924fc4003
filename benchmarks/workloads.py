"""The five speed workloads: raw rows, and the settings that make their coding problems."""

from dataclasses import dataclass

import numpy as np

from llknn import PerClassSplit
from llknn.defaults import Profile, resolve
from llknn.preprocessing.preprocessor import fit_preprocessor
from llknn.settings import ask_settings
from llknn.training_set import TrainingSet
from real_data import FASHION, read

NAMES = ("faces", "objects", "dense", "coherent", "large")
_COMMON = {"power": 0.5, "scale": "none", "reduce": "pca", "whiten": 0, "kernel": "linear"}
_COMMON |= {"alpha": 0.1, "sigma": 1.0, "beta": 1.5}
_FACES = {"power": 1, "project": 540, "whiten": 1, "beta": 0.5}


@dataclass
class Workload:
    training: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    settings: dict

    @property
    def coding(self):
        return {name: self.settings[name] for name in ("lam", "alpha", "beta", "sigma")}

    def preprocessed(self, **changes):
        rows = TrainingSet.of_array(self.training, self.labels, self.labels.max() + 1)
        settings = resolve(ask_settings(self.settings | changes), Profile(rows))
        steps, training = fit_preprocessor(rows, settings)
        return training, steps.transform(self.test)


def workload(name, data, seed=1):
    random = np.random.default_rng(seed)
    if name in ("coherent", "large"):
        features, labels = read(FASHION)
        train, test = np.arange(15_420 if name == "coherent" else 60_000), np.arange(60_000, 70_000)
    else:
        file = "yaleb_48x42.npz" if name == "faces" else "caltech101_resnet50.npz"
        features, labels = read(data / file)
        splitter = PerClassSplit(20 if name == "faces" else 30, seed=seed)
        train, test = next(splitter.split(features, labels))
        if name == "dense":
            train, test = np.split(random.permutation(len(labels)), [5360])
    own = {
        "faces": _FACES | {"n_components": 350, "lam": 0.02},
        "objects": {"n_components": 1000, "lam": 0.05},
        "dense": {"n_components": 2000, "lam": 0.01, "whiten": 0.5},
        "coherent": {"n_components": 300, "lam": 0.01},
        "large": {"n_components": 200, "lam": 0.05},
    }[name]
    return Workload(
        features[train], labels[train], features[random.permutation(test)], _COMMON | own
    )
