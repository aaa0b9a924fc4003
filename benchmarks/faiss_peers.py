"""FAISS's indexes, each at its fastest setting that finds enough of the ten nearest rows."""

from dataclasses import dataclass
from itertools import product

import faiss
import numpy as np

from measure import best_of, timed

K, RECALL = 10, 0.98
_PROBES = {"nprobe": (6, 8, 10, 12, 14, 16, 20, 24, 32, 48)}
_REFINED = _PROBES | {"k_factor_rf": (4, 6, 8, 12, 16, 24, 32)}
# The search parameters to try, by the index's description.
INDEXES = {
    "HNSW16": {"efSearch": (24, 32, 40, 48, 56, 64, 80, 96, 128)},
    "IVF2048,Flat": _PROBES,
    "IVF2048,PQ128x4fs,RFlat": _REFINED,
    "IVF4096,PQ128x4fs,RFlat": _REFINED,
    "OPQ64,IVF2048,PQ64x4fs,RFlat": _REFINED,
}
_TUNING_ROWS = 5000


@dataclass
class Peer:
    index: faiss.Index
    build_seconds: float
    setting: str
    recall: float

    def predict(self, samples, labels):
        """The vote of the nearest rows. A tie goes to the class of the nearer ones."""
        nearest = labels[self.index.search(samples, K)[1]]
        votes = np.zeros((len(samples), labels.max() + 1))
        for place in range(K):
            votes[np.arange(len(samples)), nearest[:, place]] += 1 - place / 1000
        return votes.argmax(axis=1)


def tuned_peers(training, samples):
    """For each of `INDEXES`, its description and the `Peer`, one at a time."""
    faiss.omp_set_num_threads(1)
    samples = samples[:_TUNING_ROWS]
    truth = faiss.knn(samples, training, K)[1]
    for description, grid in INDEXES.items():
        index = faiss.index_factory(training.shape[1], description)
        seconds = timed(index.train, training)[0] + timed(index.add, training)[0]
        setting, recall = _fastest_setting(index, grid, samples, truth)
        faiss.ParameterSpace().set_index_parameters(index, setting)
        yield description, Peer(index, seconds, setting, recall)


def _fastest_setting(index, grid, samples, truth):
    good = {}  # Their seconds, setting and recall, by the values.
    for values in product(*grid.values()):
        if any(min(np.subtract(values, other)) >= 0 for other in good):
            continue  # It can only be slower.
        setting = ",".join(f"{name}={value}" for name, value in zip(grid, values, strict=True))
        faiss.ParameterSpace().set_index_parameters(index, setting)
        found = index.search(samples, K)[1]
        if (recall := (found[:, :, None] == truth[:, None]).sum() / truth.size) >= RECALL:
            good[values] = best_of(3, index.search, samples, K), setting, recall
    return min(good.values())[1:]
