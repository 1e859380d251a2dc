"""Small symmetric linear systems, solved in compiled code."""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner, kernel

MAX_CANCELLATION = 1e14  # a pivot that is this much smaller than its variance is only rounding


@inner
def _eliminate(system: Array, size: int, columns: int) -> None:
    """Turn [A | B] into [· | L⁻¹B] with D⁻¹ on the diagonal, where A = LDLᵀ. Only A's upper half is read."""
    for pivot in range(size):
        inverse = system[pivot, pivot] = 1 / system[pivot, pivot]
        for row in range(pivot + 1, size):
            factor = system[pivot, row] * inverse
            for column in range(row, columns):
                system[row, column] -= factor * system[pivot, column]


@inner
def solve_in_place(system: Array, size: int, columns: int) -> None:
    """Turn [A | B] into [· | A⁻¹B] by Gaussian elimination. A is positive definite, and only its upper half is read."""
    _eliminate(system, size, columns)
    for row in range(size - 1, -1, -1):
        for later in range(row + 1, size):
            for column in range(size, columns):
                system[row, column] -= system[row, later] * system[later, column]
        for column in range(size, columns):
            system[row, column] *= system[row, row]


@kernel
def whiteners(covariances: Array) -> Array:
    """The inverse of each one's Cholesky factor. It holds NaN from the first row that is singular to rounding."""
    count, size, _ = covariances.shape
    out = np.zeros(covariances.shape)
    system = np.empty((size, 2 * size))
    for k in range(count):
        for i in range(size):
            for j in range(size):
                system[i, j] = covariances[k, i, j]
                system[i, size + j] = i == j
        _eliminate(system, size, 2 * size)
        is_regular = True
        for i in range(size):
            is_regular &= 0 < system[i, i] * covariances[k, i, i] < MAX_CANCELLATION
            scale = np.sqrt(system[i, i]) if is_regular else np.nan
            for j in range(i + 1):
                out[k, i, j] = scale * system[i, size + j]
    return out
