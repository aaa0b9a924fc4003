"""A symmetric eigendecomposition that lets other threads run.

SciPy's wrapper holds the GIL for the seconds that this takes, which stalls the other splits and
a worker's heartbeats. NumPy's releases it, but computes in float64, at twice the time.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address


def eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ascending eigenvalues, and eigenvectors as columns. It overwrites a contiguous `matrix`."""
    size, vectors = len(matrix), np.ascontiguousarray(matrix)
    name = "ssyevd" if matrix.dtype == np.float32 else "dsyevd"
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    decompose = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 11)(address)
    values, work = np.empty(size, matrix.dtype), np.empty(2 * size**2 + 70 * size + 1, matrix.dtype)
    indices = np.empty(3 + 5 * size, np.intc)
    order, n_work, n_indices, failure = (
        np.array([count], np.intc) for count in (size, len(work), len(indices), 0)
    )
    arrays = (order, vectors, order, values, work, n_work, indices, n_indices, failure)
    decompose(b"V", b"L", *(array.ctypes.data for array in arrays))
    if failure[0]:
        raise np.linalg.LinAlgError("the eigendecomposition did not converge")
    return values, vectors.T
