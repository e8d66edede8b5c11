"""The Numba version of `render_frames`: one fused pass over a range of rows.

A row is read into planes, denoised, color-mapped, blended and written, all within the CPU's cache.
"""

from typing import Any

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.cpu.color_kernel import PrefetchedRows, allocate_block, map_row_colors
from cmnet_ros.engine.cpu.denoise_kernel import (
    WINDOW_PLANE_COUNT,
    get_source_plane,
    read_window_row,
)
from cmnet_ros.engine.cpu.frame_rows import FrameRows, allocate_planes, write_row
from cmnet_ros.engine.cpu.jit import jit_cached, jit_helper
from cmnet_ros.engine.cpu.map_kernel import allocate_map_rows, seek_map_rows
from cmnet_ros.engine.cpu.render_parameters import RenderParameters
from cmnet_ros.engine.cpu.simd import LANE_COUNT, convert_vector
from cmnet_ros.engine.cpu.simd_memory import load_vector, store_vector
from cmnet_ros.engine.cpu.thread_pool import RowRange


@jit_cached
def render_row_pairs(
    source: FrameRows, target: FrameRows, parameters: RenderParameters, row_pairs: RowRange
) -> None:
    """Render the rows `2 * i` and `2 * i + 1` for each `i` in `row_pairs`, as 4:2:0 requires."""
    height = len(source.samples)
    width = source.width
    dtype = parameters.maps.dtype
    window = allocate_planes(WINDOW_PLANE_COUNT, width, dtype)
    block = allocate_block(parameters)
    planes = allocate_planes(6, width, source.samples.dtype)
    map_rows = allocate_map_rows(parameters.maps, width)
    source_address = int(np.intp(source.samples.ctypes.data))
    target_address = int(np.intp(target.samples.ctypes.data))

    first_row = 2 * row_pairs[0]
    for y in range(first_row - 2, min(2 * row_pairs[1], height)):
        read_window_row(source, y + 1, window)
        if y < first_row:
            continue
        row = planes[3 * (y % 2) :]
        prefetched = PrefetchedRows(
            source_address + (y + 2) * source.samples.strides[0],
            target_address + y * target.samples.strides[0],
            source.samples.strides[0] // width,
        )
        weight = seek_map_rows(map_rows, y, height)
        map_row_colors(
            window, row, (y, width), parameters, (map_rows.values, weight), block, prefetched
        )
        if parameters.strength < 1:
            _blend_row(window, y, width, parameters.strength, row)
        write_row(target, y, planes)


@jit_helper
def _blend_row(window: NDArray[Any], y: int, width: int, strength: float, row: Pixels) -> None:
    for channel in range(3):
        center = get_source_plane(y) + channel
        for x in range(0, width, LANE_COUNT):
            original = convert_vector(load_vector(window, (center, x)), float32)
            rendered = convert_vector(load_vector(row, (channel, x)), float32)
            blended = rendered * strength + (original * (1 - strength) + 0.5)
            store_vector(row, (channel, x), convert_vector(blended, int32))
