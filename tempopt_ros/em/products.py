"""Small dense products, eight lanes at a time. The matrices here are too small for BLAS or the auto-vectoriser.

Rows are padded with zeros to a multiple of LANES, and arrays are indexed as if they were flat. An index
in `np.uintp` spares the test for a negative one.
"""

import numpy as np

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner
from tempopt_ros.simd import LANES, lane_sum, load, spread, store

TILE = 4  # rows of a product that are summed at once


@inner
def add_outer_products(
    out: Array, at: int, top: int, rows: Array, first: int, scales: Array, scale: int, count: int, width: int
) -> None:
    """To rows `top` to `top + TILE` of the matrix at `at`, from about the diagonal on, add Σ scale · rowᵀ row.

    The `count` rows start at `rows[first]` and their scales at `scales[scale]`.
    """
    for column in range(top - top % LANES, width, LANES):
        corner = at + top * width + column
        s0, s1 = load(out, corner), load(out, corner + width)
        s2, s3 = load(out, corner + 2 * width), load(out, corner + 3 * width)
        for i in range(count):
            weight, row = scales[np.uintp(scale + i)], first + i * width
            scaled = weight * load(rows, row + column)
            s0 = s0 + rows[np.uintp(row + top)] * scaled
            s1 = s1 + rows[np.uintp(row + top + 1)] * scaled
            s2 = s2 + rows[np.uintp(row + top + 2)] * scaled
            s3 = s3 + rows[np.uintp(row + top + 3)] * scaled
        store(out, corner, s0)
        store(out, corner + width, s1)
        store(out, corner + 2 * width, s2)
        store(out, corner + 3 * width, s3)


@inner
def add_scaled(out: Array, at: int, scale: float, row: Array, first: int, begin: int, end: int) -> None:
    """Add `scale` times columns `begin` to `end` of the row at `first` to those of the row at `at`."""
    for column in range(begin - begin % LANES, end, LANES):
        store(out, at + column, load(out, at + column) + scale * load(row, first + column))


@inner
def dot(left: Array, at: int, right: Array, first: int, begin: int, end: int) -> float:
    """The product of two rows over columns `begin` to `end`. One of them is zero before `begin`."""
    total = spread(0.0)
    for column in range(begin - begin % LANES, end, LANES):
        total = total + load(left, at + column) * load(right, first + column)
    return lane_sum(total)


@inner
def sum_rows(out: Array, rows: Array, first: int, scales: Array, scale: int, count: int, width: int) -> None:
    """Set `out` to Σ scale · row, with the rows and scales placed as for `add_outer_products`."""
    for column in range(0, width, LANES):
        total = spread(0.0)
        for i in range(count):
            total = total + scales[np.uintp(scale + i)] * load(rows, first + i * width + column)
        store(out, column, total)
