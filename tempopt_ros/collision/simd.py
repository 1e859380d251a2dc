"""Sixteen numbers in single precision as one value in kernels, with the arithmetic that collision tests need.

These are LLVM's own vectors: one register with AVX-512, two with AVX2, four with NEON. A plain number stands for
itself in every lane, so the functions of `vectors.py` serve as they are. A comparison gives a mask: an integer with a
bit for each lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from tempopt_ros.compiled import inner

LANES = 16

Lanes = Any

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FUSED = ("contract",)  # a product and a sum may be one instruction
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(5, -1, -1))  # Taylor's terms, the highest first
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(6, -1, -1))


class _LanesType(types.Type):
    pass


_TYPE = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Lanes as they are, or a number in every lane."""
    if kind == _TYPE:
        return value
    first = builder.insert_element(_VECTOR(None), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_spread(context, builder, *each) for each in zip(values, signature.args, strict=True)))

    return lower


def _define(operation: Any, emit: Callable[..., Any], result: Any = _TYPE) -> None:
    """An operator between lanes, or between lanes and a number."""

    @infer_global(operation)
    class Template(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            return result(*kinds) if _TYPE in kinds else None

    for kinds in ((_TYPE, _TYPE), (_TYPE, types.Number), (types.Number, _TYPE)):
        lower_builtin(operation, *kinds)(_lowering(emit))


def _mask(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES)), ir.IntType(64))


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.lt, _mask, types.int64)


def _of_llvm(name: str) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), [a])

    return intrinsic(lambda _, a: (_TYPE(a), _lowering(emit)))


def _choice(order: str) -> Any:
    lower = _lowering(lambda builder, a, b: builder.select(builder.fcmp_ordered(order, a, b), a, b))
    return intrinsic(lambda _, a, b: (_TYPE(a, b), lower))


absolute, root, rounded = _of_llvm("fabs"), _of_llvm("sqrt"), _of_llvm("rint")
lesser, greater = _choice("<"), _choice(">")
spread = intrinsic(lambda _, number: (_TYPE(number), _lowering(lambda _, lanes: lanes)))


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


@intrinsic
def load(_: Any, rows: Any, row: Any) -> Any:
    """A row of a contiguous array of float32, (rows, LANES)."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, rows, *values), align=4, typ=_VECTOR)

    return _TYPE(rows, types.int64), lower


@intrinsic
def store(_: Any, rows: Any, row: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(_spread(context, builder, values[2], lanes), _address(context, builder, rows, *values[:2]), 4)

    return types.void(rows, types.int64, lanes), lower


@intrinsic
def numbered(_: Any) -> Any:
    """Each lane's own number."""
    return _TYPE(), lambda *_: _VECTOR([float(lane) for lane in range(LANES)])


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """The lowest lane of a mask that is not empty."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))


@inner
def cosine_and_sine(angle: Lanes) -> tuple[Lanes, Lanes]:
    """To a millionth. They come from those of half the angle, for which short series are enough."""
    half = (angle - rounded(angle * (1 / math.tau)) * math.tau) * 0.5
    sine = cosine = spread(0.0)
    for term in _SINE:
        sine = sine * (half * half) + term
    for term in _COSINE:
        cosine = cosine * (half * half) + term
    sine = sine * half
    return 1.0 - 2.0 * sine * sine, 2.0 * sine * cosine


folded = numba.njit(inline="always")
