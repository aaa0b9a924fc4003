"""One NVIDIA GPU, through CuPy: the first that `CUDA_VISIBLE_DEVICES` leaves."""

import threading
from contextlib import AbstractContextManager

import cupy
import cupyx.scipy.linalg
import numpy as np

from llknn.devices import CUDA_BATCH_ROWS
from llknn.devices.cpu import Device
from llknn.errors import InputError

_USABLE_SHARE = 0.8  # Of the free memory.


class Cuda(Device):
    name = "cuda"
    xp = cupy
    tile = 4096
    out_of_memory = (cupy.cuda.memory.OutOfMemoryError,)

    def __init__(self) -> None:
        self._lock = threading.RLock()
        try:
            # TF32 keeps 10 bits, so a product with the identity would lose this one.
            fine = cupy.full((256, 256), 1 + 2**-20, np.float32)
            is_exact = bool((fine @ cupy.eye(256, dtype=np.float32) == fine).all())
        except Exception as error:  # The driver, the compiler and cuBLAS each have their own.
            cause = " ".join(str(error).split())
            raise InputError(f"device cuda found no usable GPU ({cause})") from None
        if not is_exact:
            raise InputError(
                "device cuda cannot certify codes while matrix products are rounded to TF32; "
                "unset CUPY_TF32 and NVIDIA_TF32_OVERRIDE"
            )

    def put(self, array: np.ndarray) -> np.ndarray:
        return cupy.asarray(array)

    def fetch(self, array: np.ndarray) -> np.ndarray:
        return cupy.asnumpy(array)

    def turn(self) -> AbstractContextManager:
        return self._lock

    def batch_rows(self, n_training_rows: int) -> int:
        return CUDA_BATCH_ROWS

    def rows_that_fit(self, n_rows: int, bytes_a_row: int) -> int:
        """Halving keeps the batches, and so the last bits, from following every small change."""
        free = cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()
        while n_rows > 1 and n_rows * bytes_a_row > _USABLE_SHARE * free:
            n_rows //= 2
        return n_rows

    def solve_lower(self, factor: np.ndarray, right: np.ndarray) -> np.ndarray:
        return cupyx.scipy.linalg.solve_triangular(factor, right, lower=True)

    def invert(self, positive: np.ndarray) -> np.ndarray:
        identity = cupy.eye(len(positive), dtype=positive.dtype)
        root = self.solve_lower(cupy.linalg.cholesky(positive), identity)
        return root.T @ root
