"""Explicit vectors for numba kernels, on any CPU. LLVM splits each one over the registers that the CPU has.

Positions count elements from the start of a C-contiguous array, whatever its shape, and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# The widest instruction that multiplies pairs of int16, and its int32 lanes.
_PAIR_PRODUCT, LANES = (
    ("llvm.x86.avx512.pmaddw.d.512", 16)
    if "+avx512bw" in _FEATURES
    else ("llvm.x86.avx2.pmadd.wd", 8)
    if "+avx2" in _FEATURES
    else (None, 8)
)
LINE = 16  # elements of four bytes in a line of the CPU's caches
GROUP = 8  # products at once, which keep a CPU's multipliers busy
WORD_BITS = 64
WINDOW = 32  # keys that `insert` moves at once

_I16, _I32, _I64 = (ir.IntType(bits) for bits in (16, 32, 64))


def aligned(dtype: type, *shape: int) -> np.ndarray:
    """Zeros that start on a cache line, which NumPy's own do not. torch's would wake its threads, which then spin."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 4 * LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % (4 * LINE)
    return memory[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    """LANES values of int32, float32 or float64, or the booleans from comparing them.

    `+`, `-`, `*`, `<`, `<=`, `>`, `|`, `min`, `max` and, for floats, `/` work lane by lane. The second operand may be
    one number, which is cast to the vector's type.
    """

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _operation(result: Callable[..., types.Type]) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *arguments)` callable from kernels. `result` maps the arguments' types to its own.

    An array arrives as a pointer to its first element.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
            ]
            return emit(builder, *values)

        def typed(context: Any, *kinds: types.Type) -> Any:
            if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in kinds):
                return None  # which numba reports as an error
            return result(*kinds)(types.StarArgTuple.from_types(kinds)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return decorate


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _lanes(builder: ir.IRBuilder, lanes: Any, first: ir.Value, second: ir.Value | None = None) -> ir.Value:
    """The chosen lanes of one vector, or of two laid end to end."""
    chosen = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, first if second is None else second, chosen)


def _is_float(vector: ir.Value) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _repeat(builder: ir.IRBuilder, value: ir.Value, lanes: int = LANES) -> ir.Value:
    return _lanes(builder, [0] * lanes, builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0)))


def _compare(builder: ir.IRBuilder, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(comparison, a, b)


def _choose(builder: ir.IRBuilder, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """`a` where the comparison holds, and elsewhere `b`, also in place of NaN."""
    return builder.select(_compare(builder, comparison, a, b), a, b)


def _operator(function: Callable[..., Any], emit: Callable[..., ir.Value], dtype: types.Type | None = None) -> None:
    """Let kernels apply `function` to vectors, by `emit(builder, a, b)`. The result has `dtype`, or that of `a`."""

    def result(a: types.Type, b: types.Type) -> Vector | None:
        if isinstance(a, Vector) and (b == a or isinstance(b, types.Number)):
            return Vector(dtype or a.dtype)
        return None

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        (vector, other), (a, b) = signature.args, values
        if other != vector:
            b = _repeat(builder, context.cast(builder, b, other, vector.dtype))
        return emit(builder, a, b)

    type_callable(function)(lambda context: result)
    lower_builtin(function, Vector, types.Any)(generate)


_operator(operator.add, lambda builder, a, b: builder.fadd(a, b) if _is_float(a) else builder.add(a, b))
_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b) if _is_float(a) else builder.sub(a, b))
_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b) if _is_float(a) else builder.mul(a, b))
_operator(operator.truediv, ir.IRBuilder.fdiv)
_operator(operator.or_, ir.IRBuilder.or_)
_operator(operator.lt, lambda builder, a, b: _compare(builder, "<", a, b), types.boolean)
_operator(operator.le, lambda builder, a, b: _compare(builder, "<=", a, b), types.boolean)
_operator(operator.gt, lambda builder, a, b: _compare(builder, ">", a, b), types.boolean)
_operator(min, lambda builder, a, b: _choose(builder, "<", a, b))
_operator(max, lambda builder, a, b: _choose(builder, ">", a, b))


def _address(builder: ir.IRBuilder, array: ir.Value, position: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(array, [position]), ir.VectorType(array.type.pointee, LANES).as_pointer())


@_operation(lambda array, position: Vector(array.dtype))
def load(builder: ir.IRBuilder, array: ir.Value, position: ir.Value) -> ir.Value:
    return builder.load(_address(builder, array, position), align=4)


@_operation(lambda array, position, count: Vector(array.dtype))
def load_some(builder: ir.IRBuilder, array: ir.Value, position: ir.Value, count: ir.Value) -> ir.Value:
    """The first `count` lanes of `load` of float32, and zeros. Nothing is read past them."""
    kind = ir.VectorType(ir.FloatType(), LANES)
    wanted = builder.icmp_signed("<", ir.VectorType(_I64, LANES)(list(range(LANES))), _repeat(builder, count))
    address = _address(builder, array, position)
    return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", kind, address, _I32(4), wanted, kind(None))


@_operation(lambda array, position, vector: types.none)
def store(builder: ir.IRBuilder, array: ir.Value, position: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, _address(builder, array, position), align=4)


@_operation(lambda array, position: types.none)
def prefetch(builder: ir.IRBuilder, array: ir.Value, position: ir.Value) -> None:
    """Start to load a position, which may lie outside the array, into the first-level cache."""
    address = builder.bitcast(builder.gep(array, [position]), _I32.as_pointer())
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


@_operation(Vector)
def full(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return _repeat(builder, value)


@_operation(lambda condition, a, b: a)
def where(builder: ir.IRBuilder, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(condition, a, b)


@_operation(lambda condition: types.int64)
def to_bits(builder: ir.IRBuilder, condition: ir.Value) -> ir.Value:
    """Bit n is set where lane n is true."""
    return builder.zext(builder.bitcast(condition, ir.IntType(LANES)), _I64)


@_operation(lambda vector: Vector(types.int32))
def truncate(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Floats, which must be within the range of int32, rounded towards zero."""
    return builder.fptosi(vector, ir.VectorType(_I32, LANES))


@_operation(lambda vector: Vector(types.float32))
def to_float(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return builder.sitofp(vector, ir.VectorType(ir.FloatType(), LANES))


@_operation(lambda vector: vector)
def absolute(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.fabs.v{LANES}f32", vector.type, vector)


@_operation(lambda array, places, first: types.UniTuple(Vector(array.dtype), 4))
def gather_fours(builder: ir.IRBuilder, array: ir.Value, places: ir.Value, first: ir.Value) -> ir.Value:
    """Lane n of vector k is the element k past `places[first + n]`. One load gets each lane's four."""
    kind = ir.VectorType(array.type.pointee, 4).as_pointer()
    chosen = (builder.load(builder.gep(places, [builder.add(first, _I64(n))])) for n in range(LANES))
    fours = [builder.load(builder.bitcast(builder.gep(array, [place]), kind), align=4) for place in chosen]
    joined = [_join(builder, fours[n::4]) for n in range(4)]
    for _ in range(2):  # which transposes each square of four lanes of the four vectors
        joined = [_interleave(builder, joined[n], joined[n + 2], half) for n in (0, 1) for half in (0, 2)]
    return cgutils.pack_array(builder, joined)


def _join(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """A power of two of them, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = _join(builder, vectors[: len(vectors) // 2]), _join(builder, vectors[len(vectors) // 2 :])
    return _lanes(builder, range(2 * first.type.count), first, second)


def _interleave(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, first: int) -> ir.Value:
    """In each four lanes, the two from `first` on of `a` and of `b`, in turn."""
    return _lanes(builder, [start + n for start in range(first, LANES, 4) for n in (0, LANES, 1, LANES + 1)], a, b)


@_operation(lambda vector: Vector(types.int32))
def magnitude(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """The bits of float32 lanes without their signs. They sort as the absolute values do, with NaN last."""
    return builder.and_(builder.bitcast(vector, ir.VectorType(_I32, LANES)), _repeat(builder, _I32(2**31 - 1)))


@_operation(lambda vector: types.int32)
def largest(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.vector.reduce.smax.v{LANES}i32", _I32, vector)


@_operation(lambda array, position, start, count: types.int64)
def in_range(builder: ir.IRBuilder, array: ir.Value, position: ir.Value, start: ir.Value, count: ir.Value) -> ir.Value:
    """A bit for each of 64 int32 from `position` on: whether it is one of the `count` integers from `start`."""
    address = builder.bitcast(builder.gep(array, [position]), ir.VectorType(_I32, WORD_BITS).as_pointer())
    start, count = (_repeat(builder, value, WORD_BITS) for value in (start, count))
    return builder.bitcast(builder.icmp_unsigned("<", builder.sub(builder.load(address, align=4), start), count), _I64)


@_operation(lambda array, position, key: types.none)
def insert(builder: ir.IRBuilder, array: ir.Value, position: ir.Value, key: ir.Value) -> None:
    """Give WINDOW places of sorted int64, from `position` on, what they would hold with `key` put in."""
    kind = ir.VectorType(_I64, WINDOW).as_pointer()
    here, before = (builder.bitcast(builder.gep(array, [builder.sub(position, _I64(n))]), kind) for n in (0, 1))
    moved = _choose(builder, ">", builder.load(before, align=8), _repeat(builder, key, WINDOW))
    builder.store(_choose(builder, "<", builder.load(here, align=8), moved), here, align=8)


@_operation(lambda bits: types.int64)
def lowest_bit(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.cttz(bits, cgutils.false_bit)


@_operation(lambda bits: types.int64)
def count_bits(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.ctpop(bits)


def _add_product(builder: ir.IRBuilder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    if _is_float(total):
        return _call(builder, f"llvm.fmuladd.v{LANES}{total.type.element.intrinsic_name}", total.type, a, b, total)
    halves = [builder.bitcast(vector, ir.VectorType(_I16, 2 * LANES)) for vector in (a, b)]
    if _PAIR_PRODUCT:
        return builder.add(total, _call(builder, _PAIR_PRODUCT, total.type, *halves))
    both = builder.mul(*(builder.sext(vector, ir.VectorType(_I32, 2 * LANES)) for vector in halves))
    return builder.add(total, builder.add(*(_lanes(builder, range(odd, 2 * LANES, 2), both) for odd in (0, 1))))


@_operation(lambda total, a, b: total)
def add_product(builder: ir.IRBuilder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """`total` plus `a` times `b`. An int32 lane of `a` and `b` holds two int16, and gives their dot product."""
    return _add_product(builder, total, a, b)


@_operation(lambda array, position, step: types.UniTuple(Vector(array.dtype), LANES))
def spread_rows(builder: ir.IRBuilder, array: ir.Value, position: ir.Value, step: ir.Value) -> ir.Value:
    """A tile: each of LANES elements, which lie `step` apart from `position` on, in every lane of a vector."""
    first = builder.gep(array, [position])
    elements = (builder.load(builder.gep(first, [builder.mul(step, _I64(row))])) for row in range(LANES))
    return cgutils.pack_array(builder, [_repeat(builder, element) for element in elements])


@_operation(lambda array, position, offsets, first: types.UniTuple(Vector(array.dtype), GROUP))
def spread_group(builder: ir.IRBuilder, array: ir.Value, position: ir.Value, offsets: ir.Value, first: ir.Value) -> Any:
    """Like `spread_rows`, for GROUP elements. `offsets`, from its `first` on, says how far past `position` they lie."""
    chosen = (builder.load(builder.gep(offsets, [builder.add(first, _I64(n))])) for n in range(GROUP))
    elements = (builder.load(builder.gep(builder.gep(array, [offset]), [position])) for offset in chosen)
    return cgutils.pack_array(builder, [_repeat(builder, element) for element in elements])


@_operation(lambda totals, tile, vector: totals)
def add_products(builder: ir.IRBuilder, totals: ir.Value, tile: ir.Value, vector: ir.Value) -> ir.Value:
    """`add_product` of each row of a tile and one vector."""
    rows = zip(cgutils.unpack_tuple(builder, totals), cgutils.unpack_tuple(builder, tile), strict=True)
    return cgutils.pack_array(builder, [_add_product(builder, total, vector, row) for total, row in rows])


@_operation(lambda array, position, step, tile: types.none)
def add_rows(builder: ir.IRBuilder, array: ir.Value, position: ir.Value, step: ir.Value, tile: ir.Value) -> None:
    """Add each row of a float32 tile to the lanes of `array`, `step` apart from `position` on."""
    for row, vector in enumerate(cgutils.unpack_tuple(builder, tile)):
        address = _address(builder, array, builder.add(position, builder.mul(step, _I64(row))))
        builder.store(builder.fadd(builder.load(address, align=4), vector), address, align=4)


@_operation(lambda vector: types.float32)
def total(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """The sum of float32 lanes, in a fixed order."""
    while (half := vector.type.count // 2) > 0:
        vector = builder.fadd(*(_lanes(builder, range(start, start + half), vector) for start in (0, half)))
    return builder.extract_element(vector, _I32(0))
