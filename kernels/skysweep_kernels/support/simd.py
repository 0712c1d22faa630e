"""Sixteen float32 values that numba computes on at once.

LLVM's own vectorizer gives up on butterflies and on trees. `Lanes` is its portable vector type, which becomes one
AVX-512 register, two of AVX2 or four of NEON. Arithmetic and comparisons mix freely with plain numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from skysweep_kernels.support.compilation import kernel

LANES = 16
LANE_NUMBERS = np.arange(LANES, dtype=np.float32)
Lanes = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    pass


_lanes, _mask = _VectorType("lanes"), _VectorType("lane mask")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else ir.VectorType(ir.IntType(1), LANES))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _VectorType):
        return value
    empty, zero = ir.Constant(_FLOATS, ir.Undefined), ir.Constant(ir.IntType(32), 0)
    first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), zero)
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _wrap_builder(build: Callable[..., Any]) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(
            builder, *(_as_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        )

    return generate_code


def _define_operator(operators: tuple[Any, ...], result: Any, build: Callable[..., Any]) -> None:
    @intrinsic
    def emit_instruction(typing: Any, left: Any, right: Any) -> Any:
        return result(left, right), _wrap_builder(build)

    def select_overload(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, _VectorType) or isinstance(right, _VectorType):
            return lambda left, right: emit_instruction(left, right)
        return None

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(select_overload)


_FUSED = ("contract",)
_define_operator((operator.add, operator.iadd), _lanes, lambda builder, a, b: builder.fadd(a, b, flags=_FUSED))
_define_operator((operator.sub, operator.isub), _lanes, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED))
_define_operator((operator.mul, operator.imul), _lanes, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED))
_define_operator((operator.truediv,), _lanes, lambda builder, a, b: builder.fdiv(a, b))
_define_operator((operator.gt,), _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define_operator((operator.eq,), _mask, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_define_operator((operator.and_,), _mask, lambda builder, a, b: builder.and_(a, b))


def _call_intrinsic(builder: Any, name: str, vector: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), [vector])


@intrinsic
def _broadcast_scalar(typing: Any, value: Any) -> Any:
    return _lanes(value), _wrap_builder(lambda builder, vector: vector)


@intrinsic
def _select_lanes(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    return _lanes(mask, if_true, if_false), _wrap_builder(lambda builder, *vectors: builder.select(*vectors))


@intrinsic
def _round_lanes(typing: Any, value: Any) -> Any:
    return _lanes(value), _wrap_builder(lambda builder, vector: _call_intrinsic(builder, "rint", vector))


@intrinsic
def _any_lane(typing: Any, mask: Any) -> Any:
    bits = ir.IntType(LANES)
    return types.boolean(mask), _wrap_builder(
        lambda builder, vector: builder.icmp_unsigned("!=", builder.bitcast(vector, bits), bits(0))
    )


def _get_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _FLOATS.as_pointer())


def _is_float32_array(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@intrinsic
def _load_lanes(typing: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, values), align=4)

    return (_lanes(array, types.intp), generate_code) if _is_float32_array(array) else None


@intrinsic
def _store_lanes(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _get_address(context, builder, signature, values), align=4)

    return (types.void(array, types.intp, _lanes), generate_code) if _is_float32_array(array) else None


# A type checker would take the decorated functions' own signatures, with their typing context, for the callers'.
broadcast: Any = _broadcast_scalar  # one number in every lane
where: Any = _select_lanes
rounded: Any = _round_lanes
any_lane: Any = _any_lane
load: Any = _load_lanes  # at a flat index, with no check of bounds
store: Any = _store_lanes


@kernel
def allocate_aligned(size: int) -> np.ndarray:
    """An empty array that starts a cache line, so that no load of lanes straddles two."""
    buffer = np.empty(size + LANES, np.float32)
    skip = -(np.int64(buffer.ctypes.data) // 4) % LANES
    return buffer[skip : skip + size]


@kernel
def cos_sin(turns: Lanes) -> tuple[Lanes, Lanes]:
    """Of an angle in whole turns, to float32's precision."""
    half = (turns - rounded(turns)) * np.pi
    x = half * half
    sine = half * (1 + x * (-1 / 6 + x * (1 / 120 + x * (-1 / 5040 + x * (1 / 362880 - x * (1 / 39916800))))))
    cosine = 1 + x * (
        -1 / 2 + x * (1 / 24 + x * (-1 / 720 + x * (1 / 40320 + x * (x * (1 / 479001600) - 1 / 3628800))))
    )
    return cosine * cosine - sine * sine, 2 * sine * cosine


@kernel
def rotate_complex(real: Lanes, imaginary: Lanes, cosine: Any, sine: Any) -> tuple[Lanes, Lanes]:
    return real * cosine - imaginary * sine, real * sine + imaginary * cosine
