"""Bilinear upsampling of low-resolution maps, one frame row at a time."""

from typing import Any, NamedTuple

from numpy import int32, uint32
from numpy.typing import NDArray

from cmnet_ros.engine.cpu.jit import (
    allocate_array,
    compute_bilinear_taps,
    jit_allocator,
    jit_helper,
    jit_inline,
)
from cmnet_ros.engine.cpu.simd import FRACTION_ONE, LANE_COUNT, Vector, multiply_fraction
from cmnet_ros.engine.cpu.simd_memory import gather_entries, load_vector, store_vector

MAP_COUNT = 8
"""Three gains, three offsets, the detail gain and the local mean."""

_PAIR_SIZE = 2 * MAP_COUNT
# Keeps a weight inside the range of int16.
_WEIGHT_SCALE = FRACTION_ONE - 0.01


class MapRows(NamedTuple):
    """The two rows of `maps` around the current frame row, at the frame's width."""

    maps: NDArray[Any]
    """(h, w + 1, `MAP_COUNT`), where the last column repeats the one before it."""
    values: NDArray[Any]
    """Per vector of columns and per map: the upper row, then the lower row's difference.

    In this order, a kernel needs one pointer for all maps.
    """
    upper_index: NDArray[int32]
    """One element: the upper row of `maps` that `values` holds."""
    left_columns: NDArray[uint32]
    right_weights: NDArray[Any]


@jit_allocator
def allocate_map_rows(maps: NDArray[Any], width: int) -> MapRows:
    padded_width = width + -width % LANE_COUNT
    left_columns = allocate_array((padded_width,), uint32)
    right_weights = allocate_array((padded_width,), maps.dtype)
    for x in range(padded_width):
        left_columns[x], _, weight = compute_bilinear_taps(
            min(x, width - 1), width, maps.shape[1] - 1
        )
        right_weights[x] = weight * _WEIGHT_SCALE
    upper_index = allocate_array((1,), int32)
    upper_index[0] = -1
    values = allocate_array((_PAIR_SIZE * padded_width,), maps.dtype)
    return MapRows(maps, values, upper_index, left_columns, right_weights)


@jit_helper
def seek_map_rows(rows: MapRows, y: int, height: int) -> float:
    """Prepare `rows` for the frame row `y`, and return the lower row's weight for `sample_map`."""
    maps, values, upper_index, left_columns, right_weights = rows
    upper, lower, lower_weight = compute_bilinear_taps(y, height, len(maps))
    for tap in range(0 if upper == upper_index[0] else 2):
        cells = maps[lower if tap else upper]
        for x in range(0, len(left_columns), LANE_COUNT):
            pair = gather_entries(left_columns, (x,), cells, MAP_COUNT, _PAIR_SIZE)
            weight = load_vector(right_weights, (x,))
            for channel in range(MAP_COUNT):
                left = pair[channel]
                value = left + multiply_fraction(pair[MAP_COUNT + channel] - left, weight)
                index = _get_value_index(channel, x)
                if tap:
                    value = value - load_vector(values, (index,))
                store_vector(values, (index + tap * LANE_COUNT,), value)
    upper_index[0] = upper
    return float(lower_weight * _WEIGHT_SCALE)


@jit_inline
def sample_map(values: NDArray[Any], channel: int, x: int, lower_weight: float) -> Vector:
    """Return one map of `MapRows.values` for the vector of columns that starts at `x`."""
    index = _get_value_index(channel, x)
    difference = load_vector(values, (index + LANE_COUNT,))
    return load_vector(values, (index,)) + multiply_fraction(difference, lower_weight)


@jit_inline
def _get_value_index(channel: int, x: int) -> int:
    return x * _PAIR_SIZE + 2 * channel * LANE_COUNT
