"""The Numba version of `render_images`, for one row of planar samples.

Each block of pixels goes through three loops, since one loop would spill registers and leave the
CPU too few independent LUT reads to overlap.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.engine.cpu.denoise_kernel import denoise_samples
from cmnet_ros.engine.cpu.jit import (
    allocate_array,
    get_max_sample,
    jit_allocator,
    jit_helper,
    jit_inline,
    prefetch_cache_line,
)
from cmnet_ros.engine.cpu.lut_kernel import (
    apply_levels_curve,
    compute_entry_keys,
    interpolate_colors,
    split_coordinates,
)
from cmnet_ros.engine.cpu.map_kernel import sample_map
from cmnet_ros.engine.cpu.render_parameters import RenderParameters
from cmnet_ros.engine.cpu.simd import (
    FRACTION_ONE,
    LANE_COUNT,
    Vector,
    multiply_fraction,
    round_vector,
)
from cmnet_ros.engine.cpu.simd_memory import load_triple, store_triple, store_vector

# The scratch arrays of a block fit in the L1 cache.
_BLOCK_SIZE = 12 * LANE_COUNT


class PrefetchedRows(NamedTuple):
    """Frame memory to load during the arithmetic. The hardware prefetcher misses these bursts."""

    source_address: int
    target_address: int
    bytes_per_pixel: int


class Block(NamedTuple):
    """The scratch arrays of `map_row_colors`."""

    values: NDArray[Any]
    """(3, `_BLOCK_SIZE`): the positions in the LUT's cells, which become the colors."""
    keys: NDArray[Any]


@jit_allocator
def allocate_block(parameters: RenderParameters) -> Block:
    return Block(
        allocate_array((3, _BLOCK_SIZE), parameters.maps.dtype),
        allocate_array((_BLOCK_SIZE,), type(parameters.lut.max_key)),
    )


@jit_helper
def map_row_colors(
    window: NDArray[Any],
    output: Pixels,
    position: tuple[int, int],
    parameters: RenderParameters,
    map_row: tuple[NDArray[Any], float],
    scratch: Block,
    prefetched: PrefetchedRows,
) -> None:
    """Render the middle row of `window` into the planes `output` (3, padded width).

    `position` is the row's index and width, and `map_row` the values and weight for `sample_map`.
    """
    y, width = position
    maps, weight = map_row
    block, keys = scratch
    threshold = parameters.denoise_threshold
    curves = parameters.curves
    lut = parameters.lut
    entries = lut.entries
    max_value = get_max_sample(output)

    for start in range(0, width, _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, width - start)
        for i in range(0, count, LANE_COUNT):
            x = start + i
            prefetch_cache_line(prefetched.source_address + x * prefetched.bytes_per_pixel)
            prefetch_cache_line(prefetched.target_address + x * prefetched.bytes_per_pixel)
            samples = (
                denoise_samples(window, y, 0, x, threshold),
                denoise_samples(window, y, 1, x, threshold),
                denoise_samples(window, y, 2, x, threshold),
            )
            cell0, fraction0 = split_coordinates(apply_levels_curve(samples[0], curves[0]), lut)
            cell1, fraction1 = split_coordinates(apply_levels_curve(samples[1], curves[1]), lut)
            cell2, fraction2 = split_coordinates(apply_levels_curve(samples[2], curves[2]), lut)
            fractions = fraction0, fraction1, fraction2
            store_triple(block, 0, i, fractions)
            store_vector(keys, (i,), compute_entry_keys((cell0, cell1, cell2), fractions, lut))

        for i in range(0, count, LANE_COUNT):
            mapped = interpolate_colors(keys, i, load_triple(block, 0, i), entries)
            for channel in range(3):
                gain = sample_map(maps, channel, start + i, weight)
                offset = sample_map(maps, channel + 3, start + i, weight)
                store_vector(block, (channel, i), multiply_fraction(mapped[channel], gain) + offset)

        for i in range(0, count, LANE_COUNT):
            x = start + i
            color = load_triple(block, 0, i)
            gain = sample_map(maps, 6, x, weight)
            change = _compute_detail(color, gain, sample_map(maps, 7, x, weight), parameters)
            for channel in range(3):
                levels = multiply_fraction(color[channel] + change, parameters.output_scale)
                store_vector(output, (channel, x), min(max(round_vector(levels), 0), max_value))


@jit_inline
def _compute_detail(
    color: tuple[Vector, ...], gain: Vector, local_mean: Vector, parameters: RenderParameters
) -> Vector:
    """Return what `amplify_detail` adds to each channel."""
    luma = multiply_fraction(color[0], FRACTION_ONE // 4)
    luma = luma + multiply_fraction(color[1], FRACTION_ONE // 2)
    luma = luma + multiply_fraction(color[2], FRACTION_ONE // 4)
    peak = max(max(color[0], color[1]), color[2])
    min_change = multiply_fraction(max(luma, 0), -parameters.detail_headroom)
    max_change = multiply_fraction(min(peak - parameters.white, 0), -parameters.detail_headroom)
    change = multiply_fraction(luma - local_mean, gain)
    return min(max(change, min_change), max_change) * parameters.detail_scale
