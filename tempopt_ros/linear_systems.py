"""Small symmetric linear systems, for compiled code."""

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner


@inner
def eliminate(system: Array, size: int, columns: int) -> None:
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
    eliminate(system, size, columns)
    for row in range(size - 1, -1, -1):
        for later in range(row + 1, size):
            for column in range(size, columns):
                system[row, column] -= system[row, later] * system[later, column]
        for column in range(size, columns):
            system[row, column] *= system[row, row]
