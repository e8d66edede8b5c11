"""Conversion between a frame's rows and planar RGB, for each memory layout that the kernels take.

Planes are an array (N, padded width) whose rows `plane` to `plane + 2` hold the three channels.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import int16
from numpy.typing import NDArray

from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.cpu.jit import allocate_array, jit_allocator, jit_inline, overload_by_class
from cmnet_ros.engine.cpu.simd import (
    FRACTION_ONE,
    LANE_COUNT,
    Vector,
    convert_vector,
    multiply_fraction,
)
from cmnet_ros.engine.cpu.simd_memory import (
    load_interleaved,
    load_triple,
    store_interleaved,
    store_triple,
)

_Matrix: TypeAlias = tuple[tuple[float, ...], ...]
_MAX_UINT8 = 255
# A color matrix takes samples times this scale, and gives these fractional bits. In int16, that
# allows coefficients below 4, and results within 1024 levels of zero.
_INPUT_SCALE = 128
_OUTPUT_BITS = 5


class InterleavedRows(NamedTuple):
    """An RGB or BGR frame."""

    samples: Pixels
    """(H, 3 * W)"""
    width: int


class Yuv420Rows(NamedTuple):
    """A `Yuv420Image`. The 3x4 matrices are results of `_quantize_matrix`."""

    samples: Pixels
    """The luma plane."""
    width: int
    blue_chroma: Pixels
    red_chroma: Pixels
    to_rgb: _Matrix
    to_yuv: _Matrix


FrameRows: TypeAlias = InterleavedRows | Yuv420Rows


def view_rows(image: Pixels | Yuv420Image, *, writeable: bool = False) -> FrameRows:
    """Return a contiguous image for the kernels, which Numba specializes on writability."""

    def view_samples(samples: Pixels) -> Pixels:
        view = samples.reshape(len(samples), -1)
        view.flags.writeable = writeable
        return view

    if not isinstance(image, Yuv420Image):
        return InterleavedRows(view_samples(image), image.shape[1])
    luma, blue_chroma, red_chroma = map(view_samples, image.planes)
    matrices = map(_quantize_matrix, (image.to_rgb_matrix, image.from_rgb_matrix))
    return Yuv420Rows(luma, image.width, blue_chroma, red_chroma, *matrices)


def _quantize_matrix(matrix: NDArray[np.float64]) -> _Matrix:
    """Convert an affine matrix in 8-bit levels for `_transform_color`, which then rounds."""
    level = 1 << _OUTPUT_BITS
    scaled = matrix * level
    scaled[:, :3] *= FRACTION_ONE / _INPUT_SCALE
    scaled[:, 3] += (level - 1) / 2
    return tuple(map(tuple, np.rint(scaled).tolist()))


@jit_allocator
def allocate_planes(plane_count: int, width: int, dtype: Any) -> Pixels:
    """Allocate planes with room for the excess of the last pair of vectors."""
    planes: Pixels = allocate_array((plane_count, (width // LANE_COUNT + 2) * LANE_COUNT), dtype)
    return planes


def _read_interleaved_row(frame: InterleavedRows, y: int, planes: Pixels, plane: int) -> None:
    samples = frame.samples
    for x in range(0, frame.width, LANE_COUNT):
        store_triple(planes, plane, x, load_interleaved(samples, (y, 3 * x), 3))


def _write_interleaved_row(frame: InterleavedRows, y: int, planes: Pixels) -> None:
    samples = frame.samples
    for x in range(0, frame.width, LANE_COUNT):
        store_interleaved(samples, (y, 3 * x), load_triple(planes, 3 * (y % 2), x))


def _read_yuv420_row(frame: Yuv420Rows, y: int, planes: Pixels, plane: int) -> None:
    """Convert as `Yuv420Image.to_rgb` does, with nearest-neighbor chroma."""
    luma, width, blue_chroma, red_chroma, to_rgb, _ = frame
    for x in range(0, width, 2 * LANE_COUNT):
        even_luma, odd_luma = load_interleaved(luma, (y, x), 2)
        (blue,) = load_interleaved(blue_chroma, (y // 2, x // 2), 1)
        (red,) = load_interleaved(red_chroma, (y // 2, x // 2), 1)
        chroma = convert_vector(blue, int16), convert_vector(red, int16)
        even = _transform_color(to_rgb, (convert_vector(even_luma, int16), *chroma), 1)
        odd = _transform_color(to_rgb, (convert_vector(odd_luma, int16), *chroma), 1)
        store_interleaved(planes, (plane, x), (even[0], odd[0]))
        store_interleaved(planes, (plane + 1, x), (even[1], odd[1]))
        store_interleaved(planes, (plane + 2, x), (even[2], odd[2]))


def _write_yuv420_row(frame: Yuv420Rows, y: int, planes: Pixels) -> None:
    """Write rows in pairs, with the mean chroma of each 2x2 block."""
    if y % 2 == 0:
        return
    luma, width, blue_chroma, red_chroma, _, to_yuv = frame
    for x in range(0, width, 2 * LANE_COUNT):
        upper = _write_luma(luma, y - 1, x, to_yuv, planes, 0)
        lower = _write_luma(luma, y, x, to_yuv, planes, 3)
        total = upper[0] + lower[0], upper[1] + lower[1], upper[2] + lower[2]
        _, blue, red = _transform_color(to_yuv, total, 4)
        store_interleaved(blue_chroma, (y // 2, x // 2), (blue,))
        store_interleaved(red_chroma, (y // 2, x // 2), (red,))


@jit_inline
def _write_luma(
    luma: Pixels, y: int, x: int, to_yuv: _Matrix, planes: Pixels, plane: int
) -> tuple[Vector, Vector, Vector]:
    """Write two vectors of luma, and return the sum of each pair of adjacent colors."""
    even_red, odd_red = _load_pairs(planes, plane, x)
    even_green, odd_green = _load_pairs(planes, plane + 1, x)
    even_blue, odd_blue = _load_pairs(planes, plane + 2, x)
    even = _transform_color(to_yuv, (even_red, even_green, even_blue), 1)
    odd = _transform_color(to_yuv, (odd_red, odd_green, odd_blue), 1)
    store_interleaved(luma, (y, x), (even[0], odd[0]))
    return even_red + odd_red, even_green + odd_green, even_blue + odd_blue


@jit_inline
def _load_pairs(planes: Pixels, plane: int, x: int) -> tuple[Vector, Vector]:
    even, odd = load_interleaved(planes, (plane, x), 2)
    return convert_vector(even, int16), convert_vector(odd, int16)


@jit_inline
def _transform_color(
    matrix: _Matrix, total: tuple[Vector, ...], pixel_count: int
) -> tuple[Vector, Vector, Vector]:
    """Return `matrix` times the mean of `pixel_count` colors, from their int16 `total`."""
    scale = _INPUT_SCALE // pixel_count
    color = total[0] * scale, total[1] * scale, total[2] * scale
    return _apply_row(matrix[0], color), _apply_row(matrix[1], color), _apply_row(matrix[2], color)


@jit_inline
def _apply_row(row: tuple[float, ...], color: tuple[Vector, ...]) -> Vector:
    # The first channel comes last, so that two pixels with the same chroma share this sum.
    partial_sum = multiply_fraction(color[1], row[1]) + multiply_fraction(color[2], row[2]) + row[3]
    value = partial_sum + multiply_fraction(color[0], row[0])
    return min(max(value >> _OUTPUT_BITS, 0), _MAX_UINT8)


read_row = overload_by_class({InterleavedRows: _read_interleaved_row, Yuv420Rows: _read_yuv420_row})
"""`read_row(frame, y, planes, plane)` converts row `y` into planes of any dtype that holds it."""

write_row = overload_by_class(
    {InterleavedRows: _write_interleaved_row, Yuv420Rows: _write_yuv420_row}
)
"""`write_row(frame, y, planes)` writes planes of the frame's dtype, with an even and an odd row."""
