"""Explicit vectors for numba kernels, on any CPU. LLVM splits each one over the registers that the CPU has.

Positions count elements from the start of a C-contiguous array, whatever its shape, and are not checked.
Numba's cache does not see edits to this file: delete `__pycache__` after one.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# The widest instruction that multiplies pairs of int16, and its int32 lanes.
_PAIR_PRODUCT, _PAIR_LANES = (
    ("llvm.x86.avx512.pmaddw.d.512", 16)
    if "+avx512bw" in _FEATURES
    else ("llvm.x86.avx2.pmadd.wd", 8)
    if "+avx2" in _FEATURES
    else (None, 8)
)
LANES = 32 if _PAIR_LANES == 16 else 8  # eight vectors take half of the registers

_I16, _I32, _I64 = (ir.IntType(bits) for bits in (16, 32, 64))


class Vector(types.Type):
    """LANES values of int32 or float32."""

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


def _repeat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return _lanes(builder, [0] * LANES, builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0)))


def _address(builder: ir.IRBuilder, array: ir.Value, position: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(array, [position]), ir.VectorType(array.type.pointee, LANES).as_pointer())


@_operation(lambda array, position: Vector(array.dtype))
def load(builder: ir.IRBuilder, array: ir.Value, position: ir.Value) -> ir.Value:
    return builder.load(_address(builder, array, position), align=4)


@_operation(lambda array, position, vector: types.none)
def store(builder: ir.IRBuilder, array: ir.Value, position: ir.Value, vector: ir.Value) -> None:
    builder.store(vector, _address(builder, array, position), align=4)


@_operation(lambda array, position: Vector(array.dtype))
def spread(builder: ir.IRBuilder, array: ir.Value, position: ir.Value) -> ir.Value:
    """One element in every lane."""
    return _repeat(builder, builder.load(builder.gep(array, [position])))


@_operation(Vector)
def full(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return _repeat(builder, value)


@_operation(lambda a, b: a)
def add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.add(a, b)


@_operation(lambda a, b: a)
def minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


@_operation(lambda a, b: a)
def maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


@_operation(lambda vector: types.int32)
def smallest(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.vector.reduce.smin.v{LANES}i32", _I32, vector)


@_operation(lambda a, b: types.int64)
def at_most(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Bit n is set where lane n of `a` is at most that of `b`."""
    return builder.zext(builder.bitcast(builder.icmp_signed("<=", a, b), ir.IntType(LANES)), _I64)


@_operation(lambda bits: types.int64)
def lowest_bit(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.cttz(bits, cgutils.true_bit)


@_operation(lambda bits: types.int64)
def count_bits(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.ctpop(bits)


@_operation(lambda total, a, b: total)
def add_pair_products(builder: ir.IRBuilder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """`total` plus the dot product of `a` and `b` in each lane, whose int32 holds two int16."""

    def products(start: int) -> ir.Value:
        lanes = range(start, start + _PAIR_LANES)
        x, y = (builder.bitcast(_lanes(builder, lanes, v), ir.VectorType(_I16, 2 * _PAIR_LANES)) for v in (a, b))
        if _PAIR_PRODUCT:
            return _call(builder, _PAIR_PRODUCT, ir.VectorType(_I32, _PAIR_LANES), x, y)
        both = builder.mul(*(builder.sext(v, ir.VectorType(_I32, 2 * _PAIR_LANES)) for v in (x, y)))
        return builder.add(*(_lanes(builder, range(odd, 2 * _PAIR_LANES, 2), both) for odd in (0, 1)))

    return builder.add(total, _lanes(builder, range(LANES), *map(products, range(0, LANES, _PAIR_LANES))))


@_operation(lambda total, a, b: total)
def add_squared_difference(builder: ir.IRBuilder, total: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    difference = builder.fsub(a, b)
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", total.type, difference, difference, total)


@_operation(lambda vector: types.float32)
def total(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """The sum of float32 lanes, in a fixed order."""
    while (half := vector.type.count // 2) > 0:
        vector = builder.fadd(*(_lanes(builder, range(start, start + half), vector) for start in (0, half)))
    return builder.extract_element(vector, _I32(0))
