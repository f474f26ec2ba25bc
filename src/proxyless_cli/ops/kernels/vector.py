"""A 16-float vector type for Numba.

LLVM lowers it to whatever the CPU has (AVX-512, AVX2, NEON). Unlike auto-vectorised loops it keeps
accumulators in registers. Memory is a raw address and a float index: arrays would cost a
reference count in every helper and a conversion in every call.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_FLOAT = ir.FloatType()
_INT = ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)
_ZERO = ir.Constant(_VECTOR, None)

# Inside kernels this is a 16-lane value; Python never holds one.
Vector = Any


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="float32x16")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that kernels can call."""

    def declare(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
            result = emit(builder, *values)
            return context.get_dummy_value() if result is None else result

        # Numba reads the arity off the typing function, so each arity needs its own.
        typers = [
            lambda context, a: (signature, lower),
            lambda context, a, b: (signature, lower),
            lambda context, a, b, c: (signature, lower),
            lambda context, a, b, c, d: (signature, lower),
        ]
        return intrinsic(typers[len(signature.args) - 1])

    return declare


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    prototype = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), values)


def _pointer(builder: Any, address: Any, index: Any, pointee: Any = _VECTOR) -> Any:
    first = builder.inttoptr(address, _FLOAT.as_pointer())
    return builder.bitcast(builder.gep(first, [index]), pointee.as_pointer())


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    lane_zero = ir.Constant(ir.VectorType(_INT, LANES), None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _INT(0)), empty, lane_zero)


def _first_lanes(builder: Any, lanes: Any) -> Any:
    numbers = ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))
    return builder.icmp_signed("<", numbers, _broadcast(builder, builder.trunc(lanes, _INT)))


@_instruction(_vector(types.float32))
def splat(builder: Any, scalar: Any) -> Any:
    return _broadcast(builder, scalar)


@_instruction(types.float32(types.intp, types.intp))
def load_float(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(_pointer(builder, address, index, _FLOAT))


@_instruction(types.none(types.intp, types.intp, types.float32))
def store_float(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, _pointer(builder, address, index, _FLOAT))


@_instruction(_vector(types.intp, types.intp))
def load(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(_pointer(builder, address, index), align=4)


@_instruction(types.none(types.intp, types.intp, _vector))
def store(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, _pointer(builder, address, index), align=4)


@_instruction(_vector(types.intp, types.intp, types.intp))
def load_lanes(builder: Any, address: Any, index: Any, lanes: Any) -> Any:
    """Load at most `lanes` floats; the rest are zero and their memory is not touched."""
    pointer = _pointer(builder, address, index)
    result = cgutils.alloca_once(builder, _VECTOR)
    with builder.if_else(builder.icmp_signed(">=", lanes, lanes.type(LANES))) as (whole, part):
        with whole:
            builder.store(builder.load(pointer, align=4), result)
        with part:
            operands = pointer, _INT(4), _first_lanes(builder, lanes), _ZERO
            builder.store(_call(builder, "llvm.masked.load.v16f32.p0", _VECTOR, *operands), result)
    return builder.load(result)


@_instruction(types.none(types.intp, types.intp, types.intp, _vector))
def store_lanes(builder: Any, address: Any, index: Any, lanes: Any, value: Any) -> None:
    pointer = _pointer(builder, address, index)
    with builder.if_else(builder.icmp_signed(">=", lanes, lanes.type(LANES))) as (whole, part):
        with whole:
            builder.store(value, pointer, align=4)
        with part:
            operands = value, pointer, _INT(4), _first_lanes(builder, lanes)
            _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), *operands)


@_instruction(types.none(types.intp, types.intp))
def prefetch(builder: Any, address: Any, index: Any) -> None:
    """Start a read into the second-level cache. Any address is safe."""
    pointer = _pointer(builder, address, index)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(2), _INT(1))


@_instruction(_vector(_vector, _vector, _vector))
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, "llvm.fmuladd.v16f32", _VECTOR, a, b, c)


@_instruction(_vector(_vector, _vector, _vector))
def clamp(builder: Any, x: Any, low: Any, high: Any) -> Any:
    """NaN passes through, so that divergence reaches the loss."""
    x = builder.select(builder.fcmp_ordered("<", x, low), low, x)
    return builder.select(builder.fcmp_ordered(">", x, high), high, x)


@_instruction(_vector(_vector, _vector, _vector, _vector))
def zero_outside(builder: Any, x: Any, low: Any, high: Any, value: Any) -> Any:
    """`value` where low < x < high, else zero."""
    outside = builder.or_(builder.fcmp_ordered("<=", x, low), builder.fcmp_ordered(">=", x, high))
    return builder.select(outside, _ZERO, value)


def _define_operator(symbol: Any, opcode: str) -> None:
    @type_callable(symbol)
    def result_type(context: Any) -> Any:
        return lambda x, y: _vector if x == y == _vector else None

    @lower_builtin(symbol, _VectorType, _VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, opcode)(*values)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
