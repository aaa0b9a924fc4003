"""From a protocol to its splits."""

import numpy as np

from llknn.errors import InputError
from llknn.fitting import require_classes
from llknn.held_out import family_folds
from llknn.splits import PerClassSplit, Split
from llknn.training_set import text_digests
from llknn_pipeline.protocol import DEFAULT_FOLDS, Protocol
from llknn_pipeline.stages.fit import training_set
from llknn_pipeline.stores.dataset import Dataset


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
        return [(data.training_row_numbers(), test.test_row_numbers())], "a separate test set"
    if protocol.train_per_class:
        return _per_class(protocol, seed, labels, data)
    if protocol.group_folds and not data.has_groups:
        raise InputError("group_folds needs each row's group; name them with --groups")
    if count := protocol.test_last:
        if count >= data.n_rows:
            raise InputError(f"test_last is {count}, but the data has only {data.n_rows} rows")
        train, last = np.split(np.arange(data.n_rows), [data.n_rows - count])
        return [(train, last)], f"the last {count} rows"
    n_folds = protocol.folds or protocol.group_folds
    if data.n_train and not n_folds:
        if not np.isin(labels[data.n_train :], labels[: data.n_train]).any():
            raise InputError(
                f"the test split shares no label with the training split: it has such as "
                f"{data.classes[labels[-1]]!r}; if its labels are withheld, give --split train"
            )
        return [(data.training_row_numbers(), data.test_row_numbers())], "the data's own split"
    families = training_set(data, np.arange(data.n_rows))[0].families()
    if not n_folds:  # With very few groups, each is a fold.
        n_folds = max(2, min(DEFAULT_FOLDS, families.count))
    words = "folds of whole groups" if data.has_groups else "stratified folds"
    if families.count < data.n_rows and not data.has_groups:
        words += ", with identical rows kept together"
    return family_folds(labels, families.of_row, n_folds, seed), f"{n_folds} {words}"


def _per_class(
    protocol: Protocol, seed: int, labels: np.ndarray, data: Dataset
) -> tuple[list[Split], str]:
    count, sizes = protocol.train_per_class or 0, np.bincount(labels)
    if sizes.min() < count:
        raise InputError(
            f"train_per_class is {count}, but class {data.classes[sizes.argmin()]} has only "
            f"{sizes.min()} rows"
        )
    splitter = PerClassSplit(count, protocol.max_test_per_class, protocol.repeats, seed)
    groups = data.groups() if data.has_groups else None
    words = f"{count} random training rows a class"
    words += f", drawn {protocol.repeats} times" if protocol.repeats > 1 else ""
    words += ", tested on the other groups" if data.has_groups else ""
    originals = training_set(data, np.arange(data.n_rows))[0].families().original_of_row
    splits = [
        (train, test[~np.isin(originals[test], originals[train])])
        for train, test in splitter.split(None, labels, groups)
    ]
    if not all(len(test) for _, test in splits):
        raise InputError(f"train_per_class {count} leaves only copies of training rows to test")
    return splits, words


def shared_groups_note(data: Dataset, test: Dataset | None, splits: list[Split]) -> list[str]:
    """A split that the user has fixed is kept, even if it divides groups."""
    tested = test or data
    if not (data.has_groups and tested.has_groups):
        return []
    known, others = text_digests(data.groups().tolist()), text_digests(tested.groups().tolist())
    count = max(int(np.isin(others[rows], known[train]).sum()) for train, rows in splits)
    return [f"{count:,} test rows are of groups that have training rows too"] * bool(count)
