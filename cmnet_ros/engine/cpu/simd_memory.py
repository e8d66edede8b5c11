"""Loads and stores of a `Vector`. `indices` is a tuple with one non-negative index per axis.

Only the interleaved accesses check bounds. The other functions need arrays padded to whole vectors.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from cmnet_ros.engine.cpu.jit import define_intrinsic, jit_inline
from cmnet_ros.engine.cpu.simd import (
    INT32,
    LANE_COUNT,
    Vector,
    VectorType,
    emit_concatenation,
    emit_conversion,
    emit_shuffle,
)

# AVX is slow to move values between blocks of this size.
_BLOCK_BITS = 128


@define_intrinsic
def load_vector(_: Any, array: Any, indices: Any) -> Any:
    """Return the consecutive elements from `array[indices]` on."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_address(context, builder, signature, arguments)
        return _emit_load(builder, pointer, LANE_COUNT)

    return VectorType(array.dtype)(array, indices), generate_code


@define_intrinsic
def store_vector(_: Any, array: Any, indices: Any, vector: Any) -> Any:
    """Write `vector`, converted as by `convert_vector`, from `array[indices]` on."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = emit_conversion(context, builder, arguments[2], vector.dtype, array.dtype)
        _emit_store(builder, _emit_address(context, builder, signature, arguments), value)

    return types.void(array, indices, vector), generate_code


@define_intrinsic
def store_quad(_: Any, array: Any, indices: Any, vector: Any) -> Any:
    """Write the first four lanes of `vector` from `array[indices]` on."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = emit_shuffle(builder, arguments[2], arguments[2], range(4))
        _emit_store(builder, _emit_address(context, builder, signature, arguments), value)

    return types.void(array, indices, VectorType(array.dtype)), generate_code


@jit_inline
def load_triple(array: Any, row: int, column: int) -> tuple[Vector, Vector, Vector]:
    """Load a vector from each of three consecutive rows."""
    return (
        load_vector(array, (row, column)),
        load_vector(array, (row + 1, column)),
        load_vector(array, (row + 2, column)),
    )


@jit_inline
def store_triple(array: Any, row: int, column: int, vectors: tuple[Vector, ...]) -> None:
    store_vector(array, (row, column), vectors[0])
    store_vector(array, (row + 1, column), vectors[1])
    store_vector(array, (row + 2, column), vectors[2])


@define_intrinsic
def load_interleaved(_: Any, array: Any, indices: Any, channel_count: Any) -> Any:
    """Split the elements from `array[indices]` on into a literal number of vectors.

    Elements past the end of the last axis are not read, and their lanes are arbitrary.
    """
    if not isinstance(channel_count, types.IntegerLiteral):
        return None
    count = channel_count.literal_value

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        access = _BoundedAccess(context, builder, signature, arguments, count * LANE_COUNT)
        with builder.if_then(access.is_partial, likely=False):
            cgutils.memcpy(builder, access.buffer, access.address, access.remaining_count)
        values = _emit_load(builder, access.select_address(), count * LANE_COUNT)
        vectors = [
            emit_shuffle(builder, values, values, range(channel, count * LANE_COUNT, count))
            for channel in range(count)
        ]
        return context.make_tuple(builder, signature.return_type, vectors)

    result_type = types.UniTuple(VectorType(array.dtype), count)
    return result_type(array, indices, channel_count), generate_code


@define_intrinsic
def store_interleaved(_: Any, array: Any, indices: Any, vectors: Any) -> Any:
    """Interleave a tuple of vectors from `array[indices]` on, up to the end of the last axis."""
    count = len(vectors)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        channels = [
            emit_conversion(context, builder, vector, vectors.dtype.dtype, array.dtype)
            for vector in cgutils.unpack_tuple(builder, arguments[2])
        ]
        padded = [*channels, *[channels[0].type(ir.Undefined)] * (count % 2)]
        first = emit_concatenation(builder, padded[: len(padded) // 2])
        second = emit_concatenation(builder, padded[len(padded) // 2 :])
        lanes = [lane + LANE_COUNT * c for lane in range(LANE_COUNT) for c in range(count)]
        values = emit_shuffle(builder, first, second, lanes)
        access = _BoundedAccess(context, builder, signature, arguments, count * LANE_COUNT)
        _emit_store(builder, access.select_address(), values)
        with builder.if_then(access.is_partial, likely=False):
            cgutils.memcpy(builder, access.address, access.buffer, access.remaining_count)

    return types.void(array, indices, vectors), generate_code


@define_intrinsic
def gather_entries(_: Any, keys: Any, indices: Any, table: Any, stride: Any, count: Any) -> Any:
    """Read `count` consecutive elements of `table` per lane, and return them as `count` vectors.

    A lane starts at `stride` times its unsigned key, and the keys are those from `keys[indices]`
    on. `stride` and `count` are literals. Reads are rounded up to a multiple of 16 bytes.
    """
    if not isinstance(stride, types.IntegerLiteral) or not isinstance(count, types.IntegerLiteral):
        return None
    block_size = _BLOCK_BITS // table.dtype.bitwidth

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        key_pointer = _emit_address(context, builder, signature, arguments)
        data = context.make_array(table)(context, builder, arguments[2]).data
        entry_type = ir.ArrayType(data.type.pointee, stride.literal_value)
        entries = builder.bitcast(data, entry_type.as_pointer())
        pointers = []
        for lane in range(LANE_COUNT):
            key = builder.zext(
                builder.load(builder.gep(key_pointer, [INT32(lane)])), cgutils.intp_t
            )
            pointers.append(builder.gep(entries, [key, INT32(0)]))
        vectors = []
        for start in range(0, count.literal_value, block_size):
            blocks = [
                _emit_load(builder, builder.gep(pointer, [INT32(start)]), block_size)
                for pointer in pointers
            ]
            vectors += _emit_transpose(builder, blocks)
        return context.make_tuple(builder, signature.return_type, vectors[: count.literal_value])

    result_type = types.UniTuple(VectorType(table.dtype), count.literal_value)
    return result_type(keys, indices, table, stride, count), generate_code


class _BoundedAccess:
    """An access of `count` elements, redirected to a stack buffer if the row ends before them."""

    def __init__(
        self, context: Any, builder: Any, signature: Any, arguments: Any, count: int
    ) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        row_length = cgutils.unpack_tuple(builder, array.shape)[-1]
        column = _emit_indices(context, builder, signature, arguments)[-1]
        self._builder = builder
        self.address = _emit_address(context, builder, signature, arguments)
        self.remaining_count = builder.sub(row_length, column)
        self.is_partial = builder.icmp_signed('<', self.remaining_count, row_length.type(count))
        self.buffer = cgutils.alloca_once(builder, self.address.type.pointee, count)

    def select_address(self) -> Any:
        return self._builder.select(self.is_partial, self.buffer, self.address)


def _emit_indices(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    pairs = zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
    return [context.cast(builder, index, index_type, types.intp) for index, index_type in pairs]


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of `array[indices]`, which are the first two of `arguments`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    indices = _emit_indices(context, builder, signature, arguments)
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, indices)


def _emit_load(builder: Any, pointer: Any, count: int) -> Any:
    vector_type = ir.VectorType(pointer.type.pointee, count)
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)


def _emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def _emit_transpose(builder: Any, blocks: Sequence[Any]) -> list[Any]:
    """Turn one block per lane into one vector per element of a block.

    Each round interleaves pairs of vectors within their blocks, which is one instruction.
    """
    size = blocks[0].type.count
    half_size = size // 2
    patterns = [
        [
            start + half + index // 2 + index % 2 * LANE_COUNT
            for start in range(0, LANE_COUNT, size)
            for index in range(size)
        ]
        for half in (0, half_size)
    ]
    rows = [emit_concatenation(builder, blocks[row::size]) for row in range(size)]
    for _ in range(half_size.bit_length()):
        pairs = zip(rows[:half_size], rows[half_size:], strict=True)
        rows = [emit_shuffle(builder, *pair, lanes) for pair in pairs for lanes in patterns]
    return rows
