"""Tuning on the cluster. A marker keeps the choice, so a resumed command does not tune again."""

import time
from typing import Any

import numpy as np

from llknn_cluster import Runner
from llknn_pipeline.stages.fit import training_set
from llknn_pipeline.stores.dataset import Dataset
from llknn_pipeline.stores.store import Store, fingerprint


def tuned_settings(
    store: Store,
    name: str,
    dataset: Dataset,
    rows: np.ndarray,
    fixed: dict[str, Any],
    runner: Runner,
    device: str,
) -> dict[str, Any]:
    """The settings chosen on `rows`, their held-out accuracy, and what the search took."""
    from llknn.tuning.search import tune

    handle = Store(store.location, store.manifest)
    owner = fingerprint(store.manifest["request"])
    if marker := handle.marker(name, owner):
        return marker["summary"]
    began = time.perf_counter()
    tuned = vars(tune(training_set(dataset, rows)[0], fixed, runner.map, device))
    summary = tuned | {"seconds": time.perf_counter() - began}
    handle.seal(name, owner, summary)
    return summary
