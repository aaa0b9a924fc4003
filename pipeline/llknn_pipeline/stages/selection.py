"""Picking an input's new rows as it is read, so that only those are stored."""

import numpy as np

from llknn.raw_rows import in_order
from llknn.training_set import row_digests, text_digests
from llknn_pipeline.readers.reading import Block
from llknn_pipeline.stages.history import History
from llknn_pipeline.stores.digests import digest
from llknn_pipeline.stores.manifests import LeftOut
from llknn_pipeline.stores.row_keys import row_keys


def describe_left_out(keys: np.ndarray, history: History) -> LeftOut:
    return LeftOut(len(keys), history.count_by_another_model(keys), digest(keys.tobytes()))


class Selection:
    """One reading of an input. It keeps the rows that never had a label.

    Seldom, the input's end shows that another row was needed too. Then `corrected` gives the
    selection for a second reading.
    """

    def __init__(self, history: History, wanted: np.ndarray | None = None) -> None:
        self._history, self._wanted = history, wanted
        # For each block so far: its rows' keys, and which of the rows were kept.
        self._keys = [np.empty((0, 2), np.uint64)]
        self._kept = [np.empty(0, bool)]
        self._done_files = np.empty((0, 2), np.uint64)  # Keys of images that were never decoded.
        self._n_seen = 0

    def may_want(self, ids: list[str]) -> np.ndarray:
        return self._history.may_want(ids)

    def new_files(self, paths: list[str], file_digests: np.ndarray) -> np.ndarray:
        """Which images need reading at all, by their bytes."""
        keys = row_keys(paths, file_digests)
        is_new = self._history.to_label(keys)
        self._done_files = keys[~is_new]
        return is_new

    def new_rows(self, block: Block, order: np.ndarray | None) -> Block:
        """The rows to keep of a screened block, which has ids. `order` is its `column_order`."""
        block = block.taken(self.may_want(block.text["ids"]))
        if block.texts is None:
            values = row_digests(in_order(block.features, order))
        else:  # A text is known by itself, so that an old one need not be embedded.
            values = text_digests(block.texts)
        keys = row_keys(block.text["ids"], values)
        if block.file_digests is not None:  # Only runs of format 1 know an image by its features.
            by_file = row_keys(block.text["ids"], block.file_digests)
            keys = np.where(self._history.has_labelled(by_file)[:, None], by_file, keys)
        start, self._n_seen = self._n_seen, self._n_seen + len(keys)
        if self._wanted is None:
            kept = ~self._history.has_labelled(keys)
        else:  # Rows past the end mean that the input has changed, which is refused later.
            wanted = self._wanted[start : self._n_seen]
            kept = np.pad(wanted, (0, len(keys) - len(wanted)), constant_values=True)
        self._keys.append(keys)
        self._kept.append(kept)
        return block.taken(kept)

    def corrected(self) -> "Selection | None":
        """None if this reading kept exactly the rows that the whole input shows to be needed."""
        wanted = self._history.to_label(np.concatenate(self._keys))
        is_right = (wanted == np.concatenate(self._kept)).all()
        return None if is_right else Selection(self._history, wanted)

    def left_out(self) -> LeftOut:
        done = np.concatenate(self._keys)[~np.concatenate(self._kept)]
        return describe_left_out(np.r_[self._done_files, done], self._history)
