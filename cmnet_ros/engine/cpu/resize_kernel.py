"""The network's inputs: the Numba versions of `resize_to_thumbnail` and `sample_noise`."""

import numpy as np
from numpy import float32, uint32
from numpy.typing import NDArray

from cmnet_ros.common.arrays import Floats
from cmnet_ros.engine.cpu.frame_rows import FrameRows, allocate_planes, read_row
from cmnet_ros.engine.cpu.jit import (
    allocate_array,
    compute_bilinear_taps,
    get_max_sample,
    jit_cached,
)
from cmnet_ros.engine.cpu.simd import LANE_COUNT, convert_vector
from cmnet_ros.engine.cpu.simd_memory import load_vector, store_vector
from cmnet_ros.engine.cpu.thread_pool import RowRange


@jit_cached
def downsample_rows(
    frame: FrameRows, thumbnail: Floats, samples_per_axis: int, rows: RowRange
) -> None:
    """Fill `rows` of `thumbnail` (3, size, size) with a mean of bilinear samples per pixel."""
    height = len(frame.samples)
    width = frame.width
    size = thumbnail.shape[1]
    grid_size = size * samples_per_axis
    scale = float32(1 / (get_max_sample(frame.samples) * samples_per_axis * samples_per_axis))
    columns = allocate_array((size, 2 * samples_per_axis), uint32)
    weights = allocate_array((size, 2 * samples_per_axis), float32)
    for x in range(size):
        for k in range(samples_per_axis):
            left, right, fraction = compute_bilinear_taps(
                x * samples_per_axis + k, grid_size, width
            )
            columns[x, 2 * k], columns[x, 2 * k + 1] = left, right
            weights[x, 2 * k], weights[x, 2 * k + 1] = (1 - fraction) * scale, fraction * scale

    planes = allocate_planes(6, width, frame.samples.dtype)
    row_sum = allocate_planes(3, width, float32)
    for y in range(*rows):
        # Summing whole rows vectorizes, and reads about as many cache lines as gathering would.
        for k in range(samples_per_axis):
            above, below, fraction = compute_bilinear_taps(
                y * samples_per_axis + k, grid_size, height
            )
            for tap in range(2):
                read_row(frame, below if tap else above, planes, 3 * tap)
            for channel in range(3):
                for x in range(0, width, LANE_COUNT):
                    upper = convert_vector(load_vector(planes, (channel, x)), float32)
                    lower = convert_vector(load_vector(planes, (channel + 3, x)), float32)
                    total = upper + (lower - upper) * fraction
                    if k:
                        total = total + load_vector(row_sum, (channel, x))
                    store_vector(row_sum, (channel, x), total)
        for x in range(size):
            sum0 = sum1 = sum2 = float32(0)
            for k in range(2 * samples_per_axis):
                sum0 += row_sum[0, columns[x, k]] * weights[x, k]
                sum1 += row_sum[1, columns[x, k]] * weights[x, k]
                sum2 += row_sum[2, columns[x, k]] * weights[x, k]
            thumbnail[0, y, x], thumbnail[1, y, x], thumbnail[2, y, x] = sum0, sum1, sum2


@jit_cached
def measure_quads(
    frame: FrameRows, rows: NDArray[np.intp], columns: NDArray[np.intp], noise: Floats
) -> None:
    """Fill `noise` (n, n), in [0, 1], from the 2 * n `rows` and `columns` of `locate_quads`."""
    planes = allocate_planes(6, frame.width, frame.samples.dtype)
    # The luma weights (1, 2, 1) sum to 4, and the coefficient is halved.
    scale = 1 / (8 * get_max_sample(frame.samples))
    for y in range(len(noise)):
        for tap in range(2):
            read_row(frame, rows[2 * y + tap], planes, 3 * tap)
        for x in range(len(noise)):
            total = 0.0
            for channel in range(3):
                upper = (
                    float32(planes[channel, columns[2 * x]]) - planes[channel, columns[2 * x + 1]]
                )
                lower = (
                    float32(planes[channel + 3, columns[2 * x]])
                    - planes[channel + 3, columns[2 * x + 1]]
                )
                total += (upper - lower) * (1 + channel % 2)
            noise[y, x] = abs(total) * scale
