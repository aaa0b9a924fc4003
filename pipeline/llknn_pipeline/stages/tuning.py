"""Tuning on the cluster. A marker keeps the choice, so a resumed command does not tune again."""

import time

from llknn.training_set import TrainingSet
from llknn_cluster import Runner
from llknn_pipeline.point import Point
from llknn_pipeline.results import Tuning
from llknn_pipeline.stores.markers import find_marker, seal
from llknn_pipeline.stores.store import Store


def tuned_settings(
    store: Store,
    name: str,
    training: TrainingSet,
    point: Point,
    runner: Runner,
    device: str,
    *,
    is_partitioned: bool,
) -> Tuning:
    """What tuning chooses for `point`. The marker `name` of `store` keeps it."""
    from llknn.tuning.search import Search, tune

    handle, owner = store.new_handle(), store.manifest.identity
    if marker := find_marker(handle, name, owner):
        return marker.summary_as(Tuning)
    began = time.perf_counter()
    fixed = point.fixed_for_tuning() | ({"reduce"} if is_partitioned else set())  # So no MFA.
    tuned = tune(training, point.settings, fixed, Search(runner.map, device))
    tuning: Tuning = {
        "chosen": tuned.chosen,
        "accuracy": tuned.merit,
        "n_candidates": tuned.n_tried,
        "seconds": time.perf_counter() - began,
    }
    seal(handle, name, owner, tuning)
    return tuning
