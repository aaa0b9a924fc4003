"""Things that are dear to make, made once for all threads."""

import threading
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

Made = TypeVar("Made")


class Memo:
    """Unlike with `functools.cache`, a second thread waits for the first and makes no copy."""

    def __init__(self) -> None:
        self._made: dict[Hashable, object] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return cast(Made, self._made[key])
