"""Where solves run: `cpu` on NumPy and numba, or `cuda` on CuPy. Importing this costs nothing."""

from functools import cache
from typing import TYPE_CHECKING, Any

from llknn.errors import InputError
from llknn.settings import Allowed

if TYPE_CHECKING:
    from llknn.devices.cpu import Device

DEVICES = Allowed(words=("cpu", "cuda"))


def open_device(name: Any) -> "Device":
    """The device of this name, or an error that says why it cannot be used."""
    return _open(DEVICES.check("device", name))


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
