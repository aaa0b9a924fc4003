"""Progress on stderr: a bar on a terminal, and elsewhere a plain line now and then."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from llknn_pipeline.arguments import Progress

LOG_SECONDS = 30


def progress() -> AbstractContextManager[Progress]:
    return _bar() if sys.stderr.isatty() else _log()


@contextmanager
def _bar() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console

    columns = [*bars.Progress.get_default_columns(), bars.TimeElapsedColumn()]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        shown, task = "start", bar.add_task("start", total=None)

        def show(stage: str, done: int, total: int) -> None:
            nonlocal shown, task
            if stage != shown:
                bar.remove_task(task)
                shown, task = stage, bar.add_task(stage, total=None)
            if total > 1:  # Until then the bar only pulses.
                bar.update(task, completed=done, total=total)

        yield show


@contextmanager
def _log() -> Iterator[Progress]:
    """A thread keeps the time, so that a long step which reports nothing is logged too."""
    latest, has_ended = "start", threading.Event()

    def remember(stage: str, done: int, total: int) -> None:
        nonlocal latest
        latest = f"{stage}: {done} of {total}"

    def log() -> None:
        while not has_ended.wait(LOG_SECONDS):
            now = time.strftime("%Y-%m-%dT%H:%M:%S%z")
            print(f"{now} llknn {latest}", file=sys.stderr, flush=True)

    threading.Thread(target=log, name="llknn-progress", daemon=True).start()
    try:
        yield remember
    finally:
        has_ended.set()
