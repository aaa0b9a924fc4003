"""Progress on stderr: a bar on a terminal, and elsewhere a plain line now and then."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from llknn_pipeline.request import Progress

_LOG_SECONDS = 30


@contextmanager
def progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Log()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = [*bars.Progress.get_default_columns(), bars.TimeElapsedColumn()]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("start", total=None)
        stages = ["start"]

        def show(stage: str, done: int, total: int) -> None:
            if stage != stages[-1]:
                stages.append(stage)
                bar.reset(task, description=stage)
            bar.update(task, completed=done, total=total)

        yield show


class _Log:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._last >= _LOG_SECONDS:
            self._last = time.monotonic()
            now = time.strftime("%Y-%m-%dT%H:%M:%S%z")
            print(f"{now} llknn {stage}: {done} of {total}", file=sys.stderr, flush=True)
