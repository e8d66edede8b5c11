"""Decorators and helpers for the Numba kernels.

The kernels index one element or vector at a time, since array expressions take seconds to compile.
Scalar code casts explicitly, since Numba widens mixed arithmetic to 64 bits and checks signed
indices for wraparound.
"""

import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys
from numba.extending import intrinsic, overload
from numpy import float32

from cmnet_ros.model import correction

_Function = TypeVar('_Function')
_JIT_OPTIONS: Any = {
    'nogil': True,
    'fastmath': True,
    'error_model': 'numpy',
    # These two only shorten the compilation: no kernel is a callback or has array expressions.
    'no_cfunc_wrapper': True,
    'no_rewrites': True,
}
_jit = partial(numba.njit, **_JIT_OPTIONS)
# The arguments of `llvm.prefetch`: read access, all cache levels, data cache.
_PREFETCH_MODE = 0, 3, 1
_CACHE_LINE_BYTES = 64
_SOURCE_PATHS = *sorted(Path(__file__).parent.glob('*.py')), Path(correction.__file__)
_SOURCE_CHECKSUM = zlib.crc32(b''.join(path.read_bytes() for path in _SOURCE_PATHS))


class _KernelCache(FunctionCache):
    """Loads machine code without Numba's compiler, whose imports take a third of a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # The allocator is all that the machine code needs.
        return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]


def jit_cached(function: _Function) -> _Function:
    """Compile `function` on its first call, and cache the machine code on disk."""
    # The name selects the cache file. Numba alone would miss a change in a callee's module.
    cast('Any', function).__qualname__ += f'_{_SOURCE_CHECKSUM:08x}'
    dispatcher: Any = _jit(function)
    # Without a writable cache directory Numba raises; each process then compiles again.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function)  # type: ignore[no-untyped-call]
    return cast('_Function', dispatcher)


def jit_allocator(function: _Function) -> _Function:
    """Compile `function` as a part of the kernels that call it. Python cannot call it."""
    return cast('_Function', _jit(function, no_cpython_wrapper=True, _nrt=True))


def jit_helper(function: _Function, **options: bool) -> _Function:
    """As `jit_allocator`, but without reference counts, so it cannot allocate or return arrays."""
    return cast('_Function', _jit(function, no_cpython_wrapper=True, _nrt=False, **options))


def jit_inline(function: _Function) -> _Function:
    """As `jit_helper`, for a function in an inner loop."""
    return jit_helper(function, forceinline=True)


def overload_by_class(functions: Mapping[type, Callable[..., None]]) -> Callable[..., None]:
    """Create a kernel function that dispatches on its first argument's named tuple class."""

    def dispatch(*_arguments: Any) -> None:
        raise NotImplementedError('only a kernel can call this function')

    def select_function(*argument_types: Any) -> Callable[..., None]:
        return functions[argument_types[0].instance_class]

    overload(dispatch, _JIT_OPTIONS | {'_nrt': False}, strict=False)(select_function)
    return dispatch


def define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Create a kernel function. `definition` maps types to a signature and an LLVM IR generator."""
    return cast('Callable[..., Any]', intrinsic(definition))


@define_intrinsic
def prefetch_cache_line(_: Any, address: Any) -> Any:
    """Start loading a cache line; this is safe for any address and CPU."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        int32_type = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, int32_type, int32_type, int32_type])
        declaration = builder.module.declare_intrinsic('llvm.prefetch', [pointer], signature)
        builder.call(
            declaration, [builder.inttoptr(arguments[0], pointer), *map(int32_type, _PREFETCH_MODE)]
        )

    return numba.void(numba.uintp), generate_code


@define_intrinsic
def allocate_array(_: Any, shape: Any, dtype: Any) -> Any:
    """Allocate like `np.empty`, which would compile a function for each rank and dtype."""
    array_type = numba.types.Array(dtype.dtype, len(shape), 'C')

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, arguments[0])
        item_size = cgutils.intp_t(dtype.dtype.bitwidth // 8)
        *strides, size_bytes = accumulate(reversed(sizes), builder.mul, initial=item_size)
        memory = context.nrt.meminfo_alloc_aligned(builder, size_bytes, _CACHE_LINE_BYTES)
        array = context.make_array(array_type)(context, builder)
        data = builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type)
        context.populate_array(
            array, data=data, shape=sizes, strides=strides[::-1], itemsize=item_size, meminfo=memory
        )
        return array._getvalue()

    return array_type(numba.types.UniTuple(numba.intp, len(shape)), dtype), generate_code


@define_intrinsic
def get_max_sample(_: Any, array: Any) -> Any:
    """Return the limit of an unsigned dtype. `np.iinfo` would import SciPy at each start."""
    max_value = (1 << array.dtype.bitwidth) - 1
    return numba.intp(array), lambda *_: cgutils.intp_t(max_value)


@jit_inline
def compute_bilinear_taps(index: int, size: int, source_size: int) -> tuple[int, int, float32]:
    """Return the two source indices around output pixel `index`, and the second one's weight."""
    position = max((index + 0.5) * (source_size / size) - 0.5, 0.0)
    lower_index = int(position)
    return lower_index, min(lower_index + 1, source_size - 1), float32(position - lower_index)
