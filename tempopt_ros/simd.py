"""Eight doubles, or sixteen singles, as one value in kernels, for loops that the compiler does not vectorise itself.

These are LLVM's own vectors: one register with AVX-512, two with AVX2, four with NEON. A plain number stands for
itself in every lane, so functions that only add and multiply serve for lanes as they are. A comparison gives a mask:
an integer with a bit for each lane. Arrays are contiguous, and indexed as if they were flat.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from tempopt_ros.arrays import Array
from tempopt_ros.compiled import inner

LANES = 8  # of doubles
SINGLE_LANES = 16

Lanes = Any

_FUSED = ("contract",)  # a product and a sum may be one instruction
_INDEX = ir.IntType(32)
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(5, -1, -1))  # Taylor's terms, the highest first
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(6, -1, -1))


class _Kind(types.Type):
    def __init__(self, number: Any, count: int) -> None:
        super().__init__(f"lanes of {number}")
        self.number, self.count = number, count

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.DoubleType() if self.number == types.float64 else ir.FloatType(), self.count)


_DOUBLES, _SINGLES = _Kind(types.float64, LANES), _Kind(types.float32, SINGLE_LANES)
_OF_NUMBER = {kind.number: kind for kind in (_DOUBLES, _SINGLES)}
register_model(_Kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def aligned(size: int) -> Array:
    """An empty array that begins a cache line, so that no lanes straddle two."""
    spare = np.empty(size + LANES)
    first = -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) // spare.itemsize % LANES
    return spare[first : first + size]


def _kind_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Kind)), None)


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: _Kind) -> Any:
    """Lanes as they are, or a number in every lane."""
    if given == kind:
        return value
    first = builder.insert_element(kind.vector(None), context.cast(builder, value, given, kind.number), _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, kind.count)(None))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """`emit` gets the builder, and each argument as lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, arguments = _kind_among(signature.return_type, *signature.args), zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *each, kind) for each in arguments))

    return lower


def _define(operation: Any, emit: Callable[..., Any], result: Any = None) -> None:
    """An operator between lanes, or between lanes and a number."""

    @infer_global(operation)
    class Template(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            return (result or kind)(*kinds) if (kind := _kind_among(*kinds)) else None

    for kinds in ((_Kind, _Kind), (_Kind, types.Number), (types.Number, _Kind)):
        lower_builtin(operation, *kinds)(_lowering(emit))


def _comparison(order: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(
            builder.bitcast(builder.fcmp_ordered(order, a, b), ir.IntType(a.type.count)), ir.IntType(64)
        )

    return emit


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.lt, _comparison("<"), types.int64)
_define(operator.gt, _comparison(">"), types.int64)
_define(operator.eq, _comparison("=="), types.int64)


def _call(builder: Any, name: str, result: Any, *arguments: Any, flags: tuple[str, ...] = ()) -> Any:
    """One of LLVM's own functions, whose last argument is lanes."""
    vector, kind = arguments[-1].type, ir.FunctionType(result, [each.type for each in arguments])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, fastmath=flags)


def _of_one(name: str) -> Any:
    return intrinsic(lambda _, a: (a(a), _lowering(lambda builder, a: _call(builder, name, a.type, a))))


def _of_two(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (_kind_among(a, b)(a, b), _lowering(emit)))


def _number_of(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: (a.number(a), _lowering(lambda builder, a: emit(builder, a.type.element, a))))


absolute, root, rounded = _of_one("fabs"), _of_one("sqrt"), _of_one("rint")
copysign = _of_two(lambda builder, a, b: _call(builder, "copysign", a.type, a, b))
# These two give their second argument if either is NaN.
lesser = _of_two(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
greater = _of_two(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
lane_sum = _number_of(
    lambda builder, of, a: _call(builder, "vector.reduce.fadd", of, of(0), a, flags=("reassoc", "nsz"))
)
lane_min = _number_of(lambda builder, of, a: _call(builder, "vector.reduce.fmin", of, a, flags=("nnan", "nsz")))
lane_max = _number_of(lambda builder, of, a: _call(builder, "vector.reduce.fmax", of, a, flags=("nnan", "nsz")))
spread = intrinsic(lambda _, number: (_DOUBLES(number), _lowering(lambda _, lanes: lanes)))
spread_singles = intrinsic(lambda _, number: (_SINGLES(number), _lowering(lambda _, lanes: lanes)))


@intrinsic
def numbered(_: Any) -> Any:
    """Each lane's own number, in singles."""
    return _SINGLES(), lambda *_: _SINGLES.vector([float(lane) for lane in range(SINGLE_LANES)])


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """The lowest lane of a mask that is not empty."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Two plain numbers give doubles."""
    kind = _kind_among(chosen, otherwise) or _DOUBLES

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(
            builder.trunc(values[0], ir.IntType(kind.count)), ir.VectorType(ir.IntType(1), kind.count)
        )
        options = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(bits, *(_spread(context, builder, *each, kind) for each in options))

    return kind(types.int64, chosen, otherwise), lower


def _address(context: Any, builder: Any, array: Any, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _OF_NUMBER[array.dtype].vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values), align=4)

    return _OF_NUMBER[array.dtype](array, types.intp), lower


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = _spread(context, builder, values[2], lanes, _OF_NUMBER[array.dtype])
        builder.store(vector, _address(context, builder, array, values), align=4)

    return types.none(array, types.intp, lanes), lower


@inner
def cosine_and_sine(angle: Lanes) -> tuple[Lanes, Lanes]:
    """To a millionth. They come from those of half the angle, for which short series are enough."""
    half = (angle - rounded(angle * (1 / math.tau)) * math.tau) * 0.5
    sine = cosine = half * 0.0
    for term in _SINE:
        sine = sine * (half * half) + term
    for term in _COSINE:
        cosine = cosine * (half * half) + term
    sine = sine * half
    return 1.0 - 2.0 * sine * sine, 2.0 * sine * cosine
