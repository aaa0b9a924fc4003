"""The five speed workloads: raw rows, and the settings that make their coding problems."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from llknn import PerClassSplit
from llknn.defaults import resolve
from llknn.preprocessing.fit import fit_preprocessor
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
        settings = resolve(ask_settings(self.settings | changes), len(rows), rows.n_classes)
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


def million():
    """Fashion-MNIST's training images in nine one-pixel shifts, each also mirrored, and reduced.

    Returns 1,080,000 x 256 training rows, their labels, 100,000 test rows and theirs. The first
    10,000 of those are the set's own test images, and the others their shifts.
    """
    features, labels = read(FASHION)
    images = np.sqrt(features).reshape(-1, 28, 28)

    def shifted(part, mirrors):
        framed = np.pad(part, ((0, 0), (1, 1), (1, 1)))
        for is_mirrored, top, left in product(mirrors, (1, 0, 2), (1, 0, 2)):
            moved = framed[:, top : top + 28, left : left + 28]
            yield normalize((moved[:, :, ::-1] if is_mirrored else moved).reshape(-1, 784))

    both = (False, True)
    pca = PCA(256, svd_solver="covariance_eigh")
    pca.fit(np.concatenate([rows[::10] for rows in shifted(images[:60_000], both)]))
    training, test = (
        np.concatenate([normalize(pca.transform(rows)) for rows in shifted(part, both)])
        for part in (images[:60_000], images[60_000:])
    )
    return training, np.tile(labels[:60_000], 18), test[:100_000], np.tile(labels[60_000:], 10)
