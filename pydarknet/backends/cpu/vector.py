"""One SIMD vector of float32 as a Numba type, so that kernels are ordinary arithmetic.

`+ - * /`, `<`, `>` and `==` take vectors and numbers in any mix, and so do `where`, `exp`, `sqrt` and
`floor` from `pydarknet.jit`. A pointer plus an integer is a pointer. Nothing here runs in Python.
"""

import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from pydarknet import jit
from pydarknet.backends.cpu.machine import LANES

__source__ = Path(__file__).read_bytes()  # for the compile cache, which cannot see the operators below

Vector = Any

I1, I32 = ir.IntType(1), ir.IntType(32)
VECTOR = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(I32, LANES)
MASK = ir.VectorType(I1, LANES)


class RegisterType(types.Type):
    def __init__(self, llvm: ir.Type) -> None:
        super().__init__(f"register{llvm}")
        self.llvm = llvm


@register_model(RegisterType)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RegisterType) -> None:
        super().__init__(manager, kind, kind.llvm)


vector, mask = RegisterType(VECTOR), RegisterType(MASK)


# Emitting LLVM


def call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def read(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, VECTOR.as_pointer()), align=4)


def fetch(builder: Any, pointer: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


def write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def write_some(builder: Any, writes: list[Any], count: Any) -> None:
    """Write the first `count` lanes, at least one, for each pair of pointer and vector."""
    if LANES == 16:
        for pointer, value in writes:
            arguments = value, pointer, I32(4), _first_lanes(builder, count)
            call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
        with whole:
            for pointer, value in writes:
                write(builder, pointer, value)
        with part:  # AVX's masked store takes 40 cycles on some cores, so write 4, 2 and 1 lanes
            _write_pieces(builder, writes, count, LANES // 2)


def _write_pieces(builder: Any, writes: list[Any], count: Any, lanes: int) -> None:
    def piece(value: Any, first: int) -> Any:
        return builder.shuffle_vector(
            value, value, ir.VectorType(I32, lanes)(list(range(first, first + lanes)))
        )

    taken = builder.and_(count, count.type(lanes))
    takes = cgutils.is_true(builder, taken)
    with builder.if_then(takes):
        for pointer, value in writes:
            write(builder, pointer, piece(value, 0))
    if lanes > 1:
        with builder.if_then(cgutils.is_true(builder, builder.and_(count, count.type(lanes - 1)))):
            rest = [
                (builder.gep(at, [taken]), builder.select(takes, piece(v, lanes), piece(v, 0)))
                for at, v in writes
            ]
            _write_pieces(builder, rest, count, lanes // 2)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == vector else broadcast(builder, context.cast(builder, value, kind, types.float32))


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(
        "<", INTEGERS(list(range(LANES))), broadcast(builder, builder.trunc(count, I32))
    )


# Memory. With a `count`, only the first that many lanes touch memory, and the rest read as 0.


@intrinsic
def load(typing: Any, pointer: Any) -> Any:
    return vector(pointer), lambda context, builder, signature, values: read(builder, values[0])


@intrinsic
def store(typing: Any, pointer: Any, value: Any) -> Any:
    return types.void(pointer, vector), lambda context, builder, signature, values: write(builder, *values)


@intrinsic
def load_some(typing: Any, pointer: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, count = values
        arguments = pointer, I32(4), _first_lanes(builder, count), VECTOR(None)
        masked = f"llvm.masked.load.v{LANES}f32.p0"
        if LANES > 4:
            return call(builder, masked, VECTOR, *arguments)
        result = cgutils.alloca_once(builder, VECTOR)  # SSE and NEON mask lane by lane
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (
            whole,
            part,
        ):
            with whole:
                builder.store(read(builder, pointer), result)
            with part:
                builder.store(call(builder, masked, VECTOR, *arguments), result)
        return builder.load(result)

    return vector(pointer, types.int64), emit


@intrinsic
def store_some(typing: Any, pointer: Any, value: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        write_some(builder, [values[:2]], values[2])

    return types.void(pointer, vector, types.int64), emit


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start bringing a cache line into L2. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        fetch(builder, values[0])

    return types.void(pointer), emit


@intrinsic
def transpose_square(typing: Any, pointer: Any) -> Any:
    """LANES vectors, in place. Each round interleaves the first half of them with the second."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        places, half = [builder.gep(values[0], [I32(i * LANES)]) for i in range(LANES)], LANES // 2
        rows = [read(builder, place) for place in places]
        orders = [INTEGERS([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(rows[i], rows[half + i], order)
                for i in range(half)
                for order in orders
            ]
        for place, row in zip(places, rows, strict=True):
            write(builder, place, row)

    return types.void(pointer), emit


@type_callable(operator.add)
def _type_pointer_sum(context: Any) -> Any:
    return lambda a, b: a if isinstance(a, types.CPointer) and isinstance(b, types.Integer) else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _pointer_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


# Arithmetic


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    return vector(number), lambda context, builder, _, values: _as_vector(context, builder, values[0], number)


@intrinsic
def plus_minus(typing: Any, a: Any, factor: Any, b: Any) -> Any:
    """a ± factor · b in two fused instructions. LLVM would share the product, which takes three."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, factor, b = values[0], _as_vector(context, builder, values[1], signature.args[1]), values[2]
        name = f"llvm.fmuladd.v{LANES}f32"
        both = [call(builder, name, VECTOR, signed, b, a) for signed in (factor, builder.fneg(factor))]
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(vector, 2)(vector, factor, vector), emit


def _define_binary(functions: list[Any], result: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, kind) for value, kind in pairs))

    for function in functions:
        type_callable(function)(lambda context: lambda a, b: result if vector in (a, b) else None)
        for kinds in (vector, vector), (vector, types.Number), (types.Number, vector):
            lower_builtin(function, *kinds)(lower)


def _define_unary(function: Any, emit: Callable[[Any, Any], Any]) -> None:
    type_callable(function)(lambda context: lambda a: vector if a == vector else None)
    lower_builtin(function, vector)(lambda context, builder, signature, values: emit(builder, values[0]))


_FUSE = ["contract"]
_define_binary([operator.add, operator.iadd], vector, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define_binary([operator.sub, operator.isub], vector, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define_binary([operator.mul, operator.imul], vector, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define_binary([operator.truediv], vector, lambda builder, a, b: builder.fdiv(a, b))
_define_binary([operator.lt], mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define_binary([operator.gt], mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define_binary([operator.eq], mask, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_define_unary(operator.neg, lambda builder, a: builder.fneg(a))
_define_unary(jit.sqrt, lambda builder, a: call(builder, f"llvm.sqrt.v{LANES}f32", VECTOR, a))
_define_unary(jit.floor, lambda builder, a: call(builder, f"llvm.floor.v{LANES}f32", VECTOR, a))
_define_unary(
    jit.low_bits_as_exponent,
    lambda builder, a: builder.bitcast(builder.shl(builder.bitcast(a, INTEGERS), INTEGERS(23)), VECTOR),
)


@type_callable(jit.where)
def _type_where(context: Any) -> Any:
    return lambda condition, a, b: vector if condition == mask else None


@lower_builtin(jit.where, mask, types.Any, types.Any)
def _where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    a, b = (_as_vector(context, builder, values[i], signature.args[i]) for i in (1, 2))
    return builder.select(values[0], a, b)
