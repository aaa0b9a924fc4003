"""The types of arguments that many commands take."""

import os
from collections.abc import Callable
from typing import Any

Location = str | os.PathLike[str]
# A `Location`, an array or a table of NumPy, SciPy, pandas, Arrow or Dask, or a tuple `(X, y)`.
Data = Any
# Called with a stage's name, and how many of how many parts of it are done.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    """For a caller who does not follow the work."""


def report_reading(on_progress: Progress, done: int, total: int) -> None:
    """While its total is unknown, reading counts as a stage of one part."""
    on_progress("read", *((done, total) if total else (0, 1)))
