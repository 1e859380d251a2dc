"""Small dense products, eight lanes at a time. The matrices here are too small for BLAS or the auto-vectoriser.

Rows are padded with zeros to a multiple of LANES, and arrays are indexed as if they were flat. An index
in `np.uintp` spares the test for a negative one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner

LANES = 8
TILE = 4  # rows of a product that are summed at once
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FAST = ("contract", "reassoc", "nsz")


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    return _Lanes()(array, types.intp), lambda *call: call[1].load(_address(*call), align=8)


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def spread(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))

    return _Lanes()(types.float64), emit


@intrinsic
def add_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[0], builder.fmul(*arguments[1:], flags=_FAST), flags=_FAST)

    return total(total, left, right), emit


@intrinsic
def lane_sum(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f64")
        return builder.call(reduce, [ir.DoubleType()(0), arguments[0]], fastmath=_FAST)

    return types.float64(lanes), emit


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
            if weight != 0:
                scaled = add_product(spread(0.0), spread(weight), load(rows, row + column))
                s0 = add_product(s0, spread(rows[np.uintp(row + top)]), scaled)
                s1 = add_product(s1, spread(rows[np.uintp(row + top + 1)]), scaled)
                s2 = add_product(s2, spread(rows[np.uintp(row + top + 2)]), scaled)
                s3 = add_product(s3, spread(rows[np.uintp(row + top + 3)]), scaled)
        store(out, corner, s0)
        store(out, corner + width, s1)
        store(out, corner + 2 * width, s2)
        store(out, corner + 3 * width, s3)


@inner
def add_scaled(out: Array, at: int, scale: float, row: Array, first: int, begin: int, end: int) -> None:
    """Add `scale` times columns `begin` to `end` of the row at `first` to those of the row at `at`."""
    for column in range(begin - begin % LANES, end, LANES):
        store(out, at + column, add_product(load(out, at + column), spread(scale), load(row, first + column)))


@inner
def dot(left: Array, at: int, right: Array, first: int, begin: int, end: int) -> float:
    """The product of two rows over columns `begin` to `end`. One of them is zero before `begin`."""
    total = spread(0.0)
    for column in range(begin - begin % LANES, end, LANES):
        total = add_product(total, load(left, at + column), load(right, first + column))
    return lane_sum(total)


@inner
def sum_rows(out: Array, rows: Array, first: int, scales: Array, scale: int, count: int, width: int) -> None:
    """Set `out` to Σ scale · row, with the rows and scales placed as for `add_outer_products`."""
    for column in range(0, width, LANES):
        total = spread(0.0)
        for i in range(count):
            total = add_product(total, spread(scales[np.uintp(scale + i)]), load(rows, first + i * width + column))
        store(out, column, total)
