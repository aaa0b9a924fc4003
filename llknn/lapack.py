"""Large factorisations that let other threads run.

SciPy's wrappers hold the GIL for the seconds or minutes that one takes, which stalls the other
splits, a worker's heartbeats, a lease's renewal and the answer to SIGTERM. NumPy's release it,
but compute in float64, at twice the time.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address


def eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ascending eigenvalues, and eigenvectors as columns. It overwrites a contiguous `matrix`."""
    size, vectors = len(matrix), np.ascontiguousarray(matrix)
    values, work = np.empty(size, matrix.dtype), np.empty(2 * size**2 + 70 * size + 1, matrix.dtype)
    indices = np.empty(3 + 5 * size, np.intc)
    _lapack(
        "syevd", b"V", b"L", size, vectors, size, values, work, len(work), indices, len(indices)
    )
    return values, vectors.T


def leading_eigh(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """As `eigh`, for the `count` largest eigenvalues alone."""
    size, matrix = len(matrix), np.ascontiguousarray(matrix)
    values, vectors = np.empty(size, matrix.dtype), np.empty((count, size), matrix.dtype)
    work, indices = np.empty(70 * size, matrix.dtype), np.empty(10 * size, np.intc)
    # The arguments go in the order of LAPACK's own documentation, in groups.
    zero, n_found, supports = np.zeros(1, matrix.dtype), 0, np.empty(2 * size, np.intc)
    problem = (b"V", b"I", b"L", size, matrix, size)
    by_value, by_index, tolerance = (zero, zero), (size - count + 1, size), zero
    results = (n_found, values, vectors, size, supports)
    scratch = (work, len(work), indices, len(indices))
    _lapack("syevr", *problem, *by_value, *by_index, tolerance, *results, *scratch)
    return values[:count], vectors.T


def invert_positive(matrix: np.ndarray) -> np.ndarray:
    """The inverse of a positive definite matrix. It overwrites a contiguous `matrix`."""
    size, matrix = len(matrix), np.ascontiguousarray(matrix)
    for name in ("potrf", "potri"):
        _lapack(name, b"L", size, matrix, size)
    lower = np.tril(matrix.T)
    return lower + np.tril(lower, -1).T


def solve_lower(factor: np.ndarray, right: np.ndarray, *, transposed: bool = False) -> np.ndarray:
    """The solution for a lower triangular `factor`, or for its transpose."""
    solution = np.array(right, factor.dtype, order="F")
    size, count = solution.shape
    # LAPACK reads columns, so to it the factor's rows are an upper triangle.
    system = (b"U", b"N" if transposed else b"T", b"N", size, count, np.ascontiguousarray(factor))
    _lapack("trtrs", *system, size, solution, size)
    return solution


def _lapack(name: str, *arguments: bytes | int | np.ndarray) -> None:
    """Call a routine in the precision of its first array. Its last argument, `info`, is added."""
    first = next(each for each in arguments if isinstance(each, np.ndarray))
    prefix = "s" if first.dtype == np.float32 else "d"
    address = get_cython_function_address("scipy.linalg.cython_lapack", prefix + name)
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(arguments) + 1))(address)
    failure = np.zeros(1, np.intc)
    held = [np.array([each], np.intc) if isinstance(each, int) else each for each in arguments]
    routine(*(each if isinstance(each, bytes) else each.ctypes.data for each in [*held, failure]))
    if failure[0]:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with code {failure[0]}")
