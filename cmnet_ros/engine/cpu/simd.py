"""A portable SIMD vector type for Numba kernels, which LLVM maps to SSE, AVX or NEON.

Numba widens integer arithmetic to 64 bits, and LLVM does not vectorize a loop with a table lookup.
A vector keeps its dtype, and converts a scalar operand to it. The functions work only in a kernel.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from cmnet_ros.engine.cpu.jit import define_intrinsic

LANE_COUNT = 16
Vector: TypeAlias = Any
"""`LANE_COUNT` numbers with `+`, `-`, `*`, `min` and `max`, and for signed dtypes `>>`.

The vector must be the first operand. Integer arithmetic wraps around.
"""

FRACTION_BITS = 15
FRACTION_ONE = 1 << FRACTION_BITS
"""The value of 1 for `multiply_fraction`, which is just above the range of int16."""

# LLVM does not find these instructions in portable code. A CPU feature or an architecture maps to
# an intrinsic and its lane count; the first match is used.
_ROUNDED_PRODUCT_INTRINSICS = {
    '+avx2': ('llvm.x86.avx2.pmul.hr.sw', 16),
    '+ssse3': ('llvm.x86.ssse3.pmul.hr.sw.128', 8),
    'aarch64': ('llvm.aarch64.neon.sqrdmulh.v8i16', 8),
}

INT32 = ir.IntType(32)


class VectorType(types.Type):
    """Numba's type of a `Vector`."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(f'Vector({dtype})')
        self.dtype = dtype


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        llvm_type = ir.VectorType(element_type, LANE_COUNT)
        super().__init__(manager, vector_type, llvm_type)  # type: ignore[no-untyped-call]


@define_intrinsic
def convert_vector(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert to `dtype` as C does: without rounding or saturation."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_conversion(context, builder, arguments[0], vector.dtype, dtype.dtype)

    return VectorType(dtype.dtype)(vector, dtype), generate_code


@define_intrinsic
def round_vector(_: Any, vector: Any) -> Any:
    """Round to the nearest integer, which leaves an integer vector unchanged."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if vector.dtype != types.float32:
            return arguments[0]
        return _emit_intrinsic_call('llvm.rint.{type}', builder, *arguments)

    return vector(vector), generate_code


@define_intrinsic
def select_if_at_least(_: Any, left: Any, right: Any, value: Any) -> Any:
    """Return the scalar `value` in the lanes where `left >= right`, and 0 in the others."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values = _emit_broadcast(context, builder, arguments[2], value, left)
        compare = builder.fcmp_ordered if left.dtype == types.float32 else builder.icmp_signed
        return builder.select(compare('>=', *arguments[:2]), values, values.type(None))

    return left(left, right, value), generate_code


@define_intrinsic
def multiply_fraction(_: Any, vector: Any, fraction: Any) -> Any:
    """Return `vector * fraction / FRACTION_ONE` for int16, rounded, or for float32."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        factor = _emit_broadcast(context, builder, arguments[1], fraction, vector)
        if vector.dtype == types.float32:
            return builder.fmul(arguments[0], builder.fmul(factor, factor.type(1 / FRACTION_ONE)))
        return _emit_rounded_product(context, builder, arguments[0], factor)

    return vector(vector, fraction), generate_code


def emit_concatenation(builder: Any, vectors: Sequence[Any]) -> Any:
    """Concatenate a power of two of vectors."""
    while len(vectors) > 1:
        lanes = range(2 * vectors[0].type.count)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [emit_shuffle(builder, first, second, lanes) for first, second in pairs]
    return vectors[0]


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Select `lanes` from the concatenation of `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))


def emit_conversion(context: Any, builder: Any, vector: Any, source: Any, target: Any) -> Any:
    """Convert `vector` from the Numba dtype `source` to `target`."""
    if context.get_value_type(source) == context.get_value_type(target):
        return vector
    if target == types.float32:
        convert = builder.sitofp if source.signed else builder.uitofp
    elif source == types.float32:
        convert = builder.fptosi if target.signed else builder.fptoui
    elif source.bitwidth > target.bitwidth:
        convert = builder.trunc
    else:
        convert = builder.sext if source.signed else builder.zext
    return convert(vector, context.get_value_type(VectorType(target)))


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: VectorType
) -> Any:
    if value_type == vector_type:
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    undefined = context.get_value_type(vector_type)(ir.Undefined)
    vector = builder.insert_element(undefined, scalar, INT32(0))
    return emit_shuffle(builder, vector, undefined, [0] * LANE_COUNT)


def _emit_intrinsic_call(name: str, builder: Any, *vectors: Any, flags: Sequence[str] = ()) -> Any:
    """Call an LLVM intrinsic. `{type}` in `name` stands for the type of `vectors`."""
    vector_type = vectors[0].type
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(vector_type, [vector_type] * len(vectors)),
        name.format(type=f'v{vector_type.count}{vector_type.element.intrinsic_name}'),
    )
    return builder.call(function, vectors, fastmath=flags)


def _emit_rounded_product(context: Any, builder: Any, *operands: Any) -> Any:
    triple, _, features = context.codegen().magic_tuple()
    capabilities = {triple.partition('-')[0], *features.split(',')}
    for capability, (name, lane_count) in _ROUNDED_PRODUCT_INTRINSICS.items():
        if capability in capabilities:
            products = []
            for start in range(0, LANE_COUNT, lane_count):
                lanes = range(start, start + lane_count)
                parts = (emit_shuffle(builder, operand, operand, lanes) for operand in operands)
                products.append(_emit_intrinsic_call(name, builder, *parts))
            return emit_concatenation(builder, products)
    wide_type = ir.VectorType(INT32, LANE_COUNT)
    product = builder.mul(*(builder.sext(operand, wide_type) for operand in operands))
    rounded = builder.add(product, wide_type(FRACTION_ONE // 2))
    return builder.trunc(builder.ashr(rounded, wide_type(FRACTION_BITS)), operands[0].type)


def _emit_arithmetic(name: str, builder: Any, dtype: Any, *operands: Any) -> Any:
    return getattr(builder, f'f{name}' if dtype == types.float32 else name)(*operands)


def _emit_right_shift(builder: Any, dtype: Any, vector: Any, bit_count: Any) -> Any:
    if dtype != types.float32:
        return builder.ashr(vector, bit_count)
    factor = _emit_intrinsic_call('llvm.exp2.{type}', builder, builder.fneg(bit_count))
    return _emit_intrinsic_call('llvm.trunc.{type}', builder, builder.fmul(vector, factor))


def _emit_extremum(name: str, builder: Any, dtype: Any, *operands: Any) -> Any:
    if dtype == types.float32:
        return _emit_intrinsic_call(f'llvm.{name}num.{{type}}', builder, *operands, flags=['fast'])
    sign = 's' if dtype.signed else 'u'
    return _emit_intrinsic_call(f'llvm.{sign}{name}.{{type}}', builder, *operands)


def _overload_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Define `function` for a vector and either a scalar or a vector of the same dtype."""

    def infer_type(left: Any, right: Any) -> Any:
        is_compatible = right == left or isinstance(right, types.Number)
        return left if isinstance(left, VectorType) and is_compatible else None

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left_type, right_type = signature.args
        right = _emit_broadcast(context, builder, arguments[1], right_type, left_type)
        return emit(builder, left_type.dtype, arguments[0], right)

    register_typer: Any = type_callable(function)
    register_typer(lambda _context: infer_type)
    lower_builtin(function, VectorType, types.Any)(generate_code)


_overload_operator(operator.add, partial(_emit_arithmetic, 'add'))
_overload_operator(operator.sub, partial(_emit_arithmetic, 'sub'))
_overload_operator(operator.mul, partial(_emit_arithmetic, 'mul'))
_overload_operator(operator.rshift, _emit_right_shift)
_overload_operator(min, partial(_emit_extremum, 'min'))
_overload_operator(max, partial(_emit_extremum, 'max'))
