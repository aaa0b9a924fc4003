"""From a protocol to its splits."""

import numpy as np

from llknn.errors import InputError
from llknn.fitting import require_classes
from llknn.splits import PerClassSplit, Split, group_folds, stratified_folds
from llknn_pipeline.protocol import DEFAULT_FOLDS, Protocol
from llknn_pipeline.stores.dataset import Dataset


def training_rows(dataset: Dataset) -> np.ndarray:
    """All rows, or the training part of data that holds both splits."""
    return np.arange(dataset.n_train or dataset.n_rows)


def testing_rows(dataset: Dataset) -> np.ndarray:
    return np.arange(dataset.n_train or 0, dataset.n_rows)


def make_splits(
    protocol: Protocol, seed: int, data: Dataset, test: Dataset | None
) -> tuple[list[Split], str]:
    """The splits, and the protocol in words. Test rows are rows of `test`, where it is given."""
    labels = data.labels()
    require_classes(labels)
    splits, words = _divide(protocol, seed, labels, data, test)
    for train, _ in splits:
        require_classes(labels[train])
    return splits, words


def _divide(
    protocol: Protocol, seed: int, labels: np.ndarray, data: Dataset, test: Dataset | None
) -> tuple[list[Split], str]:
    if test is not None:
        return [(training_rows(data), testing_rows(test))], "a separate test set"
    if count := protocol.train_per_class:
        splitter = PerClassSplit(count, protocol.max_test_per_class, protocol.repeats, seed)
        sizes = np.bincount(labels)
        if sizes.min() < count:
            raise InputError(
                f"train_per_class is {count}, but class {data.classes[sizes.argmin()]} has only "
                f"{sizes.min()} rows"
            )
        words = f"{count} random training rows a class"
        words += f", drawn {protocol.repeats} times" if protocol.repeats > 1 else ""
        return list(splitter.split(None, labels)), words
    if protocol.group_folds:
        if not data.has_groups:
            raise InputError("group_folds needs each row's group; name them with --groups")
        folds = group_folds(data.groups(), protocol.group_folds, seed)
        return folds, f"{protocol.group_folds} folds of whole groups"
    if count := protocol.test_last:
        if count >= data.n_rows:
            raise InputError(f"test_last is {count}, but the data has only {data.n_rows} rows")
        train, last = np.split(np.arange(data.n_rows), [data.n_rows - count])
        return [(train, last)], f"the last {count} rows"
    if data.n_train and not protocol.folds:
        return [(training_rows(data), testing_rows(data))], "the data's own split"
    n_folds = protocol.folds or DEFAULT_FOLDS
    return stratified_folds(labels, n_folds, seed), f"{n_folds} stratified folds"
