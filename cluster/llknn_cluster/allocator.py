"""For tasks that make and free arrays of a few megabytes hundreds of times a second."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The most that glibc would raise them to by itself.
_TRIM_BYTES, _MMAP_BYTES = 64 << 20, 32 << 20


@cache
def reuse_freed_memory() -> None:
    """Dask has its workers hand each one back to the system, which doubles such a task's time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, _TRIM_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
