"""What a command brings to an import."""

from collections.abc import Callable
from dataclasses import dataclass

from llknn_cluster import Runner
from llknn_pipeline.stages.history import History


@dataclass(frozen=True)
class Intake:
    """A plain import needs none of it."""

    runner: Runner | None = None  # Extracts the features of images and texts.
    # Given what is done and the total, which is 0 while unknown. It counts the rows of a table or
    # an array, and the blocks of images or texts.
    on_progress: Callable[[int, int], None] | None = None
    history: History | None = None  # Rows that it has labelled are not stored.
    # Given the rows that could be training rows, and their width, as soon as either is known.
    require_memory: Callable[[int, int], None] = lambda n_rows, width: None
    is_for_training: bool = False  # Only the source's training split will be used.
    # The rows will be split, so no codebook may be learnt from them yet.
    defers_codebook: bool = False

    def report(self, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress(done, total)
