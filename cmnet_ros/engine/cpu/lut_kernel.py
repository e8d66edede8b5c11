"""Levels and the LUT, for the CPU render.

The LUT is interpolated tetrahedrally, from one table entry per pixel, at half the cost of
PyTorch's trilinear interpolation. The two differ only where a cell has cross terms between axes.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from cmnet_ros.engine.cpu.jit import allocate_array, jit_cached, jit_inline
from cmnet_ros.engine.cpu.simd import (
    FRACTION_BITS,
    FRACTION_ONE,
    LANE_COUNT,
    Vector,
    convert_vector,
    multiply_fraction,
    select_if_at_least,
)
from cmnet_ros.engine.cpu.simd_memory import gather_entries, load_vector, store_quad

ORDER_COUNT = 8
"""The table entries per cell: one for each result of comparing the three fractions pairwise."""

# An entry holds four colors: the cell's origin, and the change along each axis.
_ENTRY_SIZE = 12


class LevelsCurve(NamedTuple):
    """The levels curve from denoised samples to LUT coordinates: a linear tail plus a ramp."""

    ramp_start: float
    ramp_length: float
    integer_slope: float
    fractional_slope: float
    """The remainder of the ramp's slope, for `multiply_fraction`."""
    tail_slope: float
    """For `multiply_fraction`."""
    intercept: float


class PackedLut(NamedTuple):
    """A LUT with `cell_count` cells per axis, each of `1 << cell_bits` coordinate steps."""

    entries: NDArray[Any]
    cell_count: int
    cell_bits: int
    max_key: Any
    """The index of the last entry, in the narrowest unsigned type that holds it."""


@jit_inline
def apply_levels_curve(samples: Vector, curve: LevelsCurve) -> Vector:
    """Return the LUT coordinates of denoised `samples`."""
    ramp = min(max(samples - curve.ramp_start, 0), curve.ramp_length)
    ramp = ramp * curve.integer_slope + multiply_fraction(ramp, curve.fractional_slope)
    return ramp + (multiply_fraction(samples, curve.tail_slope) + curve.intercept)


@jit_inline
def split_coordinates(coordinates: Vector, lut: PackedLut) -> tuple[Vector, Vector]:
    """Return the index of the cell, and the position in it for `multiply_fraction`."""
    cell = coordinates >> lut.cell_bits
    return cell, coordinates * (1 << FRACTION_BITS - lut.cell_bits) + cell * -FRACTION_ONE


@jit_inline
def compute_entry_keys(
    cell: tuple[Vector, ...], fractions: tuple[Vector, ...], lut: PackedLut
) -> Vector:
    """Return the index of each pixel's tetrahedron, which is valid for any input."""
    dtype = type(lut.max_key)
    count = lut.cell_count
    x, y, z = fractions
    order = select_if_at_least(x, y, count) + select_if_at_least(y, z, 2 * count)
    layer = cell[2] + order + select_if_at_least(x, z, 4 * count)
    in_layer = convert_vector(cell[0] + cell[1] * count, dtype)
    return min(in_layer + convert_vector(layer, dtype) * (count * count), lut.max_key)


@jit_inline
def interpolate_colors(
    keys: NDArray[Any], index: int, fractions: tuple[Vector, ...], entries: NDArray[Any]
) -> tuple[Vector, Vector, Vector]:
    """Return the LUT's colors for the vector of keys from `keys[index]` on."""
    entry = gather_entries(keys, (index,), entries, _ENTRY_SIZE, _ENTRY_SIZE)
    return (
        _interpolate_channel(entry[0], (entry[3], entry[6], entry[9]), fractions),
        _interpolate_channel(entry[1], (entry[4], entry[7], entry[10]), fractions),
        _interpolate_channel(entry[2], (entry[5], entry[8], entry[11]), fractions),
    )


@jit_inline
def _interpolate_channel(
    origin: Vector, deltas: tuple[Vector, ...], fractions: tuple[Vector, ...]
) -> Vector:
    partial_sum = origin + multiply_fraction(deltas[0], fractions[0])
    return partial_sum + (
        multiply_fraction(deltas[1], fractions[1]) + multiply_fraction(deltas[2], fractions[2])
    )


@jit_cached
def pack_lut(nodes: NDArray[Any], size: int) -> NDArray[Any]:
    """Return the entries for the interleaved colors `nodes`, which end in a vector of padding."""
    count = size - 1
    y_stride = 3 * size
    z_stride = y_stride * size
    entry_count = ORDER_COUNT * count * count * count
    entries: NDArray[Any] = allocate_array((entry_count * _ENTRY_SIZE + LANE_COUNT,), nodes.dtype)
    # Sorting a pixel's fractional coordinates selects a tetrahedron: a path along three edges.
    for order in range(ORDER_COUNT):
        x_before_y, y_before_z, x_before_z = order & 1, order >> 1 & 1, order >> 2
        if x_before_y == y_before_z != x_before_z:
            continue
        x_start = (1 - x_before_y) * y_stride + (1 - x_before_z) * z_stride
        y_start = x_before_y * 3 + (1 - y_before_z) * z_stride
        z_start = x_before_z * 3 + y_before_z * y_stride
        for row in range(count * count):
            for x in range(count):
                node = 3 * x + row % count * y_stride + row // count * z_stride
                i = ((order * count * count + row) * count + x) * _ENTRY_SIZE
                # The next store overwrites the fourth lane.
                store_quad(entries, (i,), load_vector(nodes, (node,)))
                store_quad(entries, (i + 3,), _compute_delta(nodes, node + x_start, 3))
                store_quad(entries, (i + 6,), _compute_delta(nodes, node + y_start, y_stride))
                store_quad(entries, (i + 9,), _compute_delta(nodes, node + z_start, z_stride))
    return entries


@jit_inline
def _compute_delta(nodes: NDArray[Any], start: int, stride: int) -> Vector:
    return load_vector(nodes, (start + stride,)) - load_vector(nodes, (start,))
