"""Where solves run: `cpu` on NumPy and numba, or `cuda` on CuPy. Importing this costs nothing."""

import threading
from functools import cache
from typing import TYPE_CHECKING, Any

from llknn.definitions import Allowed
from llknn.errors import InputError

if TYPE_CHECKING:
    from llknn.devices.cpu import Device

DEVICES = Allowed(words=("cpu", "cuda"))
# The most samples that a GPU solves together: about as many teams as a large card runs at once.
CUDA_BATCH_ROWS = 4096

# `cache` alone lets two threads each open the GPU, and then they would not take turns on it.
_opening = threading.Lock()


def open_device(name: Any) -> "Device":
    """The device of this name, or an error that says why it cannot be used."""
    checked = DEVICES.check("device", name)
    with _opening:
        return _open(checked)


@cache
def _open(name: str) -> "Device":
    if name == "cpu":
        from llknn.devices.cpu import CPU

        return CPU
    try:
        from llknn.devices.cuda import Cuda
    except ImportError as error:
        cause = "it is not installed" if error.name == "cupy" else " ".join(str(error).split())
        raise InputError(
            f"device cuda needs CuPy ({cause}); install llknn's extra cuda12 or cuda13"
        ) from None
    return Cuda()
